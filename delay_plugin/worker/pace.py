"""How much to put into a transaction when there is more than enough to do."""

from typing import Final

from delay_plugin.core.scheduler import BATCH_WEIGHT

# Enough work that committing is a small part of it, and little enough for other targets' timers to wait for.
BUSY_CPU_S: Final = 0.15
# On a slow link, or under a quota, a transaction must stay well within its timeout, or it is redone for ever.
SLOW_S: Final = 2.5
LEAST_WEIGHT: Final = 512 << 10


class Pace:
    def __init__(self) -> None:
        self.last_s = 0.0
        self.intake_weight = BATCH_WEIGHT
        self._by_cpu = BATCH_WEIGHT // 4

    @property
    def delivery_weight(self) -> int:
        return min(self._by_cpu, self.intake_weight)

    def note(self, took_s: float, cpu_s: float) -> None:
        """After each transaction, committed or not."""
        self.last_s = took_s
        self._by_cpu = _scaled(self._by_cpu, BUSY_CPU_S, cpu_s)
        self.intake_weight = _scaled(self.intake_weight, SLOW_S, took_s)


def _scaled(weight: int, wanted_s: float, took_s: float) -> int:
    return max(LEAST_WEIGHT, min(BATCH_WEIGHT, int(weight * wanted_s / max(took_s, wanted_s / 2))))
