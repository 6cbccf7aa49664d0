"""What a record asks for, apart from its time and id."""

import re
from collections.abc import Callable, Mapping
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from delay_plugin.protocol import names
from delay_plugin.protocol.cache import Cache
from delay_plugin.protocol.cron import parse_cron
from delay_plugin.protocol.durations import format_duration, parse_duration
from delay_plugin.protocol.instants import LAST_MS, format_instant, parse_instant
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.protocol.repeats import Repeat
from delay_plugin.protocol.text import decode, integer, quote
from delay_plugin.protocol.zones import zone_name

Values = Mapping[str, bytes | None]

_TOPIC = re.compile(r"(?!\.\.?\Z)[A-Za-z0-9._-]{1,249}")
_targets: Cache[bytes | None, str] = Cache()


class Action(StrEnum):
    SCHEDULE = "schedule"
    REPLACE = "replace"
    CANCEL = "cancel"


class Plan(Struct, frozen=True, gc=False):
    target: str
    action: Action = Action.SCHEDULE
    partition: int | None = None
    jitter_ms: int = 0
    expire_after_ms: int | None = None
    repeat: Repeat | None = None


def bad_header(message: str) -> Refusal:
    return Refusal(Code.BAD_HEADER, message)


def read[T](values: Values, name: str, parser: Callable[[str], T]) -> T | None:
    """One header's value, or None if the header is absent."""
    if name not in values:
        return None
    try:
        return parser(decode(values[name]))
    except ValueError as error:
        raise bad_header(f"{name}: {error}") from None


def read_plan(values: Values) -> tuple[Plan, str | None]:
    """The plan, less its end, and the zone, from raw values by lower-case name."""
    zone = read(values, names.ZONE, zone_name)
    plan = Plan(
        target=read_target(values[names.TARGET]),
        action=read(values, names.ACTION, _action) or Action.SCHEDULE,
        partition=read(values, names.PARTITION, lambda text: integer(text, 0, 2**31 - 1)),
        jitter_ms=read(values, names.JITTER, lambda text: _duration(text, 0)) or 0,
        expire_after_ms=read(values, names.EXPIRE_AFTER, lambda text: _duration(text, 1)),
        repeat=_repeat(values, zone),
    )
    if plan.jitter_ms > LAST_MS:
        raise Refusal(Code.TOO_FAR, f"{names.JITTER} reaches past the year 9999; use a shorter one")
    return plan, zone


def read_end(values: Values, zone: str | None) -> int | None:
    return read(values, names.END, lambda text: parse_instant(text, zone))


def with_end(plan: Plan, end_ms: int, first_ms: int) -> Plan:
    """`first_ms` is the first occurrence."""
    if end_ms < first_ms and plan.action is not Action.CANCEL:
        raise bad_header(f"{names.END} ({format_instant(end_ms)}) is before the first occurrence; move it later")
    return replace(plan, repeat=plan.repeat and replace(plan.repeat, end_ms=end_ms))


def read_target(value: bytes | None) -> str:
    if (target := _targets.get(value)) is None:
        target = _targets.keep(value, read({names.TARGET: value}, names.TARGET, _topic) or "", 2 * len(value or b""))
    return target


def _repeat(values: Values, zone: str | None) -> Repeat | None:
    if names.EVERY in values and names.CRON in values:
        raise bad_header(f"both {names.EVERY} and {names.CRON} are set; keep one")
    if names.EVERY not in values and names.CRON not in values:
        return None
    return Repeat(
        every_ms=read(values, names.EVERY, lambda text: _duration(text, 1000)),
        cron=read(values, names.CRON, parse_cron),
        zone=zone if names.CRON in values else None,
        count=read(values, names.COUNT, lambda text: integer(text, 1)),
    )


def _topic(text: str) -> str:
    if not _TOPIC.fullmatch(text):
        raise ValueError(f"{quote(text)} is not a topic name; Kafka allows up to 249 of a-z, A-Z, 0-9, '.', '_', '-'")
    return text


def _action(text: str) -> Action:
    try:
        return Action(text.lower())
    except ValueError:
        raise ValueError(f"{quote(text)} is not an action; write schedule, replace or cancel") from None


def _duration(text: str, shortest_ms: int) -> int:
    duration_ms = parse_duration(text)
    if duration_ms < shortest_ms:
        raise ValueError(f"{quote(text)} is too short; the least is {format_duration(shortest_ms)}")
    return duration_ms
