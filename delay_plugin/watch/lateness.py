"""A histogram of lateness whose cost does not grow with the number of timers."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Final

from delay_plugin.wheel.timer import DUE_MS, SENT_MS, Timer

BOUNDS_MS: Final = (5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000, 3_600_000)

_due = itemgetter(DUE_MS)


@dataclass(slots=True)
class Lateness:
    # One for each bound, and one for all that is later.
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS_MS) + 1))
    sum_ms: int = 0

    def observe(self, timers: list[Timer], now_ms: int) -> None:
        """The timers are sorted by due time, so each bucket gets one run of them. Its middle timer stands for it."""
        start = 0
        while start < len(timers):
            bucket = bisect_left(BOUNDS_MS, now_ms - timers[start][DUE_MS])
            end = bisect_left(timers, now_ms - BOUNDS_MS[bucket - 1], start + 1, key=_due) if bucket else len(timers)
            middle = timers[(start + end) // 2]
            # A timer that was sent with an instant in the past is late only from when it was sent.
            late_ms = max(0, now_ms - max(middle[DUE_MS], middle[SENT_MS]))
            self.counts[bisect_left(BOUNDS_MS, late_ms)] += end - start
            self.sum_ms += late_ms * (end - start)
            start = end


def combined(parts: Iterable[Lateness]) -> Lateness:
    total = Lateness()
    for part in parts:
        total.counts = [a + b for a, b in zip(total.counts, part.counts, strict=True)]
        total.sum_ms += part.sum_ms
    return total
