"""Instants: ISO 8601 as common languages print it, and epoch seconds or milliseconds."""

import re
import struct
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import lru_cache

from delay_plugin.protocol.text import HUGE, UPWARD, clean, number, quote, whole
from delay_plugin.protocol.zones import EPOCH, MILLISECOND, local_to_ms, zone_name, zone_of

# 2001-01-01. Anything earlier is a delay in the wrong header, or a zero that nobody filled in.
FIRST_MS = 978_307_200_000
# 9999-01-01, which leaves calendar arithmetic some room before `datetime` ends.
LAST_MS = 253_370_764_800_000
_SECONDS_BELOW = 10**11

_ISO = re.compile(
    r"""
    (?P<date>\d{4}-\d\d-\d\d|\d{8})
    (?:
        (?:T|\s+) (?P<hour>\d\d|\d(?=:)) :?(?P<minute>\d\d) (?: :?(?P<second>\d\d) (?:[.,](?P<fraction>\d+))? )?
        (?:
            \s* (?: (?:UTC|GMT)?(?P<offset>[+-]\d\d(?::?[0-5]\d){0,2}) | (?P<utc>Z|UTC|GMT) )
            (?:\ (?:[A-Z]{3,5}(?<=[TCK])|[+-]\d{2,4}))? (?:\ m=[+-][\d.]+)?  # Go: abbreviation, monotonic clock
        )?
        (?:\[(?P<zone>[^\]]+)\])?  # Java
    )?
    """,
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_AFTER_YEAR_9999 = re.compile(r"\+?0*[1-9]\d{4,}-\d\d-\d\d[T ].*", re.ASCII)


def parse_instant(text: str, zone: str | None = None) -> int:
    """Epoch milliseconds, rounded up. `zone` serves a time with no offset. Raises ValueError."""
    text = clean(text)
    if (epoch := number(text)) is not None:
        instant_ms = whole(UPWARD.multiply(epoch, 1000) if epoch < _SECONDS_BELOW else epoch)
    elif match := _ISO.fullmatch(text):
        instant_ms = _from_iso(match, zone)
    elif _AFTER_YEAR_9999.fullmatch(text):
        instant_ms = HUGE
    else:
        raise ValueError(
            f"{quote(text)} is not an instant; write it like 2030-01-31T09:00:00+01:00, "
            "or as epoch seconds or milliseconds"
        )
    if instant_ms < FIRST_MS:
        raise ValueError(f"{quote(text)} is before 2001; give an instant here, and a delay as a duration such as 30m")
    return instant_ms


@lru_cache(1024)
def cutter(shape: bytes) -> Callable[[bytes], tuple[bytes, ...]] | None:
    """What cuts up the ISO 8601 values that differ from `shape` only in their digits, if it is one.

    The pieces are the date, hour, minute, second, three decimals, further decimals, and the offset or else the [zone].
    """
    if not shape.isascii() or shape.isdigit() or not (match := _ISO.fullmatch(shape.decode())):
        return None
    first, last = match.span("fraction")
    middle = min(first + 3, last)
    zone = (match.start("zone") - 1, match.end()) if match["zone"] else (-1, -1)
    place = match.span("offset") if match["offset"] else match.span("utc") if match["utc"] else zone
    layout, position = "", 0
    for span in (*map(match.span, ("date", "hour", "minute", "second")), (first, middle), (middle, last), place):
        start, end = (max(position, edge) for edge in span)
        layout, position = f"{layout}{start - position}x{end - start}s", end
    return struct.Struct(layout).unpack_from


def _from_iso(match: re.Match[str], zone: str | None) -> int:
    offset = match["offset"] or ("Z" if match["utc"] else "")
    hour, minute, second = ((match[part] or "").zfill(2) for part in ("hour", "minute", "second"))
    try:
        moment = datetime.fromisoformat(f"{match['date']}T{hour}:{minute}:{second}{offset}")
    except ValueError as error:
        raise ValueError(f"{quote(match[0])} is not a real date and time: {error}") from None
    fraction_ms = whole(Decimal(f"0.{match['fraction']}e3")) if match["fraction"] else 0
    if offset:
        return (moment - EPOCH) // MILLISECOND + fraction_ms
    zone = match["zone"] or zone
    if zone is None:
        raise ValueError(
            f"{quote(match[0])} has no offset, so it could be any zone's time; "
            "add one, such as Z or +01:00, or name a zone (delay-zone)"
        )
    return local_to_ms(moment, zone_of(zone_name(zone))) + fraction_ms


def format_instant(ms: int) -> str:
    """In UTC: `2030-01-31T08:00:00.000Z`. What the calendar cannot hold is shown as the number."""
    if not 0 <= ms <= LAST_MS:
        return str(ms)
    return (EPOCH + ms * MILLISECOND).isoformat(timespec="milliseconds").replace("+00:00", "Z")
