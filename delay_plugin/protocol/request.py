"""From a record's headers to what it asks for.

`parse` runs for every record, so it works out only the time and the id. The rest comes from caches: header names
to a `Layout`, and the values that producers keep constant to a `Plan`.
"""

from delay_plugin.protocol import names
from delay_plugin.protocol.cache import Cache
from delay_plugin.protocol.durations import format_duration
from delay_plugin.protocol.instants import LAST_MS, format_instant
from delay_plugin.protocol.layout import Layout, read_layout
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.plan import Action, Plan, Values, bad_header, read, read_plan
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.protocol.repeats import Repeat
from delay_plugin.protocol.text import MAX_VALUE_BYTES
from delay_plugin.protocol.times import Reader

__all__ = ["Action", "Plan", "check_horizon", "parse", "read_id"]

# The ASCII bytes that cleaning may take from the ends of a value.
_WRAPPING = bytes(byte for byte in range(128) if chr(byte).isspace()) + b"\"'"
_CANCEL = Action.CANCEL

_layouts: Cache[tuple[str, ...], Layout] = Cache()
# The plan, the zone, and whether the plan is a plain timer: neither a repeat, a replace nor a cancel.
_plans: Cache[tuple[int, object], tuple[Plan, str | None, bool]] = Cache()
# The least that a record can carry, a target and then a time, takes one look-up in place of two.
_pairs: Cache[tuple[Header, str], tuple[Plan, Reader]] = Cache()


def parse(
    headers: list[Header] | None, key: bytes | None, sent_ms: int
) -> tuple[Plan, int, bytes | None, list[Header], list[Header] | None]:
    """The plan, the due time before jitter, the id, the `delay-*` headers as sent, and the user's own if any.

    A past `delay-until` is returned as it is; a cancel is due at `sent_ms`; a repeat at its first occurrence.
    The list of `delay-*` headers may be `headers` itself. Raises Refusal.
    """
    if headers is None:
        headers = []
    elif len(headers) == 2:
        target, (time_name, value) = headers
        if (pair := _pairs.get((target, time_name))) is not None:
            try:
                return pair[0], pair[1](value, sent_ms, None), None, headers, None
            except ValueError:
                pass  # Explained below.
    fields = dict(headers)
    try:
        layout = _layouts[tuple(fields)]
    except KeyError:
        layout = _learn_layout(tuple(fields))
    if layout.respelled:
        fields = _last_of_each(headers, layout)
    try:
        plan, zone, plain = _plans[layout.constant_bits, layout.constants(fields)]
    except KeyError:
        plan, zone, plain = _learn_plan(layout, fields)

    timer_id = None
    if layout.id_name is not None:
        timer_id = read_id(fields[layout.id_name])
        if key is None:
            raise bad_header(f"{names.ID} needs a record key, which takes a timer and its cancel to one partition")
    elif not plain:
        asked = "a repeating timer" if plan.action is Action.SCHEDULE else f"{names.ACTION} {plan.action}"
        raise bad_header(f"{asked} needs {names.ID}, to name the timer; add it, and a record key")

    read_time = layout.read_time
    if not plain and plan.action is _CANCEL:
        due_ms = sent_ms
    elif read_time is not None:
        try:
            due_ms = read_time(fields[layout.time_name], sent_ms, zone)
        except ValueError as error:
            raise bad_header(f"{layout.time_name.lower()}: {error}") from None
        if not plain and plan.repeat is not None:
            due_ms = _first_occurrence(plan.repeat, due_ms, sent_ms)
    elif plan.repeat is not None and not layout.time_name:
        due_ms = _first_occurrence(plan.repeat, sent_ms + (plan.repeat.every_ms or 1), sent_ms)
    else:
        found = " and ".join(name for name in names.TIMES if name in layout.spelled) or "none"
        raise bad_header(f"set exactly one of {', '.join(names.TIMES)}; found {found}")

    if layout.ours is None:
        if len(headers) == 2 and read_time is not None and headers[1][0] == layout.time_name:
            _pairs.keep((headers[0], layout.time_name), (plan, read_time), MAX_VALUE_BYTES)
        return plan, due_ms, timer_id, headers, None
    if layout.pieces is not None and len(fields) == len(headers):
        ours, theirs = layout.pieces
        return plan, due_ms, timer_id, headers[ours], headers[theirs]
    return plan, due_ms, timer_id, *_split(headers, layout.ours, layout.not_theirs)


def read_id(value: bytes | None) -> bytes | None:
    """The value of `delay-id`, cleaned. Raises Refusal."""
    if value and len(value) <= MAX_VALUE_BYTES and value.isascii() and value.strip(_WRAPPING) == value:
        return value
    return read({names.ID: value}, names.ID, str.encode)


def check_horizon(due_ms: int, sent_ms: int, max_delay_ms: int) -> None:
    if due_ms - sent_ms > max_delay_ms or due_ms > LAST_MS:
        when = "after the year 9998" if due_ms > LAST_MS else f"at {format_instant(due_ms)}"
        raise Refusal(
            Code.TOO_FAR,
            f"due {when}, which is more than --max-delay ({format_duration(max_delay_ms)}) away; "
            "check the unit of the time, or raise --max-delay",
        )


def _learn_layout(sent_names: tuple[str, ...]) -> Layout:
    # A character takes up to four bytes, and a name about a hundred more in the key and the layout's sets.
    return _layouts.keep(sent_names, read_layout(sent_names), 1000 + sum(4 * len(name) + 100 for name in sent_names))


def _learn_plan(layout: Layout, fields: Values) -> tuple[Plan, str | None, bool]:
    values = {name: fields[layout.spelled[name]] for name in names.CONSTANTS if name in layout.spelled}
    plan, zone = read_plan(values)
    return _plans.keep(
        (layout.constant_bits, layout.constants(fields)),
        (plan, zone, plan.action is Action.SCHEDULE and plan.repeat is None),
        sum(2 * len(value or b"") + 50 for value in values.values()),
    )


def _last_of_each(headers: list[Header], layout: Layout) -> dict[str, bytes | None]:
    return {layout.spelled.get(name.lower(), name): value for name, value in headers}


def _first_occurrence(repeat: Repeat, start_ms: int, sent_ms: int) -> int:
    if start_ms > LAST_MS:
        return start_ms
    # An interval keeps the phase of a past start. A cron line has its own, so there a past start only means now.
    first_ms = start_ms if repeat.cron is None else repeat.after(max(start_ms, sent_ms) - 1)
    if first_ms is None or (repeat.end_ms is not None and first_ms > repeat.end_ms):
        if repeat.end_ms is None:
            return LAST_MS + 1
        raise bad_header(f"{names.END} ({format_instant(repeat.end_ms)}) is before the first occurrence; move it later")
    return first_ms


def _split(
    headers: list[Header], ours: frozenset[str], not_theirs: frozenset[str]
) -> tuple[list[Header], list[Header] | None]:
    requests, users = [], []
    for header in headers:
        if header[0] in ours:
            requests.append(header)
        elif header[0] not in not_theirs:
            users.append(header)
    return requests, users or None
