"""All that follows from a record's header names and from the values that producers keep constant."""

from collections.abc import Sequence
from dataclasses import dataclass

from delay_plugin.protocol import names
from delay_plugin.protocol.cache import Cache
from delay_plugin.protocol.instants import LAST_MS, format_instant
from delay_plugin.protocol.layout import Layout, read_layout
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.plan import Action, Plan, Values, bad_header, read_plan
from delay_plugin.protocol.repeats import Repeat
from delay_plugin.protocol.times import Reader


@dataclass(frozen=True, slots=True)
class Form:
    """Records of one form differ only in their time, their id, and the values of the user's own headers."""

    layout: Layout
    plan: Plan
    zone: str | None
    # From the time header's value, or None if there is none, to the due time. Raises ValueError or Refusal.
    read_due: Reader


_layouts: Cache[tuple[str, ...], Layout] = Cache()
_forms: Cache[tuple[Layout, object], Form] = Cache()


def form_of(headers: Sequence[Header]) -> Form:
    """Raises Refusal."""
    sent_names = tuple(dict(headers))
    if (layout := _layouts.get(sent_names)) is None:
        layout = read_layout(sent_names)
        _layouts.keep(sent_names, layout, layout.size_bytes)
    fields = layout.fields(headers)
    return _forms.get((layout, layout.constants(fields))) or _learn(layout, fields)


def _learn(layout: Layout, fields: Values) -> Form:
    values = {name: fields[layout.spelled[name]] for name in names.CONSTANTS if name in layout.spelled}
    plan, zone = read_plan(values)
    if layout.id_name is None and (plan.repeat or plan.action is not Action.SCHEDULE):
        asked = "a repeating timer" if plan.action is Action.SCHEDULE else f"{names.ACTION} {plan.action}"
        raise bad_header(f"{asked} needs {names.ID}, to name the timer; add it, and a record key")
    size_bytes = layout.size_bytes + sum(2 * len(value or b"") + 50 for value in values.values())
    form = Form(layout, plan, zone, _due_reader(layout, plan))
    return _forms.keep((layout, layout.constants(fields)), form, size_bytes)


def _due_reader(layout: Layout, plan: Plan) -> Reader:
    read_time, repeat = layout.read_time, plan.repeat
    if plan.action is Action.CANCEL:
        return lambda _value, sent_ms, _zone: sent_ms
    if read_time is not None:
        if repeat is None:
            return read_time
        return lambda value, sent_ms, zone: _first_occurrence(repeat, read_time(value, sent_ms, zone), sent_ms)
    if repeat is not None and not layout.time_name:
        return lambda _value, sent_ms, _zone: _first_occurrence(repeat, sent_ms + (repeat.every_ms or 1), sent_ms)
    found = " and ".join(name for name in names.TIMES if name in layout.spelled) or "none"
    raise bad_header(f"set exactly one of {', '.join(names.TIMES)}; found {found}")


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
