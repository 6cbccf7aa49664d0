"""What the `delay` fixture gives: the worker's decisions, with no broker and a clock that the test moves."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

from confluent_kafka import Message

from delay_plugin import clock
from delay_plugin.client.headers import Duration, duration_ms
from delay_plugin.client.synchronous import DelayClient
from delay_plugin.core import outgoing
from delay_plugin.protocol.instants import parse_instant
from delay_plugin.protocol.zones import EPOCH, MILLISECOND
from delay_plugin.settings import Cluster, Settings
from delay_plugin.testing.broker import Record
from delay_plugin.testing.memory import MemoryDeployment

Data = str | bytes | None
Report = Callable[[None, Message], object]


class MemoryProducer:
    """Stands in for `confluent_kafka.Producer`. A record takes effect at once; its report waits for a poll."""

    def __init__(self, deployment: MemoryDeployment) -> None:
        self._deployment = deployment
        self._reports: deque[tuple[Report, Message]] = deque()

    def produce(
        self,
        topic: str,
        value: Data = None,
        key: Data = None,
        partition: int = -1,
        callback: Report | None = None,
        on_delivery: Report | None = None,
        timestamp: int = 0,
        headers: Mapping[str, Data] | Iterable[tuple[str, Data]] | None = None,
    ) -> None:
        pairs = headers.items() if isinstance(headers, Mapping) else headers or ()
        record = outgoing.Record(_as_bytes(key), _as_bytes(value), [(name, _as_bytes(data)) for name, data in pairs])
        deployment = self._deployment
        if topic == deployment.settings.cluster.input_topic:
            offset = deployment.send(*record)
        else:
            offset = len(deployment.topics[topic])
            deployment.topics[topic].append((record, timestamp or deployment.now_ms))
        if report := on_delivery or callback:
            message = Message(topic=topic, partition=0, offset=offset, key=record.key, value=record.value)
            self._reports.append((report, message))

    def poll(self, timeout: float = 0) -> int:
        served = 0
        while self._reports:
            report, message = self._reports.popleft()
            report(None, message)
            served += 1
        return served

    def flush(self, timeout: float = -1) -> int:
        self.poll()
        return 0


def _as_bytes(data: object) -> bytes | None:
    if isinstance(data, str):
        return data.encode()
    if data is None or isinstance(data, bytes):
        return data
    raise TypeError(f"Kafka carries bytes or text, not {type(data).__name__}; serialize it first")


class Delay:
    """A deployment whose clock starts at the present and then stands still until it is advanced.

    `client` schedules on it, and `producer` serves code that sets the headers itself. `options` are fields of
    `Settings`, such as `allow_targets`; by default any target is allowed.
    """

    def __init__(self, name: str = "delay", **options: Any) -> None:
        settings = Settings(Cluster("memory", name), **{"allow_targets": ("*",), **options})
        self._deployment = MemoryDeployment(settings, clock.now_ms())
        self.producer = MemoryProducer(self._deployment)
        self.client = DelayClient(producer=self.producer, name=name, max_delay=settings.max_delay_ms * MILLISECOND)

    @property
    def now(self) -> datetime:
        """The deployment's clock, in UTC."""
        return EPOCH + self._deployment.now_ms * MILLISECOND

    def advance(self, duration: Duration) -> None:
        """Move the clock by `"30m"` or a `timedelta`. Each timer on the way fires at its own time."""
        if not isinstance(duration, Duration):
            raise TypeError(f"{duration!r} has no unit; pass text such as '30m', or a timedelta")
        self._deployment.advance(duration_ms(duration))

    def advance_to(self, instant: datetime | str) -> None:
        """Move the clock to an aware `datetime`, or to text that `delay-until` takes."""
        self._deployment.advance(parse_instant(str(instant)) - self._deployment.now_ms)

    def delivered(self, topic: str) -> list[Record]:
        """All that has reached `topic` so far, in order."""
        return [
            Record(record.key, record.value, list(record.headers), 0, offset, at_ms, at_ms)
            for offset, (record, at_ms) in enumerate(self._deployment.topics[topic])
        ]

    def dead_letters(self) -> list[Record]:
        return self.delivered(self._deployment.settings.cluster.dlq_topic)
