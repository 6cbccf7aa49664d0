"""Batched questions about topics. A topic that the broker will not describe gets the broker's error instead."""

from collections.abc import Collection
from concurrent.futures import Future
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import ConfigResource, ResourceType, TopicDescription

from delay_plugin.kafka.clients import Admin

T = TypeVar("T")

# Kafka's default for max.message.bytes.
DEFAULT_MAX_BYTES = 1_048_588


def answer(admin: Admin, future: "Future[T]") -> T | KafkaError:
    """What the broker said, be it an error. Raises KafkaException if it said nothing."""
    try:
        return admin.result(future)
    except KafkaException as failure:
        error: KafkaError = failure.args[0]
        if error.code() < 0:
            raise
        return error


def describe(admin: Admin, topics: Collection[str], timeout_s: float) -> dict[str, TopicDescription | KafkaError]:
    futures = admin.describe_topics(
        TopicCollection(list(topics)), include_authorized_operations=True, request_timeout=timeout_s
    )
    return {topic: answer(admin, future) for topic, future in futures.items()}


def configs(
    admin: Admin, names: Collection[str], timeout_s: float, kind: ResourceType = ResourceType.TOPIC
) -> dict[str, dict[str, str] | KafkaError]:
    futures = admin.describe_configs([ConfigResource(kind, name) for name in names], request_timeout=timeout_s)
    found: dict[str, dict[str, str] | KafkaError] = {}
    for resource, future in futures.items():
        entries = answer(admin, future)
        if not isinstance(entries, KafkaError):
            entries = {key: entry.value for key, entry in entries.items() if entry.value is not None}
        found[resource.name] = entries
    return found


def lacks(topic: TopicDescription, operation: str) -> bool:
    """Whether we are known not to have an ACL operation. Some services do not list them at all."""
    granted = {granted.name.replace("_", "") for granted in topic.authorized_operations or ()}
    return bool(granted) and not granted & {operation.upper(), "ALL"}
