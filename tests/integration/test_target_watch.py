import time

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic
from helpers import wait_for
from watching import watching

from delay_plugin.core.target import Health
from delay_plugin.errors import SetupError
from delay_plugin.kafka import clients, targets
from delay_plugin.kafka.describe import configs, describe
from delay_plugin.kafka.topics import ensure_topics
from delay_plugin.settings import Settings


@pytest.fixture
def watch(deployment):
    with watching(deployment.cluster) as watch:
        yield watch


def alter(broker, topic, key, value):
    entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    broker.admin.incremental_alter_configs([resource])[resource].result()


def test_a_target_is_described_and_a_refresh_sees_its_new_settings(deployment, watch):
    topic = deployment.create_target("small", 3, {"max.message.bytes": "5000", "cleanup.policy": "compact"})
    first = watch.first(topic)
    assert (first.health, first.partitions, first.max_bytes, first.compacted) == (Health.READY, 3, 5000, True)

    alter(deployment.broker, topic, "max.message.bytes", "9000")
    wait_for("the new limit", lambda: watch.fresh(topic).max_bytes == 9000, timeout_s=targets.CONFIG_EVERY_S / 2)
    assert watch.get(topic).since_ms == first.since_ms


def test_a_missing_target_is_rejected_until_someone_creates_it(deployment, watch):
    topic = deployment.target_name("later")
    missing = watch.first(topic)
    assert (missing.health, "does not exist" in missing.reason) == (Health.REJECTED, True)
    assert watch.fresh(topic).since_ms == missing.since_ms
    assert topic not in deployment.broker.topics()

    deployment.create_target("later")
    assert watch.becomes(topic, Health.READY).since_ms > missing.since_ms
    deployment.broker.delete_topics([topic])
    watch.becomes(topic, Health.REJECTED)


def test_a_topic_in_doubt_is_not_rejected_and_holds_up_no_other(deployment, watch, monkeypatch):
    monkeypatch.setattr(targets, "DOUBT_S", 600)
    topic = deployment.target_name("slow")
    watch.get(topic)
    assert watch.fresh(deployment.target).health is Health.READY
    assert watch.get(topic) is None

    deployment.create_target("slow")
    assert watch.first(topic).health is Health.READY


def test_bad_names_by_the_thousand_harm_only_themselves(deployment, watch):
    bad = ["", "..", "a b", "x" * 300, *(deployment.target_name(number) for number in range(1000))]
    watch.refresh([*bad, deployment.target])
    assert {watch.first(topic).health for topic in bad} == {Health.REJECTED}
    assert watch.first(deployment.target).health is Health.READY


def test_a_minimum_above_the_replica_count_does_not_hold_a_target(deployment, watch):
    topic = deployment.create_target("strict", 1, {"min.insync.replicas": "2"})
    assert watch.first(topic).health is Health.READY


def test_targets_are_created_when_the_settings_say_so(deployment):
    with watching(deployment.cluster, create_targets=True) as watch:
        assert watch.first(deployment.target_name("new")).health is not Health.REJECTED
    assert deployment.target_name("new") in deployment.broker.topics()


def test_a_target_that_nobody_asks_about_is_forgotten(deployment, watch, monkeypatch):
    monkeypatch.setattr(targets, "LOOK_EVERY_S", 0.1)
    first = watch.first(deployment.target)
    monkeypatch.setattr(targets, "FORGET_AFTER_S", 0)
    # Asking would keep it, so the test looks inside.
    wait_for("it to be forgotten", lambda: not watch._facts)
    monkeypatch.undo()
    assert watch.first(deployment.target).since_ms > first.since_ms


def test_a_replicated_cluster_through_the_loss_of_its_brokers(own_kafka, deploy_on):
    kafka = own_kafka(brokers=3)
    deployment = deploy_on(kafka)
    broker, cluster = deployment.broker, deployment.cluster
    admin, settings = clients.admin(cluster), Settings(cluster, ("*",), partitions=2)
    ensure_topics(admin, settings)
    assert {len(topic.partitions[0].replicas) for topic in describe(admin, cluster.own_topics, 30).values()} == {3}
    assert {config["min.insync.replicas"] for config in configs(admin, cluster.own_topics, 30).values()} == {"2"}

    alter(broker, deployment.changelog, "unclean.leader.election.enable", "true")
    with pytest.raises(SetupError, match=r"unclean\.leader\.election\.enable=false"):
        wait_for("the refusal", lambda: not ensure_topics(admin, settings))

    lone = NewTopic("lone", 1, replica_assignment=[[3]])
    strict = NewTopic("strict", 1, replica_assignment=[[1, 3]], config={"min.insync.replicas": "2"})
    for creation in broker.admin.create_topics([lone, strict]).values():
        creation.result()
    with watching(cluster) as watch:
        for topic in ("lone", "strict", deployment.target):
            watch.becomes(topic, Health.READY)

        kafka.brokers[2].stop()
        assert "no leader" in watch.becomes("lone", Health.UNAVAILABLE).reason
        assert "needs 2" in watch.becomes("strict", Health.UNAVAILABLE).reason
        assert watch.fresh(deployment.target).health is Health.READY

        for node in kafka.brokers:
            node.kill()
        watch.refresh([deployment.target, "never-seen"])
        time.sleep(targets.TIMEOUT_S + targets.DOUBT_S + 1)
        assert watch.get(deployment.target).health is Health.READY
        assert watch.get("never-seen") is None
