"""What each header style costs on the way in, beside the fastest.

A machine's speed drifts by more than the styles differ, so each has a worker of its own and they take short turns.
"""

import itertools
import random
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Final

from benchmarks.harness.lab import PATIENCE_S, Lab
from benchmarks.harness.rig import Rig
from benchmarks.harness.styles import STYLES
from benchmarks.harness.table import Row
from benchmarks.harness.wave import Cost
from delay_plugin import clock
from delay_plugin.dev.process import wait_for
from delay_plugin.settings import HOUR_MS

_TURNS: Final = 11
_QUIET_S: Final = 0.3
_SHAPES: Final = STYLES | {
    f"{label}, random keys": replace(STYLES[label], has_random_keys=True) for label in ("delay-id", "delay-cron")
}


def run(lab: Lab) -> Iterator[Row]:
    with ExitStack() as stack:
        rigs = {label: stack.enter_context(Rig(lab)) for label in _SHAPES if lab.wants(label)}
        # The first turn is a warm-up. The order changes, since a worker's late work slows whichever comes after it.
        shuffled = partial(random.Random(0).sample, list(rigs), len(rigs))
        _, *turns = [
            {label: _take_in(rigs[label], label, range(start, start + lab.count)) for label in shuffled()}
            for start in range(0, (1 + _TURNS) * lab.count, lab.count)
        ]
    walls_us = {label: median(turn[label].wall_us for turn in turns) for label in rigs}
    for label, wall_us in walls_us.items():
        yield {
            "Style": label,
            "Wall µs": wall_us,
            "CPU µs": median(turn[label].cpu_us for turn in turns),
            "Wall time, times the fastest": wall_us / min(walls_us.values()),
        }


def _take_in(rig: Rig, label: str, numbers: range) -> Cost:
    """Due a millisecond apart and in the order sent, which is the one order that `delay-level` can have too."""
    shape, dues_ms = _SHAPES[label], itertools.count(clock.now_ms() + HOUR_MS)
    timers = replace(shape, style=lambda _: shape.style(next(dues_ms))).timers(rig.targets, numbers, 0)
    wall_s, cpu_s = rig.reveal(timers)
    return Cost(len(numbers), wall_s, cpu_s + _settle(rig))


def _settle(rig: Rig) -> float:
    """Let the worker finish what it put off, which would slow the next style. Returns the CPU seconds that took."""
    before_s = rig.meter.cpu_s()
    wait_for("the worker to rest", lambda: rig.meter.cpu_percent(_QUIET_S) < 25, PATIENCE_S, every_s=0)
    return rig.meter.cpu_s() - before_s
