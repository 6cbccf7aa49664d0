"""Cron lines. cronsim reads them and finds their days, and `local_to_ms` gives each local time its one instant.

Given a zone, cronsim would follow Debian's cron: a line with `*` for its minute or hour fires twice at a doubled
local time and never at a skipped one.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache

from cronsim import CronSim, CronSimError

from delay_plugin.protocol.text import quote
from delay_plugin.protocol.zones import EPOCH, local_to_ms, zone_of

MINUTE_MS = 60_000
_MINUTE = timedelta(minutes=1)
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
    clock = zone_of(zone or "UTC")
    try:
        start = (EPOCH + _MINUTE * minute).astimezone(clock)
        matches_ms = (local_to_ms(local, clock) for local in _matches(line, start, reverse=False))
        return next((match_ms for match_ms in matches_ms if match_ms > minute * MINUTE_MS), None)
    except OverflowError:
        return None


@lru_cache(maxsize=8192)
def previous_ms(line: str, zone: str | None, minute: int) -> int:
    """The last match in or before this minute of the epoch; 0 if there is none."""
    clock = zone_of(zone or "UTC")
    moment = (EPOCH + _MINUTE * minute).astimezone(clock)
    # On the second pass through a doubled hour, later local times have fired already.
    doubled = (moment - EPOCH) - (moment.replace(fold=0) - EPOCH)
    matches_ms = (local_to_ms(local, clock) for local in _matches(line, moment + doubled, reverse=True))
    return next((match_ms for match_ms in matches_ms if match_ms <= minute * MINUTE_MS), 0)


def _matches(line: str, start: datetime, *, reverse: bool) -> Iterator[datetime]:
    """The local times after the minute that `start` shows, or backward from that minute.

    People choose their own times of day but few patterns of days, so the two are worked out and remembered apart.
    """
    minute_field, hour_field, day_fields = line.split(" ", 2)
    times, today = _times_of_day(minute_field, hour_field), start.date()
    passed = bisect_right(times, start.hour * 60 + start.minute)
    midnight = _first_midnight(day_fields, today, reverse)
    while midnight is not None:
        left = times if midnight.date() != today else times[:passed] if reverse else times[passed:]
        for minutes in reversed(left) if reverse else left:
            yield midnight + _MINUTE * minutes
        midnight = _first_midnight(day_fields, midnight.date() + timedelta(-1 if reverse else 1), reverse)


@lru_cache(maxsize=2048)
def _times_of_day(minute_field: str, hour_field: str) -> array[int]:
    """In minutes, sorted."""
    parsed = CronSim(f"{minute_field} {hour_field} * * *", datetime.min)
    return array("H", sorted(60 * hour + minute for hour in parsed.hours for minute in parsed.minutes))


@lru_cache(maxsize=2048)
def _first_midnight(day_fields: str, day: date, reverse: bool) -> datetime | None:
    start = datetime.combine(day, time()) + (_MINUTE if reverse else -_MINUTE)
    return next(CronSim(f"0 0 {day_fields}", start, reverse=reverse), None)
