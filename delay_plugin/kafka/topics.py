"""Creates a deployment's missing topics and checks the others. Several workers may do so at once."""

import time
from collections.abc import Callable

import structlog
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import TopicDescription
from confluent_kafka.cimpl import NewPartitions, NewTopic

from delay_plugin.core.layout import Layout
from delay_plugin.errors import SetupError
from delay_plugin.kafka.clients import Admin
from delay_plugin.kafka.definitions import definitions
from delay_plugin.kafka.describe import DEFAULT_MAX_BYTES, answer, configs, describe, lacks
from delay_plugin.kafka.topic_checks import hazards
from delay_plugin.settings import Cluster, Settings

log = structlog.get_logger()

REQUEST_TIMEOUT_S = 10.0
# How long a new topic or partition may take to reach every broker's metadata.
SPREAD_S = 10.0

_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
_SETTINGS_REFUSED = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)
_REFUSED = (
    *_DENIED,
    *_SETTINGS_REFUSED,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.TOPIC_EXCEPTION,
)
_SEE_ACLS = "`delay-plugin topics acls` prints the rights that a worker needs."

Found = dict[str, TopicDescription]


class MissingTopicsError(SetupError):
    """Topics are missing, and the caller asked not to create them."""

    def __init__(self, topics: list[str]) -> None:
        super().__init__(f"No such topic: {', '.join(topics)}. Check --name, or run `delay-plugin topics create`.")
        self.topics = topics


def ensure_topics(admin: Admin, settings: Settings, create: bool = True, *, check_rights: bool = True) -> Layout:
    """Raises SetupError for what a person must fix, and KafkaException for what is worth another try."""
    cluster = settings.cluster
    found = _find(admin, cluster)
    if missing := [topic for topic in definitions(cluster.name) if topic not in found]:
        if not create:
            raise MissingTopicsError(missing)
        found = _create_missing(admin, settings, found, missing)
    if check_rights:
        _check_rights(cluster, found)
    max_bytes = _check_configs(admin, cluster, found)
    return Layout(
        partitions=_match_partitions(admin, cluster, found),
        input_id=str(found[cluster.input_topic].topic_id),
        changelog_id=str(found[cluster.changelog_topic].topic_id),
        control_id=str(found[cluster.control_topic].topic_id),
        input_max_bytes=max_bytes[cluster.input_topic],
        changelog_max_bytes=max_bytes[cluster.changelog_topic],
        control_max_bytes=max_bytes[cluster.control_topic],
        dlq_max_bytes=max_bytes[cluster.dlq_topic],
    )


def _failure(error: KafkaError, doing: str, fix: str) -> Exception:
    if error.code() in _REFUSED:
        return SetupError(f"Kafka refused to {doing}: {error.str().rstrip('.')}. {fix}")
    return KafkaException(error)


def _find(admin: Admin, cluster: Cluster) -> Found:
    found = {}
    for topic, description in describe(admin, cluster.own_topics, REQUEST_TIMEOUT_S).items():
        if not isinstance(description, KafkaError):
            found[topic] = description
        elif description.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise _failure(description, f"describe topic {topic}", _SEE_ACLS)
    return found


def _wait_until(admin: Admin, cluster: Cluster, done: Callable[[Found], bool]) -> Found:
    deadline = time.monotonic() + SPREAD_S
    while not done(found := _find(admin, cluster)):
        if time.monotonic() > deadline:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "new topics or partitions are not visible yet"))
        time.sleep(0.05)
    return found


def _create_missing(admin: Admin, settings: Settings, found: Found, missing: list[str]) -> Found:
    cluster = settings.cluster
    replicas = settings.replication_factor or min(3, len(admin.broker_ids(cluster, REQUEST_TIMEOUT_S)))
    for topic in missing:
        # The count of whichever exists wins, so workers that race with different --partitions still agree.
        model = found.get(cluster.input_topic) or found.get(cluster.changelog_topic)
        _create(admin, cluster, topic, len(model.partitions) if model else settings.partitions, replicas)
        expected = {*found, topic}
        found = _wait_until(admin, cluster, expected.issubset)
    return found


def _create(admin: Admin, cluster: Cluster, topic: str, partitions: int, replicas: int) -> None:
    definition = definitions(cluster.name)[topic]
    partitions = definition.partitions or partitions

    def attempt(config: dict[str, str], validate_only: bool = False) -> KafkaError | None:
        new = NewTopic(topic, partitions, replicas, config=config)
        futures = admin.create_topics([new], validate_only=validate_only, request_timeout=REQUEST_TIMEOUT_S)
        return answer(admin, futures[topic])

    wanted = config = definition.config(replicas)
    error = attempt(config)
    if error is not None and error.code() in _SETTINGS_REFUSED:
        # Managed services each refuse different settings. Keep every one that this one takes.
        config = dict(definition.essential)
        for key, value in wanted.items():
            if key not in config and attempt({**config, key: value}, validate_only=True) is None:
                config[key] = value
        error = attempt(config)
    if error is None:
        log.info("created topic", topic=topic, partitions=partitions, replicas=replicas)
        if left_out := sorted(wanted.keys() - config.keys()):
            log.warning("the cluster refused some topic settings; its defaults apply", topic=topic, settings=left_out)
    elif error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
        fix = "Check --partitions and --replication-factor."
        if error.code() in _DENIED:
            fix = (
                "Have an administrator run `delay-plugin topics create`, or the commands of `delay-plugin topics show`."
            )
        raise _failure(error, f"create topic {topic}", fix)


def _check_rights(cluster: Cluster, found: Found) -> None:
    lacking = [
        f"{operation} on topic {topic}"
        for topic, definition in definitions(cluster.name).items()
        for operation in definition.rights["worker"]
        if lacks(found[topic], operation)
    ]
    if lacking:
        raise SetupError(f"This Kafka user lacks {', '.join(lacking)}. {_SEE_ACLS}")


def _configs_once_known(admin: Admin, found: Found) -> dict[str, dict[str, str] | KafkaError]:
    """The broker that answers may not be the one that has already heard of a new topic."""
    deadline = time.monotonic() + SPREAD_S
    while True:
        answers = configs(admin, found, REQUEST_TIMEOUT_S)
        codes = {answer.code() for answer in answers.values() if isinstance(answer, KafkaError)}
        if KafkaError.UNKNOWN_TOPIC_OR_PART not in codes or time.monotonic() > deadline:
            return answers
        time.sleep(0.05)


def _check_configs(admin: Admin, cluster: Cluster, found: Found) -> dict[str, int]:
    """Returns each topic's max.message.bytes."""
    max_bytes = {}
    problems: list[str] = []
    for topic, config in _configs_once_known(admin, found).items():
        if isinstance(config, KafkaError):
            raise _failure(config, f"show the settings of topic {topic}", _SEE_ACLS)
        problems += hazards(cluster, topic, config, len(found[topic].partitions[0].replicas))
        max_bytes[topic] = int(config.get("max.message.bytes", DEFAULT_MAX_BYTES))
    if problems:
        raise SetupError("\n".join(problems))
    return max_bytes


def _match_partitions(admin: Admin, cluster: Cluster, found: Found) -> int:
    """Input partition N keeps its timers in changelog partition N."""
    source, changelog = cluster.input_topic, cluster.changelog_topic
    wanted, present = len(found[source].partitions), len(found[changelog].partitions)
    alter = f"kafka-topics.sh --bootstrap-server {cluster.bootstrap_servers} --alter --topic"
    if present > wanted:
        raise SetupError(
            f"Topic {source} has {wanted} partitions and {changelog} has {present}, so the timers in the others "
            f"would never be delivered. Fix it with:\n  {alter} {source} --partitions {present}"
        )
    if present < wanted:
        futures = admin.create_partitions([NewPartitions(changelog, wanted)], request_timeout=REQUEST_TIMEOUT_S)
        error = answer(admin, futures[changelog])
        if error is None:
            log.info("added partitions", topic=changelog, partitions=wanted)
        # That code means that another worker was quicker.
        elif error.code() != KafkaError.INVALID_PARTITIONS:
            fix = f"Have an administrator run:\n  {alter} {changelog} --partitions {wanted}"
            raise _failure(error, f"grow topic {changelog} to the {wanted} partitions of {source}", fix)
        _wait_until(admin, cluster, lambda now: changelog in now and len(now[changelog].partitions) >= wanted)
    return wanted
