"""Reads targets as a committed reader, and checks that each timer came once and not early."""

import time
from collections.abc import Sequence
from typing import Final, cast

import numpy as np
from confluent_kafka import Consumer, KafkaError, Message, TopicPartition
from numpy.typing import NDArray

from benchmarks.harness.lab import require
from delay_plugin.testing.broker import Broker

# The layout of `timers.KEY`.
_KEYS: Final = np.dtype([("number", ">u4"), ("earliest_ms", ">i8")])
# A read that gets nothing for this long has lost timers.
_STALL_S: Final = 60


def reader(broker: Broker, partitions: Sequence[TopicPartition], *, reports_end: bool = False) -> Consumer:
    own = {"group.id": "reader", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}
    consumer = Consumer(broker.config | own | {"enable.partition.eof": reports_end})
    consumer.assign(list(partitions))
    return consumer


def read(broker: Broker, starts: Sequence[TopicPartition], count: int | None) -> tuple[NDArray[np.int64], int]:
    """Read from `starts` to the end, where there must be `count` timers, if given.

    Returns when the broker appended each, and the earliest due time.
    """
    consumer = reader(broker, starts, reports_end=True)
    keys, stamps, ended = bytearray(), [np.zeros(0, np.int64)], set()
    read_at = time.monotonic()
    while time.monotonic() < read_at + _STALL_S:
        if len(ended) == len(starts) and len(keys) >= (count or 1) * _KEYS.itemsize:
            break
        messages = consumer.consume(10_000, 0.05)
        if any(map(Message.error, messages)):
            for notice in filter(Message.error, messages):
                require(cast("KafkaError", notice.error()).code() == KafkaError._PARTITION_EOF, str(notice.error()))
                ended.add((notice.topic(), notice.partition()))
            messages = [message for message in messages if not message.error()]
        if messages:
            keys += b"".join(cast("map[bytes]", map(Message.key, messages)))
            stamps.append(np.array([stamp_ms for _, stamp_ms in map(Message.timestamp, messages)]))
            read_at = time.monotonic()
    consumer.close()
    appended_ms = np.concatenate(stamps)
    return appended_ms, check(bytes(keys), appended_ms, count)


def check(keys: bytes, arrived_ms: NDArray[np.int64], count: int | None) -> int:
    """Returns the earliest due time."""
    timers = np.frombuffer(keys, _KEYS)
    require(len(timers), "nothing arrived")
    require(np.bincount(timers["number"]).max() == 1, "a timer arrived twice")
    require((arrived_ms >= timers["earliest_ms"]).all(), "a timer arrived early")
    require(count in (None, len(timers)), f"{len(timers)} of {count} timers arrived")
    return int(timers["earliest_ms"].min())
