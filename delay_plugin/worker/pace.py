"""How far apart transactions are, and how much goes into one when there is more than enough to do."""

from collections.abc import Callable
from typing import Final

from delay_plugin.core.scheduler import BATCH_WEIGHT

# Enough work that committing is a small part of it, and little enough for other targets' timers to wait for.
BUSY_CPU_S: Final = 0.15
# On a slow link, or under a quota, a transaction must stay well within its timeout, or it is redone for ever.
SLOW_S: Final = 2.5
LEAST_WEIGHT: Final = 512 << 10
# A transaction is decided and opened this long ahead, so that only sending is left when its timers are due.
LEAD_MS: Final = 10
# With less lead than this, it is in a hurry.
SHORTEST_LEAD_MS: Final = 4
# It waits for the timers that are due this soon after its first. Behind it they would be later than they make it.
GATHER_MS: Final = 5
# This many in a row may hurry. More are a steady flow, and each then gathers the timers of a longer time: back to back
# they would keep the broker so busy that the latest timers were later still.
MOST_HURRIED: Final = 4
SPACED_MS: Final = 14


class Pace:
    def __init__(self) -> None:
        self.last_s = 0.0
        self.intake_weight = BATCH_WEIGHT
        self._by_cpu = BATCH_WEIGHT // 4
        self._hurried = 0

    @property
    def delivery_weight(self) -> int:
        return min(self._by_cpu, self.intake_weight)

    def send_ms(self, wake_ms: int, now_ms: int, gather: Callable[[int, int], int]) -> int:
        """When the transaction that begins now is to send its deliveries. `gather` is `Scheduler.gather_ms`."""
        self._hurried = self._hurried + 1 if wake_ms < now_ms + SHORTEST_LEAD_MS else 0
        # A long transaction is part of a backlog, whose timers have waited enough already.
        is_spaced = self._hurried > MOST_HURRIED and self.last_s * 1000 < 5 * SPACED_MS
        return now_ms + SPACED_MS if is_spaced else gather(max(wake_ms, now_ms + 1), GATHER_MS)

    def note(self, took_s: float, cpu_s: float) -> None:
        """After each transaction, committed or not."""
        self.last_s = took_s
        self._by_cpu = _scaled(self._by_cpu, BUSY_CPU_S, cpu_s)
        self.intake_weight = _scaled(self.intake_weight, SLOW_S, took_s)


def _scaled(weight: int, wanted_s: float, took_s: float) -> int:
    return max(LEAST_WEIGHT, min(BATCH_WEIGHT, int(weight * wanted_s / max(took_s, wanted_s / 2))))
