"""Time zones, and the one instant that each local time stands for."""

from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from delay_plugin.protocol.text import quote

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)
_MINUTE = timedelta(minutes=1)
_LOCAL_EPOCH = EPOCH.replace(tzinfo=None)


@cache
def _names() -> dict[str, str]:
    # The package's list, not the system's: that has `localtime`, which differs from one worker to the next.
    return {name.lower(): name for name in files("tzdata").joinpath("zones").read_text("ascii").split()}


@cache
def zone_of(name: str) -> ZoneInfo:
    """For a name from `zone_name`. By itself, ZoneInfo keeps eight zones, and reads any other from its file again."""
    return ZoneInfo(name)


def zone_name(text: str) -> str:
    """The IANA name in its proper letter case. Raises ValueError."""
    name = _names().get(text.lower().replace(" ", "_"))
    if name is None:
        raise ValueError(f"{quote(text)} is not an IANA time zone; write it like Europe/Paris or UTC")
    return name


def local_to_ms(local: datetime, zone: ZoneInfo) -> int:
    """A doubled local time is the first of the two. A skipped one is the moment the clocks jump."""
    # Only inside a gap is the offset after the change (`fold=1`) the greater one.
    while (offset := _offset(local, zone)) < _offset(local.replace(fold=1), zone):
        local = local.replace(second=0, microsecond=0) + _MINUTE
    return ceil_ms(local - _LOCAL_EPOCH - offset)


def ceil_ms(span: timedelta) -> int:
    """Rounded up. Exact, unlike `total_seconds`, and quicker than dividing."""
    return span.days * 86_400_000 + span.seconds * 1000 + (span.microseconds + 999) // 1000


def _offset(local: datetime, zone: ZoneInfo) -> timedelta:
    return zone.utcoffset(local) or timedelta()
