"""Checks a deployment from outside, and says how to fix what is wrong."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Final

import msgspec
from confluent_kafka import KafkaError, KafkaException

from delay_plugin.core.gates import Wait
from delay_plugin.errors import SetupError
from delay_plugin.kafka.definitions import definitions
from delay_plugin.kafka.describe import configs, describe, lacks
from delay_plugin.kafka.topic_checks import hazards
from delay_plugin.ops.client import Operator
from delay_plugin.ops.link import REQUEST_S, SEE_ACLS, explained
from delay_plugin.ops.outbox import Outbox
from delay_plugin.ops.results import Stats, by_cause
from delay_plugin.protocol.durations import format_duration

# Half of the margin that a cancel is promised.
MOST_SKEW_MS: Final = 500
# Workers read this much in well under a second.
MOST_LAG: Final = 10_000

_OVERDUE_FIXES: Final = {
    Wait.BACKLOG: "More is due than the workers can send. Add workers, or spread the timers with delay-jitter.",
    Wait.INPUT_BLOCKED: "The input has a backlog or an open transaction: add workers, or see kafka-transactions.sh.",
    Wait.RATE_LIMIT: "Raise --rate-limit, if the target can take more.",
    Wait.RESTORING: "Wait until the partition is restored.",
    Wait.TARGET_DOWN: "Check that the topic exists and is online, and that the workers may write to it.",
}


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


class Finding(msgspec.Struct):
    check: str
    status: Status
    found: str
    fix: str = ""


def examine(operator: Operator) -> Iterator[Finding]:
    """A check that cannot be made is a problem too. Without a connection or topics, no other is tried."""
    checks: dict[str, Callable[[Operator], Iterator[Finding]]] = {
        "connection": _connection,
        "topics": _topics,
        "rights": _rights,
        "settings": _settings,
        "workers": _workers,
    }
    for name, check in checks.items():
        try:
            yield from check(operator)
        except SetupError as error:
            yield Finding(name, Status.PROBLEM, str(error))
            if check in (_connection, _topics):
                return


def _connection(operator: Operator) -> Iterator[Finding]:
    admin = operator.link.admin
    with explained("connect"):
        describe(admin, [operator.cluster.input_topic], REQUEST_S)
        brokers = admin.broker_ids(operator.cluster, REQUEST_S)
    yield Finding("connection", Status.OK, f"brokers: {len(brokers)}")


def _topics(operator: Operator) -> Iterator[Finding]:
    cluster = operator.cluster
    found = {name: operator.link.topic(name).partitions for name in cluster.own_topics}
    weak = [name for name, parts in found.items() if any(len(part.isr) < len(part.replicas) for part in parts)]
    inputs, changelogs = len(found[cluster.input_topic]), len(found[cluster.changelog_topic])
    if inputs != changelogs:
        counts = f"{cluster.input_topic} has {inputs} partitions and {cluster.changelog_topic} has {changelogs}"
        yield Finding("topics", Status.PROBLEM, counts, "Add partitions to the smaller with kafka-topics.sh --alter.")
    elif weak:
        yield Finding("topics", Status.WARNING, f"replicas are out of sync: {', '.join(weak)}", "Check the brokers.")
    else:
        replicas = len(found[cluster.changelog_topic][0].replicas)
        yield Finding("topics", Status.OK, f"partitions: {inputs}, replicas: {replicas}")


def _rights(operator: Operator) -> Iterator[Finding]:
    link, cluster = operator.link, operator.cluster
    lacking = [
        f"{operation} on topic {topic}"
        for topic, definition in definitions(cluster.name).items()
        for operation in definition.rights["operator"]
        if lacks(link.topic(topic), operation)
    ]
    if lacking:
        yield Finding("rights", Status.PROBLEM, f"this Kafka user lacks {', '.join(lacking)}", SEE_ACLS)
        return
    # Kafka lists no rights on groups and transactional ids, so they are tried, under an id that no command uses.
    trial = Outbox(link, "doctor", cluster.dlq_topic)
    trial.claim()
    trial.notes()
    yield Finding("rights", Status.OK, "this Kafka user has an operator's rights")


def _settings(operator: Operator) -> Iterator[Finding]:
    link, cluster, findings = operator.link, operator.cluster, []
    try:
        found = configs(link.admin, cluster.own_topics, REQUEST_S)
    except KafkaException as raised:
        found = dict.fromkeys(cluster.own_topics, raised.args[0])
    for topic, config in found.items():
        if isinstance(config, KafkaError):
            fix = "Run doctor as a user with DescribeConfigs on it, such as the workers'."
            findings.append(Finding("settings", Status.WARNING, f"cannot see the settings of {topic}", fix))
            continue
        for hazard in hazards(cluster, topic, config, len(link.topic(topic).partitions[0].replicas)):
            what, _, command = hazard.partition(" Fix it with:\n")
            findings.append(Finding("settings", Status.PROBLEM, what, command.strip()))
        if topic == cluster.input_topic and config.get("message.timestamp.type") == "CreateTime":
            what = f"{topic} stamps CreateTime, so a delay counts from when a worker reads it"
            findings.append(Finding("settings", Status.WARNING, what, "Set message.timestamp.type=LogAppendTime."))
    yield from findings or [Finding("settings", Status.OK, "no topic setting could lose a timer")]


def _workers(operator: Operator) -> Iterator[Finding]:
    stats = operator.stats()
    workers = {partition.worker for partition in stats.partitions if partition.worker}
    if stats.missing:
        fix = "Start `delay-plugin run` with this --name, or read the worker's log. A restore ends by itself."
        yield Finding("workers", Status.PROBLEM, "; ".join(by_cause(stats.missing)), fix)
    else:
        yield Finding("workers", Status.OK, f"workers: {len(workers)}, and every partition answers")
    for option in sorted({option for partition in stats.partitions for option in partition.rules}):
        values = {p.rules[option]: p.worker for p in stats.partitions if option in p.rules}
        if len(values) > 1:
            found = "; ".join(f"{worker} has {option} {value or '(none)'}" for value, worker in values.items())
            yield Finding("workers", Status.PROBLEM, found, "Give all workers of one --name the same value.")
    if workers:
        yield from _clocks(operator)
        yield from _delays(stats)


def _clocks(operator: Operator) -> Iterator[Finding]:
    skews = operator.clock_skews_ms()
    wrong = [
        f"{worker} is at least {format_duration(abs(ms))} {'ahead of' if ms > 0 else 'behind'} {skews.reference}"
        for worker, ms in skews.by_worker.items()
        if abs(ms) > MOST_SKEW_MS
    ]
    if wrong:
        yield Finding("clocks", Status.PROBLEM, "; ".join(wrong), "Run NTP or chrony on the workers and the brokers.")
    else:
        yield Finding("clocks", Status.OK, f"no worker is seen to be more than {MOST_SKEW_MS} ms off {skews.reference}")


def _delays(stats: Stats) -> Iterator[Finding]:
    lag = sum(partition.lag or 0 for partition in stats.partitions)
    status, fix = (Status.WARNING, _OVERDUE_FIXES[Wait.INPUT_BLOCKED]) if lag > MOST_LAG else (Status.OK, "")
    yield Finding("lag", status, f"unread input offsets: {lag:,}", fix)
    troubled = [target for target in stats.targets if target.paused or target.overdue]
    for target in troubled:
        if target.paused:
            found = f"{target.target} is paused, with {target.overdue:,} overdue"
            yield Finding("targets", Status.WARNING, found, f"delay-plugin resume {target.target}")
        else:
            found = f"{target.target} has {target.overdue:,} overdue: {', '.join(target.reasons)}"
            fixes = [fix for why, fix in _OVERDUE_FIXES.items() if why in target.reasons]
            yield Finding("targets", Status.PROBLEM, found, target.detail or " ".join(fixes))
    if not troubled:
        yield Finding("targets", Status.OK, "nothing is overdue or paused")
