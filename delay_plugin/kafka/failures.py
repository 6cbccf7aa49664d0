"""Reads from the errors of an aborted transaction which target, if any, was at fault."""

from collections.abc import Container, Mapping
from typing import Final

from confluent_kafka import KafkaError, KafkaException

from delay_plugin.core.gates import Failure
from delay_plugin.protocol.refusal import Code, Refusal

# A rebalance changed the generation. It says nothing of any target.
GROUP_ERRORS: Final = (
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.FENCED_INSTANCE_ID,
)
_TOO_LARGE: Final = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
RECORD_ERRORS: Final = (*_TOO_LARGE, KafkaError.INVALID_RECORD, KafkaError.INVALID_MSG, KafkaError.INVALID_TIMESTAMP)
_TOPIC_ERRORS: Final = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.POLICY_VIOLATION,
    KafkaError._UNKNOWN_TOPIC,
)
# What innocent records report when another has doomed their transaction.
_PURGED: Final = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)

# When a fatal error reaches a producer with reports still to serve, the binding trips over its own exception.
PRODUCER_FAILURES: Final = (KafkaException, SystemError)


def error_of(failure: Exception) -> KafkaError:
    """What one of `PRODUCER_FAILURES` stands for."""
    cause: BaseException | None = failure
    while cause is not None and not isinstance(cause, KafkaException):
        cause = cause.__cause__
    error: KafkaError = cause.args[0] if cause else KafkaError(KafkaError._FATAL, str(failure), fatal=True)
    return error


def failures_of(
    error: KafkaError | None, reports: Mapping[str, KafkaError], own_topics: Container[str], *, stalled: bool
) -> tuple[Failure, ...]:
    """`error` ended the transaction; `reports` has the first error that a record of each topic reported."""
    if stalled:
        # If the deployment's own topics were stuck too, the trouble is not known to be a target's.
        is_general = not reports or any(topic in own_topics for topic in reports)
        return (Failure(None),) if is_general else tuple(Failure(topic) for topic in reports)
    guilty = {topic: report for topic, report in reports.items() if report.code() not in _PURGED}
    if guilty:
        return tuple(_failure(topic, report) for topic, report in guilty.items() if topic not in own_topics)
    if error is not None and error.code() in _TOPIC_ERRORS:
        return (_failure(None, error),)
    return (Failure(None),) if error is not None and error.code() == KafkaError._INCONSISTENT else ()


def _failure(topic: str | None, error: KafkaError) -> Failure:
    code, said = error.code(), error.str().rstrip(".")
    if code in _TOO_LARGE:
        message = f"The target refused the record: {said}. Send a smaller one, or raise its max.message.bytes."
        return Failure(topic, Refusal(Code.TOO_LARGE, message), of_a_record=True)
    if code in RECORD_ERRORS or code == KafkaError._UNKNOWN_PARTITION:
        message = f"The target refused the record: {said}. Check its key and partition against the topic's settings."
        return Failure(topic, Refusal(Code.TARGET_REJECTED, message), of_a_record=True)
    if code in _TOPIC_ERRORS:
        message = (
            f"The target refused the worker: {said}. Check that the topic exists and that the worker may write to it."
        )
        return Failure(topic, Refusal(Code.TARGET_REJECTED, message))
    return Failure(None)
