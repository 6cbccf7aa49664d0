"""Reading chosen partitions of one topic from chosen offsets, outside any group."""

import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from itertools import groupby
from typing import Any, Final, cast

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import ListOffsetsResultInfo, OffsetSpec

from delay_plugin.core.inbox import UNREADABLE
from delay_plugin.kafka import clients
from delay_plugin.protocol.names import Header
from delay_plugin.settings import Cluster

_TUNING: Final = {
    # The default stalls for a second whenever the prefetch queue is full.
    "fetch.queue.backoff.ms": 5,
    "queued.max.messages.kbytes": 8 * 1024,
    "queued.min.messages": 20_000,
    # Behind a backlog, librdkafka asks for partitions in one order, each for up to a megabyte. If one partition could
    # fill a whole fetch, it would keep all later ones waiting.
    "fetch.max.bytes": 4 << 20,
    # A partition that is added waits for the fetch in flight.
    "fetch.wait.max.ms": 200,
    "fetch.error.backoff.ms": 100,
}
_DENIED: Final = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)


class Reader:
    """Taking a partition away replaces the consumer, so that no record or position of it can turn up later."""

    def __init__(self, cluster: Cluster, topic: str, tuning: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
        self._cluster, self._topic = cluster, topic
        self._tuning = _TUNING | dict(tuning)
        self._fixed = {"enable.auto.commit": False, "enable.partition.eof": False, **fixed}
        self._consumer: Consumer | None = None
        self.partitions: set[int] = set()

    def add(self, offsets: Mapping[int, int]) -> None:
        if offsets:
            if self._consumer is None:
                self._consumer = clients.consumer(self._cluster, self._tuning, self._fixed)
            self._consumer.incremental_assign([TopicPartition(self._topic, *start) for start in offsets.items()])
            self.partitions.update(offsets)

    def reset(self) -> None:
        """Stop reading all partitions."""
        if self._consumer is not None:
            close_later(self._consumer)
        self._consumer, self.partitions = None, set()

    def read(self, most: int, timeout_s: float) -> tuple[list[Message], list[Message]]:
        """Records, as soon as there are any, and errors."""
        if self._consumer is None or (first := self._consumer.poll(timeout_s)) is None:
            return [], []
        messages = [first, *self._consumer.consume(most - 1, 0)]
        if not any(map(Message.error, messages)):
            return messages, []
        return [m for m in messages if m.error() is None], [m for m in messages if m.error() is not None]

    def positions(self) -> dict[int, int]:
        """The offsets that have been read up to, transaction markers included. Negative before anything was read."""
        if self._consumer is None:
            return {}
        partitions = [TopicPartition(self._topic, number) for number in self.partitions]
        return {partition.partition: partition.offset for partition in self._consumer.position(partitions)}


def by_partition(messages: list[Message]) -> dict[int, list[Message]]:
    """In a steady flow each fetch brings a few records, and many fetches are read together."""
    runs: dict[Any, list[Message]] = {}
    for number, run in groupby(messages, Message.partition):
        runs.setdefault(number, []).extend(run)
    return runs


def read_headers(messages: Iterable[Message]) -> list[list[Header] | None]:
    """Each record's headers, or UNREADABLE. Call it once for a record, and never `headers()` directly.

    A header name that is not UTF-8 leaves the binding with a broken list, and a direct call may crash the process.
    A call from `map` always checks for the error that comes with that list.
    """
    headers: list[list[Header] | None] = []
    unread = map(cast("Callable[[Message], list[Header] | None]", Message.headers), messages)
    while True:
        try:
            headers.extend(unread)
        except SystemError, UnicodeDecodeError:
            headers.append(UNREADABLE)
        else:
            return headers


def ask_offsets(
    admin: clients.Admin, topic: str, partitions: Iterable[int], timeout_s: float, *, earliest: bool = False
) -> dict[int, Future[ListOffsetsResultInfo]]:
    """Where partitions begin, or where they truly end: past the records of open transactions."""
    spec = OffsetSpec.earliest() if earliest else OffsetSpec.latest()  # type: ignore[no-untyped-call]
    futures = admin.list_offsets(
        {TopicPartition(topic, number): spec for number in partitions},
        isolation_level=IsolationLevel.READ_UNCOMMITTED,
        request_timeout=timeout_s,
    )
    return {partition.partition: _checked(future) for partition, future in futures.items()}


def _checked(asked: Future[ListOffsetsResultInfo]) -> Future[ListOffsetsResultInfo]:
    """librdkafka reports a request that was cut off or timed out as a success, with a negative offset."""
    checked: Future[ListOffsetsResultInfo] = Future()

    def check(_: object) -> None:
        if error := asked.exception():
            checked.set_exception(error)
        elif asked.result().offset < 0:
            checked.set_exception(KafkaException(KafkaError(KafkaError._TRANSPORT, "a partition's leader is silent")))
        else:
            checked.set_result(asked.result())

    asked.add_done_callback(check)
    return checked


def offset_range(admin: clients.Admin, topic: str, partition: int, timeout_s: float) -> tuple[int, int]:
    low, high = (ask_offsets(admin, topic, [partition], timeout_s, earliest=end)[partition] for end in (True, False))
    return low.result().offset, high.result().offset


def is_denied(error: KafkaError) -> bool:
    return error.code() in _DENIED


def close_later(consumer: Consumer) -> threading.Thread:
    """Closing waits for brokers, which may be gone."""

    def close() -> None:
        with suppress(KafkaException):
            consumer.close()

    thread = threading.Thread(target=close, name="close", daemon=True)
    thread.start()
    return thread
