"""A broker whose policy refuses most topic settings, and which creates topics for any producer."""

import os
import subprocess
import time
from pathlib import Path

import pytest
from helpers import need_tool, now_ms, wait_for
from watching import watching

from delay_plugin.core.target import Health
from delay_plugin.dev import jars
from delay_plugin.dev.kafka import LocalKafka
from delay_plugin.errors import SetupError
from delay_plugin.kafka import clients
from delay_plugin.kafka.describe import configs
from delay_plugin.kafka.topics import MissingTopicsError, ensure_topics
from delay_plugin.settings import Settings


@pytest.fixture(scope="module")
def managed(tmp_path_factory):
    folder, classpath = tmp_path_factory.mktemp("managed"), jars.classpath(jars.kafka_version())
    source = Path(__file__).with_name("ManagedPolicy.java")
    subprocess.run([need_tool("javac"), "--release", "17", "-cp", classpath, "-d", folder, source], check=True)
    settings = {"create.topic.policy.class.name": "ManagedPolicy", "auto.create.topics.enable": "true"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jars, "classpath", lambda _: f"{classpath}{os.pathsep}{folder}")
        kafka = LocalKafka(folder, settings=settings)
    with kafka:
        yield kafka


@pytest.fixture
def deployment(managed, deploy_on):
    return deploy_on(managed)


def test_the_settings_that_a_policy_allows_are_kept(deployment):
    admin = clients.admin(deployment.cluster)
    layout = ensure_topics(admin, Settings(deployment.cluster, ("*",), partitions=2))

    found = configs(admin, [deployment.input, deployment.changelog], 30)
    assert found[deployment.input]["message.timestamp.type"] == "LogAppendTime"
    assert found[deployment.changelog]["cleanup.policy"] == "compact"
    assert found[deployment.changelog]["segment.ms"] != "120000"
    assert layout.changelog_max_bytes == 2 * 2**20


def test_a_refusal_for_another_reason_is_passed_on(deployment):
    with pytest.raises(SetupError, match="Your plan allows 10 partitions"):
        ensure_topics(clients.admin(deployment.cluster), Settings(deployment.cluster, ("*",), partitions=12))


def test_targets_are_created_as_for_any_producer(deployment):
    topics = [deployment.target_name(number) for number in range(20)]
    with watching(deployment.cluster) as watch:
        watch.refresh(topics)
        assert Health.REJECTED not in {watch.first(topic).health for topic in topics}
    assert deployment.broker.topics().keys() >= set(topics)


def test_a_deleted_target_comes_back_only_when_it_is_needed(deployment):
    with watching(deployment.cluster) as watch:
        watch.first(deployment.target)
        asked_ms = now_ms()
        watch.refresh([deployment.target])
        # Asking would count as a need, so the test looks inside.
        wait_for("the look", lambda: watch._facts[deployment.target].checked_ms > asked_ms)
        deployment.broker.delete_topics([deployment.target])
        time.sleep(3)
        assert deployment.target not in deployment.broker.topics()
        assert watch.fresh(deployment.target).health is not Health.REJECTED


def test_the_deployments_own_topics_are_never_created_by_accident(deployment):
    cluster = deployment.cluster
    for client in (clients.producer(cluster), clients.consumer(cluster), clients.admin(cluster)):
        assert client.list_topics(deployment.changelog, timeout=30).topics[deployment.changelog].error
    time.sleep(0.5)
    with pytest.raises(MissingTopicsError, match=deployment.changelog):
        ensure_topics(clients.admin(cluster), Settings(cluster, ("*",)), create=False)
