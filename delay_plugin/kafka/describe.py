"""Batched questions about topics. A topic that the broker will not describe gets the broker's error instead."""

import time
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import ConfigEntry, ConfigResource, ResourceType, TopicDescription

from delay_plugin.kafka.clients import Admin

# Kafka's default for max.message.bytes.
DEFAULT_MAX_BYTES = 1_048_588
FIRST_WAIT_S = 0.1


def answer[T](admin: Admin, future: Future[T]) -> T | KafkaError:
    """What the broker said, be it an error. Raises KafkaException if it said nothing."""
    try:
        return admin.result(future)
    except KafkaException as failure:
        error: KafkaError = failure.args[0]
        if error.code() < 0:
            raise
        return error


def describe(admin: Admin, topics: Collection[str], timeout_s: float) -> dict[str, TopicDescription | KafkaError]:
    def ask(within_s: float) -> dict[str, Future[TopicDescription]]:
        asked = TopicCollection(list(topics))
        return admin.describe_topics(asked, include_authorized_operations=True, request_timeout=within_s)

    return _answers(admin, ask, topics, timeout_s)


def configs(
    admin: Admin, names: Collection[str], timeout_s: float, kind: ResourceType = ResourceType.TOPIC
) -> dict[str, dict[str, str] | KafkaError]:
    def ask(within_s: float) -> dict[str, Future[dict[str, ConfigEntry]]]:
        futures = admin.describe_configs([ConfigResource(kind, name) for name in names], request_timeout=within_s)
        return {resource.name: future for resource, future in futures.items()}

    if kind is ResourceType.TOPIC:
        answers = _answers(admin, ask, names, timeout_s)
    else:
        answers = {name: answer(admin, future) for name, future in ask(timeout_s).items()}
    found: dict[str, dict[str, str] | KafkaError] = {}
    for name, entries in answers.items():
        if isinstance(entries, KafkaError):
            found[name] = entries
        else:
            found[name] = {key: entry.value for key, entry in entries.items() if entry.value is not None}
    return found


def lacks(topic: TopicDescription, operation: str) -> bool:
    """Whether we are known not to have an ACL operation. Some services do not list them at all."""
    granted = {granted.name.replace("_", "") for granted in topic.authorized_operations or ()}
    return bool(granted) and not granted & {operation.upper(), "ALL"}


def _answers[T](
    admin: Admin, ask: Callable[[float], dict[str, Future[T]]], topics: Collection[str], timeout_s: float
) -> dict[str, T | KafkaError]:
    """Each request goes to a broker that the last answer named, which may be dead, so a slow one is repeated."""
    if not topics:
        return {}
    one, wait_s, give_up_at = next(iter(topics)), FIRST_WAIT_S * (1 + len(topics) / 100), time.monotonic() + timeout_s
    tries = [ask(timeout_s)]
    while admin.connection.answered and not wait([each[one] for each in tries], wait_s, FIRST_COMPLETED).done:
        if (left_s := give_up_at - time.monotonic() - wait_s) < wait_s:
            break
        # Any broker takes this one, and its answer names another.
        with suppress(KafkaException):
            admin.list_topics(one, timeout=wait_s)
        tries.append(ask(left_s))
        wait_s *= 1.5
    futures = next((each for each in tries if each[one].done()), tries[-1])
    return {name: answer(admin, future) for name, future in futures.items()}
