"""One load of timers, timed on its way in and on its way out."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from confluent_kafka import TopicPartition

from benchmarks.harness import arrivals
from benchmarks.harness.lab import PATIENCE_S, BenchmarkError, sleep_until
from benchmarks.harness.rig import Rig
from benchmarks.harness.timers import Shape
from delay_plugin import clock
from delay_plugin.dev.process import wait_for
from delay_plugin.settings import HOUR_MS

_MOST_REHEARSED: Final = 200_000
_MARGIN: Final = 1.15
_SLACK_MS: Final = 700
_TRIES: Final = 3


@dataclass(frozen=True)
class Cost:
    count: int
    wall_s: float
    cpu_s: float

    @property
    def per_s(self) -> float:
        return self.count / self.wall_s

    @property
    def wall_us(self) -> float:
        return self.wall_s / self.count * 1e6

    @property
    def cpu_us(self) -> float:
        return self.cpu_s / self.count * 1e6


@dataclass(frozen=True)
class Wave:
    intake: Cost
    # From the first due time to the broker's last append.
    delivery: Cost
    due_ms: int
    done_ms: int


def rehearse(rig: Rig, shape: Shape, count: int) -> int:
    """Warm up with a part of the load, which stays waiting. Returns how many milliseconds the whole will take."""
    rig.reveal(shape.timers(rig.targets, range(2 * count, 2 * count + len(rig.targets)), clock.now_ms() + HOUR_MS))
    part, began_at = min(count // 4, _MOST_REHEARSED), time.monotonic()
    rig.reveal(shape.timers(rig.targets, range(count, count + part), clock.now_ms() + HOUR_MS))
    return int((time.monotonic() - began_at) * 1000 * count / part)


def wave(rig: Rig, shape: Shape, count: int, load_ms: int | None = None, notice_ms: int = 0) -> Wave:
    """Timers fall due `notice_ms` after the worker has them all. If it took longer than foreseen, that is repeated."""
    load_ms = load_ms or rehearse(rig, shape, count)
    for _ in range(_TRIES):
        starts, began_ms = rig.ends(rig.targets), clock.now_ms()
        start_ms = began_ms + int(load_ms * _MARGIN) + _SLACK_MS + notice_ms
        _, due_ms = shape.style(start_ms)
        intake = Cost(count, *rig.reveal(shape.timers(rig.targets, range(count), start_ms)))
        loaded_ms, cpu_s = clock.now_ms(), rig.meter.cpu_s()
        # The worker's preparations count toward delivery. Its idling while a cron line waits for its minute does not.
        if due_ms > loaded_ms + notice_ms + 5000:
            sleep_until(due_ms - 5000)
            cpu_s = rig.meter.cpu_s()
        sleep_until(due_ms)
        _await_quiet(rig, starts, count)
        cpu_s = rig.meter.cpu_s() - cpu_s
        appended_ms, due_ms = arrivals.read(rig.broker, starts, count)
        if loaded_ms < due_ms:
            done_ms = int(appended_ms.max())
            return Wave(intake, Cost(count, max(1, done_ms - due_ms) / 1000, cpu_s), due_ms, done_ms)
        load_ms = (loaded_ms - began_ms) * 5 // 4
    raise BenchmarkError("intake kept running past the due time; is the machine busy?")


def _await_quiet(rig: Rig, starts: Sequence[TopicPartition], count: int) -> None:
    """Reading would take a core from the worker, so only offsets are watched. Commit markers take some of those."""
    totals = [sum(start.offset for start in starts)]

    def is_quiet() -> bool:
        totals.append(sum(end.offset for end in rig.ends(rig.targets)))
        return totals[-1] == totals[-2] >= totals[0] + count

    wait_for("the deliveries", is_quiet, PATIENCE_S, every_s=0.3)
