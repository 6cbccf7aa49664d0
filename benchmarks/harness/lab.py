"""The broker that a run's benchmarks share, and what the command line asked of them."""

import re
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Final

from delay_plugin import clock
from delay_plugin.dev.kafka import LocalKafka
from delay_plugin.testing.broker import Broker

PARTITIONS: Final = 4
PATIENCE_S: Final = 600

_JVM: Final = ("-Xms1g", "-Xmx2g")
_SETTINGS: Final = {
    # Input that has been read is deleted, and these make its files go soon.
    "log.segment.bytes": 256 << 20,
    "log.retention.check.interval.ms": 5000,
    "log.initial.task.delay.ms": 0,
    "log.segment.delete.delay.ms": 1000,
    # Kafka's own default, where the broker for tests has an eighth of it.
    "log.cleaner.dedupe.buffer.size": 128 << 20,
}


class BenchmarkError(Exception):
    """A run whose figures would mean nothing."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise BenchmarkError(otherwise)


def sleep_until(instant_ms: int) -> None:
    time.sleep(max(0, instant_ms - clock.now_ms()) / 1000)


class Lab:
    count: int
    seconds: float

    def __init__(self, folder: Path, only: re.Pattern[str], plots: Path | None) -> None:
        self.folder, self._only, self.plots = folder, only, plots
        self._stack = ExitStack()
        self._brokers, self._settings = 1, _SETTINGS

    def with_brokers(self, name: str, brokers: int, settings: Mapping[str, int]) -> Lab:
        """Another lab, with a cluster of its own."""
        lab = Lab(self.folder / name, self._only, self.plots)
        lab.folder.mkdir()
        lab.count, lab.seconds = self.count, self.seconds
        lab._brokers, lab._settings = brokers, {**_SETTINGS, **settings}
        return lab

    @cached_property
    def kafka(self) -> LocalKafka:
        kafka = LocalKafka(self.folder, brokers=self._brokers, settings=self._settings, java_options=_JVM)
        return self._stack.enter_context(kafka)

    @cached_property
    def broker(self) -> Broker:
        return Broker(self.kafka.address)

    def wants(self, label: str) -> bool:
        return self._only.search(label) is not None

    def close(self) -> None:
        self._stack.close()
