"""When a repeating timer fires. Each occurrence follows from the one before, never from a delivery: no drift."""

import msgspec

from delay_plugin.protocol.cron import MINUTE_MS, next_ms, previous_ms
from delay_plugin.protocol.instants import LAST_MS


class Repeat(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Exactly one of `every_ms` and `cron` is set. Pages store the fields by position."""

    every_ms: int | None = None
    cron: str | None = None
    zone: str | None = None
    count: int | None = None
    end_ms: int | None = None

    def after(self, occurrence_ms: int) -> int | None:
        """The next occurrence, or None past `end_ms`. The caller does the counting."""
        if self.every_ms is not None:
            following_ms: int | None = occurrence_ms + self.every_ms
        else:
            following_ms = next_ms(self.cron or "", self.zone, occurrence_ms // MINUTE_MS)
        if following_ms is None or following_ms > LAST_MS or (self.end_ms is not None and following_ms > self.end_ms):
            return None
        return following_ms

    def latest(self, occurrence_ms: int, now_ms: int) -> int:
        """The last occurrence at or before `now_ms` and `end_ms`, and at least `occurrence_ms`."""
        limit_ms = min(now_ms, LAST_MS if self.end_ms is None else self.end_ms, LAST_MS)
        if limit_ms <= occurrence_ms:
            return occurrence_ms
        if self.every_ms is not None:
            return limit_ms - (limit_ms - occurrence_ms) % self.every_ms
        return max(occurrence_ms, previous_ms(self.cron or "", self.zone, limit_ms // MINUTE_MS))
