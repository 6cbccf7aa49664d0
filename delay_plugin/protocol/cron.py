"""Cron lines. cronsim walks a calendar with no zone, and `local_to_ms` gives each local time its one instant.

Given a zone, cronsim would follow Debian's cron: a line with `*` for its minute or hour fires twice at a doubled
local time and never at a skipped one.
"""

from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from delay_plugin.protocol.text import quote
from delay_plugin.protocol.zones import EPOCH, local_to_ms

MINUTE_MS = 60_000
_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


def parse_cron(text: str) -> str:
    """The line as five fields. Raises ValueError if it is unreadable or matches no date."""
    fields = _NICKNAMES.get(text.lower(), text).split()
    if len(fields) != 5:
        raise ValueError(
            f"{quote(text)} is not five fields (minute hour day month weekday, with no seconds or year) "
            f"or one of {', '.join(_NICKNAMES)}"
        )
    line = " ".join(fields)
    try:
        # cronsim searches 50 years, and dates fall on the same weekdays every 28.
        matches = next_ms(line, None, 0) is not None
    except CronSimError as error:
        raise ValueError(f"{quote(text)} can never match: {str(error).lower()}; write it like 30 9 * * MON") from None
    if not matches:
        raise ValueError(f"{quote(text)} can never match: no date has that day, month and weekday")
    return line


# Keyed by the minute, so that a million timers with one line share one search.
@lru_cache(maxsize=8192)
def next_ms(line: str, zone: str | None, minute: int) -> int | None:
    """The first match after this minute of the epoch."""
    clock = ZoneInfo(zone or "UTC")
    try:
        start = (EPOCH + timedelta(minutes=minute)).astimezone(clock).replace(tzinfo=None)
        matches_ms = (local_to_ms(local, clock) for local in CronSim(line, start))
        return next((match_ms for match_ms in matches_ms if match_ms > minute * MINUTE_MS), None)
    except OverflowError:
        return None


@lru_cache(maxsize=8192)
def previous_ms(line: str, zone: str | None, minute: int) -> int:
    """The last match in or before this minute of the epoch; 0 if there is none."""
    clock = ZoneInfo(zone or "UTC")
    moment = (EPOCH + timedelta(minutes=minute)).astimezone(clock)
    # On the second pass through a doubled hour, later local times have fired already.
    doubled = (moment - EPOCH) - (moment.replace(fold=0) - EPOCH)
    start: datetime = moment.replace(tzinfo=None) + doubled + timedelta(seconds=1)
    matches_ms = (local_to_ms(local, clock) for local in CronSim(line, start, reverse=True))
    return next((match_ms for match_ms in matches_ms if match_ms <= minute * MINUTE_MS), 0)
