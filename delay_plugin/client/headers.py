"""From Python arguments to headers, checked by the worker's own parser."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict, Unpack
from zoneinfo import ZoneInfo

from delay_plugin import clock
from delay_plugin.protocol import names
from delay_plugin.protocol.cache import Cache
from delay_plugin.protocol.durations import format_duration, parse_duration
from delay_plugin.protocol.instants import FIRST_MS
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.plan import bad_header
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.protocol.request import check_horizon, parse, read_id
from delay_plugin.protocol.text import quote
from delay_plugin.protocol.times import READERS
from delay_plugin.protocol.zones import EPOCH, ceil_ms
from delay_plugin.settings import Cluster, Settings

Duration = str | timedelta
Instant = str | datetime | int | float
UserHeaders = Mapping[str, str | bytes | None] | Iterable[tuple[str, str | bytes | None]]

DEFAULT_MAX_DELAY = format_duration(Settings.max_delay_ms)


class Options(TypedDict, total=False):
    """Each is the `delay-*` header of that name. None leaves it out."""

    every: Duration | None
    cron: str | None
    zone: str | ZoneInfo | None
    count: int | None
    end: Instant | None
    jitter: Duration | None
    expire_after: Duration | None
    partition: int | None


_HEADER_NAMES = {option: "delay-" + option.replace("_", "-") for option in Options.__annotations__}


class HeaderBuilder:
    """Builds the headers for one deployment's input topic, and remembers what the parser has passed."""

    def __init__(self, name: str = "delay", max_delay: Duration = DEFAULT_MAX_DELAY) -> None:
        deployment = Cluster("any-host", name)
        self.input_topic = deployment.input_topic
        self._own_topics = deployment.own_topics
        self._max_delay_ms = duration_ms(max_delay)
        # Target, options and what else is present, to their headers and the longest delay that they leave room for.
        self._passed: Cache[object, tuple[list[Header], int]] = Cache()
        self._delays: Cache[Duration, tuple[Header, int]] = Cache()
        self._user_names: Cache[str, None] = Cache()
        # No instant from 2001 up to this one was too far when last the clock was read.
        self._checked_ms = 0

    def build(
        self,
        action: str | None,
        target: str,
        key: object,
        after: Duration | None,
        at: Instant | None,
        timer_id: object,
        headers: UserHeaders | None,
        options: Mapping[str, Any],
    ) -> list[Header]:
        """A new list: the user's headers, then ours. Raises Refusal."""
        extras = tuple(options.items()) if options else None
        shape = (target, action, key is None, after is None, at is None, timer_id is None, extras)
        known = self._passed.get(shape)
        if known is None:
            built = self._parse(shape, action, target, key, after, at, timer_id, options)
        else:
            built, room_ms = known
            if after is not None:
                when, delay_ms = self._delays.get(after) or self._delay(after)
                built = [*built, when] if delay_ms <= room_ms else []
            elif at is None:
                built = built.copy()
            elif at_ms := _epoch_ms(at):
                built = (
                    [*built, (names.UNTIL, b"%d" % at_ms)] if FIRST_MS <= at_ms <= self._checked_ms + room_ms else []
                )
            else:
                built = self._until(built, at, room_ms)
            if not built:
                built = self._parse(shape, action, target, key, after, at, timer_id, options)
            elif timer_id is not None:
                raw_id = timer_id.encode() if type(timer_id) is str else _encode(timer_id)
                read_id(raw_id)
                built.append((names.ID, raw_id))
        return self._users(headers) + built if headers else built

    def _parse(
        self,
        shape: object,
        action: str | None,
        target: str,
        key: object,
        after: Duration | None,
        at: Instant | None,
        timer_id: object,
        options: Mapping[str, Any],
    ) -> list[Header]:
        if not isinstance(target, str):
            raise TypeError(f"the target is a {type(target).__name__}; give the topic's name")
        if unknown := options.keys() - _HEADER_NAMES.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if after is not None and at is not None:
            raise bad_header("both after and at are given; keep one")
        constants = _present({names.TARGET: target, names.ACTION: action})
        constants += _present({_HEADER_NAMES[name]: argument for name, argument in options.items()})
        built = constants + ([] if after is None else [self._delay(after)[0]])
        built += _present({names.UNTIL: at, names.ID: timer_id})
        if (after, at, options.get("every"), options.get("cron")) == (None,) * 4 and action != "cancel":
            raise bad_header("no time is given; pass after, at, every or cron")
        self._checked_ms = now_ms = clock.now_ms()
        plan, due_ms, *_ = parse(built, None if key is None else b"", now_ms)
        if plan.target in self._own_topics or plan.target.startswith("__"):
            raise Refusal(Code.TARGET_NOT_ALLOWED, f"{plan.target} is an internal topic; deliver to one of your own")
        check_horizon(due_ms + plan.jitter_ms, now_ms, self._max_delay_ms)
        # Whether a repeat is valid can depend on when it starts, so one with a start or an end is always parsed.
        if plan.repeat is None or (after is None and at is None and plan.repeat.end_ms is None):
            size_bytes = sum(2 * len(value or b"") + 200 for _, value in constants)
            self._passed.keep(shape, (constants, self._max_delay_ms - plan.jitter_ms), size_bytes)
        return built

    def _delay(self, after: Duration) -> tuple[Header, int]:
        if isinstance(after, timedelta):
            # Often different for each record, and a number is what the worker reads quickest.
            delay_ms = ceil_ms(after)
            return (names.MS, b"%d" % delay_ms), delay_ms
        header = (names.FOR, _encode(after))
        _, delay_ms, *_ = parse([(names.TARGET, b"any"), header], None, 0)
        return self._delays.keep(after, (header, delay_ms), 2 * len(header[1]))

    def _until(self, constants: list[Header], at: Instant, room_ms: int) -> list[Header]:
        """Empty if the instant needs a closer look."""
        value = _encode(at)
        try:
            at_ms = READERS[names.UNTIL](value, 0, None)
        except ValueError:
            return []
        return [*constants, (names.UNTIL, value)] if at_ms <= self._checked_ms + room_ms else []

    def _users(self, headers: UserHeaders) -> list[Header]:
        users: list[Header] = []
        pairs: Iterable[tuple[str, str | bytes | None]]
        pairs = headers if type(headers) is list or not isinstance(headers, Mapping) else headers.items()
        for name, value in pairs:
            if name not in self._user_names:
                if header := names.meant(name):
                    raise bad_header(f"{quote(name)} in headers would be read as {header}; use the argument for it")
                self._user_names.keep(name, None, 4 * len(name))
            users.append((name, value.encode() if isinstance(value, str) else value))
        return users


def duration_ms(duration: Duration) -> int:
    return parse_duration(_encode(duration).decode())


def _present(arguments: Mapping[str, object]) -> list[Header]:
    return [(name, _encode(argument)) for name, argument in arguments.items() if argument is not None]


def _epoch_ms(at: object) -> int:
    """An aware datetime, rounded up; 0 for anything else."""
    return ceil_ms(at - EPOCH) if isinstance(at, datetime) and at.tzinfo is not None else 0


def _encode(argument: object) -> bytes:
    if isinstance(argument, bytes):
        return argument
    if isinstance(argument, timedelta):
        return format_duration(ceil_ms(argument)).encode()
    if isinstance(argument, datetime):
        at_ms = _epoch_ms(argument)
        return b"%d" % at_ms if at_ms >= FIRST_MS else argument.isoformat().encode()
    # Text that the shell could not decode goes back to its bytes, which the parser then explains.
    return str(argument).encode(errors="surrogateescape")


_builder = HeaderBuilder()


def delay_headers(
    target: str,
    *,
    after: Duration | None = None,
    at: Instant | None = None,
    id: object = None,
    action: Literal["schedule", "replace", "cancel"] | None = None,
    max_delay: Duration = DEFAULT_MAX_DELAY,
    **options: Unpack[Options],
) -> list[Header]:
    """Checked headers for any Kafka client to send to the input topic. With an `id`, give the record a key."""
    builder = _builder if max_delay == DEFAULT_MAX_DELAY else HeaderBuilder(max_delay=max_delay)
    return builder.build(action, target, b"", after, at, id, None, options)
