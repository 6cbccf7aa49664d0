"""What a test does with a running Kafka: make topics, write to them and read them."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from delay_plugin import clock
from delay_plugin.dev.process import wait_for

_TIMEOUT_S = 60


@dataclass(frozen=True, slots=True)
class Record:
    """A record as a consumer sees it. `timestamp_ms` is Kafka's stamp and `seen_ms` is when it was read."""

    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    partition: int
    offset: int
    timestamp_ms: int
    seen_ms: int

    def header(self, name: str) -> str | None:
        """The last header of that name, as text."""
        value = dict(self.headers).get(name)
        return None if value is None else value.decode()


class Broker:
    """A cluster at `address`. Tests' own clients use `config`, which may lead past a proxy or hold credentials."""

    def __init__(self, address: str, config: Mapping[str, Any] | None = None) -> None:
        self.address = address
        self.config = {"bootstrap.servers": address, "log_level": 0, "reconnect.backoff.max.ms": 500, **(config or {})}
        self.admin = AdminClient(self.config)

    def topics(self) -> dict[str, int]:
        """Each topic's partition count."""
        return {
            name: len(topic.partitions) for name, topic in self.admin.list_topics(timeout=_TIMEOUT_S).topics.items()
        }

    def create_topic(self, name: str, partitions: int = 1, config: Mapping[str, str] | None = None) -> str:
        self.admin.create_topics([NewTopic(name, partitions, config=dict(config or {}))])[name].result()
        wait_for(f"topic {name}", lambda: self.topics().get(name))
        return name

    def delete_topics(self, names: Iterable[str]) -> None:
        if doomed := list(names):
            for deletion in self.admin.delete_topics(doomed).values():
                deletion.result()
            wait_for("topics to go", lambda: self.topics().keys().isdisjoint(doomed))

    def producer(self, config: Mapping[str, Any] | None = None) -> Producer:
        """An idempotent producer that partitions as Java's does."""
        return Producer({**self.config, "enable.idempotence": True, "partitioner": "murmur2_random", **(config or {})})


class Reader:
    """Collects a topic in `records`, from its beginning. Each method returns all that has been read so far."""

    def __init__(self, broker: Broker, topic: str, isolation: str = "read_committed") -> None:
        self.topic = topic
        self.records: list[Record] = []
        partitions = wait_for(f"topic {topic}", lambda: broker.topics().get(topic))
        settings = {"group.id": "reader", "enable.auto.commit": False, "auto.offset.reset": "earliest"}
        prompt = {"fetch.queue.backoff.ms": 10, "fetch.error.backoff.ms": 50}
        self._consumer = Consumer(broker.config | settings | prompt | {"isolation.level": isolation})
        self._consumer.assign([TopicPartition(topic, number, 0) for number in range(partitions)])

    def take(self, count: int, timeout_s: float = _TIMEOUT_S, then_s: float = 0) -> list[Record]:
        """Wait for `count` records in all, or raise `TimeoutError`. Read on for `then_s`, so that a surplus shows."""
        self.until(lambda: len(self.records) >= count, timeout_s)
        if len(self.records) < count:
            raise TimeoutError(f"{len(self.records)} of {count} records reached {self.topic} in {timeout_s:g} s")
        return self.during(then_s)

    def during(self, seconds: float) -> list[Record]:
        return self.until(lambda: False, seconds)

    def until(self, done: Callable[[], object], timeout_s: float = _TIMEOUT_S) -> list[Record]:
        """Read until `done()` is true or the time is up, which is not an error."""
        deadline = time.monotonic() + timeout_s
        while not done() and time.monotonic() < deadline:
            self._poll()
        return list(self.records)

    def close(self) -> None:
        self._consumer.close()

    def _poll(self) -> None:
        if (first := self._consumer.poll(0.05)) is None:
            return
        seen_ms = clock.now_ms()
        self.records += [
            Record(
                message.key(),
                message.value(),
                cast("list[tuple[str, bytes | None]]", message.headers() or []),
                message.partition() or 0,
                message.offset() or 0,
                message.timestamp()[1],
                seen_ms,
            )
            for message in [first, *self._consumer.consume(10_000, 0)]
            if not message.error()
        ]
