import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import NewPartitions
from helpers import free_port, wait_for

from delay_plugin.errors import SetupError
from delay_plugin.kafka import clients
from delay_plugin.kafka.describe import configs
from delay_plugin.kafka.topics import MissingTopicsError, ensure_topics
from delay_plugin.settings import Cluster, Settings


def ensure(deployment, create=True, **options):
    settings = Settings(deployment.cluster, ("*",), **{"partitions": 2} | options)
    return ensure_topics(clients.admin(settings.cluster), settings, create)


def state(deployment):
    """Each topic's partition count and settings, by its suffix."""
    counts = deployment.broker.topics()
    found = configs(clients.admin(deployment.cluster), deployment.cluster.own_topics, 30)
    return {topic.rpartition("-")[2]: config | {"partitions": counts[topic]} for topic, config in found.items()}


def test_missing_topics_are_created_with_settings_that_lose_nothing(deployment):
    layout = ensure(deployment, partitions=3)

    topics = state(deployment)
    assert {suffix: (topic["partitions"], topic["cleanup.policy"]) for suffix, topic in topics.items()} == {
        "in": (3, "delete"),
        "changelog": (3, "compact"),
        "control": (1, "delete"),
        "dlq": (3, "delete"),
    }
    assert topics["in"]["message.timestamp.type"] == "LogAppendTime"
    assert int(topics["dlq"]["retention.ms"]) == 30 * 86_400_000
    assert min(layout.changelog_max_bytes, layout.dlq_max_bytes) > 1.5 * layout.input_max_bytes
    assert ensure(deployment, create=False) == layout


def test_workers_that_start_at_once_agree_on_the_topics(deployment):
    with ThreadPoolExecutor() as pool:
        layouts = set(pool.map(lambda count: ensure(deployment, partitions=count), [1, 2, 3, 4, 5]))
    assert len(layouts) == 1


def test_looking_creates_nothing(deployment):
    with pytest.raises(MissingTopicsError, match=deployment.input):
        ensure(deployment, create=False)
    assert deployment.changelog not in deployment.broker.topics()


def test_the_changelog_follows_the_input(deployment):
    deployment.broker.create_topic(deployment.input, 3)
    assert ensure(deployment, partitions=12).partitions == 3

    deployment.broker.admin.create_partitions([NewPartitions(deployment.input, 5)])[deployment.input].result()
    wait_for("more partitions", lambda: ensure(deployment, create=False).partitions == 5)
    assert state(deployment)["changelog"]["partitions"] == 5


def test_a_recreated_input_has_a_new_id_and_the_old_partition_count(deployment):
    before = ensure(deployment, partitions=3)
    deployment.broker.delete_topics([deployment.input])
    after = ensure(deployment, partitions=1)
    assert (after.partitions, after.changelog_id) == (3, before.changelog_id)
    assert after.input_id != before.input_id


def test_an_input_that_shrank_is_refused(deployment):
    deployment.broker.create_topic(deployment.changelog, 3, {"cleanup.policy": "compact"})
    deployment.broker.create_topic(deployment.input, 2)
    with pytest.raises(SetupError, match=f"--alter --topic {deployment.input} --partitions 3"):
        ensure(deployment)


@pytest.mark.parametrize(
    ("suffix", "policy", "fix"),
    [
        ("changelog", "delete", "compact"),
        ("changelog", "compact,delete", "compact"),
        ("in", "compact", "delete"),
        ("control", "compact,delete", "delete"),
        ("dlq", "compact", "delete"),
    ],
)
def test_a_topic_that_could_lose_a_timer_is_refused_with_the_fix(deployment, suffix, policy, fix):
    topic = deployment.broker.create_topic(f"{deployment.name}-{suffix}", 2, {"cleanup.policy": policy})
    with pytest.raises(SetupError, match=f"--entity-name {topic} --add-config cleanup.policy={fix}$"):
        ensure(deployment)


def test_other_differences_are_accepted(deployment):
    broker = deployment.broker
    broker.create_topic(deployment.input, 2, {"retention.ms": "60000", "max.message.bytes": "5000"})
    broker.create_topic(deployment.changelog, 2, {"cleanup.policy": "compact,delete", "retention.ms": "-1"})
    broker.create_topic(deployment.control, 3)
    assert ensure(deployment).input_max_bytes == 5000


def test_more_replicas_than_brokers_is_a_plain_error(deployment):
    result = deployment.command("topics", "create", "--replication-factor", 3)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Kafka refused to create topic")
    assert "--replication-factor" in result.stderr


def test_the_printed_commands_describe_the_topics_that_are_created(deployment):
    printed = deployment.command("topics", "show", "--partitions", 3, "--replication-factor", 1).stdout
    assert deployment.command("topics", "create", "--partitions", 3).returncode == 0

    topics = state(deployment)
    for words in map(shlex.split, printed.replace("\\\n", "").splitlines()):
        topic = topics.pop(words[words.index("--topic") + 1].rpartition("-")[2])
        assert int(words[words.index("--partitions") + 1]) == topic["partitions"]
        assert dict(word.split("=") for word in words if "=" in word).items() <= topic.items()
    assert topics == {}


def test_a_cluster_that_does_not_answer_is_not_a_setup_error():
    with pytest.raises(KafkaException, match=r"does not answer.*Connection refused"):
        clients.check_connection(Cluster(f"127.0.0.1:{free_port()}"), timeout_s=2)
