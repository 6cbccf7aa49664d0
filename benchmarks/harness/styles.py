"""The ways in which producers write a timer's headers."""

from datetime import datetime, timedelta, timezone
from functools import cache
from itertools import count as counter
from typing import Final
from zoneinfo import ZoneInfo

from benchmarks.harness.timers import NAMED, Shape, cron
from delay_plugin import clock
from delay_plugin.protocol import names
from delay_plugin.protocol.names import Header
from delay_plugin.settings import HOUR_MS

_OFFSET: Final = timezone(timedelta(hours=2))
_ZONE: Final = ZoneInfo("Asia/Tokyo")
# The first few of RocketMQ's levels, and its last.
_LEVELS_MS: Final = {1: 1000, 2: 5000, 3: 10_000, 4: 30_000, 5: 60_000, 18: 2 * HOUR_MS}
_OWN_HEADERS: Final = (("content-type", b"application/json"), ("tenant", b"acme"))
_micros = counter()


def _iso(due_ms: int) -> tuple[Header, int]:
    """With microseconds, as Python prints them, so that next to none are the same."""
    instant = datetime.fromtimestamp((due_ms * 1000 + next(_micros) % 1000) / 1e6, _OFFSET)
    return (names.UNTIL, instant.isoformat().encode()), due_ms


def _zoned(due_ms: int) -> tuple[Header, int]:
    """As Java prints a ZonedDateTime. It stands for all the spellings that are read record by record."""
    (name, instant), _ = _iso(due_ms)
    return (name, b"%b[Africa/Maputo]" % instant), due_ms


def _local(due_ms: int) -> tuple[Header, int]:
    seconds = -(-due_ms // 1000)
    return (names.UNTIL, datetime.fromtimestamp(seconds, _ZONE).isoformat()[:19].encode()), seconds * 1000


def _ms(due_ms: int) -> tuple[Header, int]:
    return (names.MS, b"%d" % (due_ms - clock.now_ms())), due_ms


def _for(due_ms: int) -> tuple[Header, int]:
    seconds, ms = divmod(max(0, due_ms - clock.now_ms()), 1000)
    return (names.FOR, b"%ds%dms" % (seconds, ms)), due_ms


def _level(due_ms: int) -> tuple[Header, int]:
    level, delay_ms = _level_for(due_ms // 1000)
    return (names.LEVEL, level), clock.now_ms() + delay_ms


@cache
def _level_for(due_s: int) -> tuple[bytes, int]:
    """Chosen once, so that a load keeps to one level."""
    wanted_ms = due_s * 1000 + 1000 - clock.now_ms()
    return next((b"%d" % level, delay_ms) for level, delay_ms in _LEVELS_MS.items() if delay_ms >= wanted_ms)


STYLES: Final = {
    "delay-until, epoch ms": Shape(),
    "delay-until, ISO": Shape(_iso),
    "delay-until, ZonedDateTime": Shape(_zoned),
    "delay-until, local time and delay-zone": Shape(_local, headers=((names.ZONE, _ZONE.key.encode()),)),
    "delay-ms": Shape(_ms),
    "delay-for": Shape(_for),
    "delay-level": Shape(_level),
    "three user headers": Shape(headers=_OWN_HEADERS, is_traced=True),
    "delay-id": Shape(headers=NAMED),
    "first-time replace": Shape(headers=(*NAMED, (names.ACTION, b"replace"))),
    "delay-cron": Shape(cron, headers=NAMED),
}
# These cannot tell milliseconds apart.
COARSE: Final = (cron, _level, _local)
