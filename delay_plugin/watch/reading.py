"""One process's numbers at one moment, small enough to send to the process that serves them."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from delay_plugin.watch.lateness import Lateness

# Twice the time after which the group gives a silent worker's partitions to others.
STUCK_S: Final = 120.0


@dataclass(frozen=True)
class Gauges:
    waiting: Counter[str] = field(default_factory=Counter)
    # By target and reason: how long the oldest timer has been overdue.
    overdue_ms: dict[tuple[str, str], int] = field(default_factory=dict)
    input_lag: int = 0
    partitions: int = 0
    owned: int = 0
    restoring: int = 0
    restore_offsets_left: int = 0
    state_bytes: int = 0


@dataclass(frozen=True)
class Reading:
    """The defaults describe a process that is starting."""

    # When the loop last ran or had a reason not to. The monotonic clock is the same in all processes of a machine.
    alive_at: float = field(default_factory=time.monotonic)
    is_connected: bool = False
    is_ready: bool = False
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    lateness: dict[str, Lateness] = field(default_factory=dict)
    commits: int = 0
    aborts: int = 0
    gauges: Gauges = field(default_factory=Gauges)

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() > self.alive_at + STUCK_S

    @property
    def why_not_ready(self) -> str | None:
        if self.is_stuck:
            return "stuck"
        if self.is_ready:
            return None
        if not self.is_connected:
            return "waiting for Kafka"
        return "restoring" if self.gauges.restoring else "joining the group"


# The latest reading of each process behind one address.
Readings = Callable[[], list[Reading]]
