"""Parses many records at once.

A producer writes the same headers again and again, so records are sorted into runs with the same names, and a run is
read column by column. That leaves Python at most one call for each record: the one that reads its time.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import repeat
from operator import attrgetter, call, iadd, itemgetter, length_hint
from typing import Final, NamedTuple

from delay_plugin.columns import Picker, is_constant, picker, pickers
from delay_plugin.protocol import names
from delay_plugin.protocol.form import form_of, forms_of
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.plan import Plan, read_target, with_end
from delay_plugin.protocol.refusal import Refusal
from delay_plugin.protocol.request import check_keys, parse, read_id
from delay_plugin.protocol.text import unquoted
from delay_plugin.protocol.times import READERS, Reader, read_column

_name, _value = itemgetter(0), itemgetter(1)
_plan, _zone, _read_due = attrgetter("plan"), attrgetter("zone"), attrgetter("read_due")
# The headers whose values a run shares. A producer may vary any other, and would then make runs of one record.
_TELLING: Final = (names.ACTION, names.JITTER)
# A bad record is found by parsing it and its neighbours one by one, which takes ten times as long.
MOST_PARSED_SINGLY: Final = 100


class Records(NamedTuple):
    """Input records as columns, of one length."""

    offsets: Sequence[int]
    sents_ms: Sequence[int]
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[list[Header] | None]

    def pick(self, pick: Picker) -> Records:
        return Records._make(map(pick, self))


class Run(NamedTuple):
    """Records with the same header names, action and jitter, and a column for each thing that `parse` returns."""

    records: Records
    # Records share a plan wherever only its target would differ, so that one is not to be used.
    plans: Sequence[Plan]
    targets: Sequence[str]
    dues_ms: Sequence[int]
    ids: Sequence[bytes | None] | None
    # A column for each header.
    delay_headers: list[list[Header]]
    own_headers: list[list[Header]]

    def pick(self, pick: Picker) -> Run:
        ours, theirs = ([list(pick(column)) for column in each] for each in (self.delay_headers, self.own_headers))
        plans, targets, dues_ms = map(pick, (self.plans, self.targets, self.dues_ms))
        return Run(self.records.pick(pick), plans, targets, dues_ms, self.ids and pick(self.ids), ours, theirs)


class Refused(NamedTuple):
    # Of one record.
    records: Records
    refusal: Refusal


def parse_all(records: Records) -> Iterator[Run | Refused]:
    """Each record is in one of the results. A run keeps the order of its records, but runs come in any order."""
    # Each with the number of leading headers in which its records are known to be alike.
    unsorted = [(part, 0) for part in _sorted_by(records, list(map(length_hint, records.headers)))]
    while unsorted:
        part, known = unsorted.pop()
        columns = []
        for column in _columns(part, known):
            columns.append(column)
            if marks := _marks(column):
                unsorted += ((each, known + len(columns)) for each in _sorted_by(part, marks))
                break
        else:
            yield from _parse_alike(part, [*_columns(part, 0, known), *columns])


def _sorted_by(records: Records, marks: Sequence[Hashable]) -> Iterable[Records]:
    return map(records.pick, pickers(marks).values())


def _columns(records: Records, start: int = 0, stop: int | None = None) -> Iterator[list[Header]]:
    """A column of equal headers holds one of them again and again, which is cheaper to compare, keep and pack."""
    width = length_hint(records.headers[0])
    positions = range(width)[start:stop]
    headers: list[Header] = reduce(iadd, records.headers, []) if positions else []
    for position in positions:
        column = headers[position::width]
        yield column[:1] * len(column) if is_constant(column) else column


def _marks(column: list[Header]) -> list[Hashable] | None:
    """What tells runs apart at one position, if anything does: the name, and for some names the value."""
    if is_constant(column):
        return None
    sent_names = list(map(_name, column))
    distinct = sent_names[:1] if is_constant(sent_names) else set(sent_names)
    varying = {name: name for name in distinct if name.lower() not in _TELLING}
    return None if len(distinct) == len(varying) == 1 else list(map(varying.get, sent_names, column, strict=True))


def _parse_alike(records: Records, columns: list[list[Header]]) -> Iterable[Run | Refused]:
    try:
        return (_run(records, columns),)
    except Refusal, ValueError:
        pass
    results: list[Run | Refused] = []
    if len(records.offsets) > MOST_PARSED_SINGLY:
        for start in range(0, len(records.offsets), MOST_PARSED_SINGLY):
            pick = itemgetter(slice(start, start + MOST_PARSED_SINGLY))
            results += _parse_alike(records.pick(pick), list(map(pick, columns)))
        return results
    good = []
    for index, record in enumerate(zip(records.headers, records.keys, records.sents_ms, strict=True)):
        try:
            parse(*record)
            good.append(index)
        except Refusal as refusal:
            # A copy has no traceback, which would keep all these records in memory.
            results.append(Refused(records.pick(picker([index])), Refusal(*refusal.args)))
    if good:
        records = records.pick(picker(good))
        results.append(_run(records, list(_columns(records))))
    return results


def _run(records: Records, headers: list[list[Header]]) -> Run:
    """Raises Refusal or ValueError if `parse` would refuse any of the records."""
    form = form_of(records.headers[0] or ())
    layout, ids = form.layout, None
    columns = [(column[0][0], column) for column in headers]
    fields = layout.fields(columns)
    if layout.id_name is not None:
        check_keys(records.keys)
        ids = _read_each(read_id, fields[layout.id_name])
    sent_targets, *options = (fields[name] for name in layout.constants)
    targets = _read_each(read_target, sent_targets)
    times = fields.get(layout.time_name) or [("", None)] * len(targets)
    if not all(map(is_constant, options)):
        # With one target for all, many targets do not multiply the forms.
        forms = forms_of(layout, zip(repeat(sent_targets[0][1]), *(map(_value, column) for column in options)))
        plans, zones = list(map(_plan, forms)), list(map(_zone, forms))
        dues_ms = list(map(call, map(_read_due, forms), _values(times), records.sents_ms, zones, strict=True))
    else:
        plans, zones = [form.plan] * len(targets), [form.zone]
        dues_ms = _times_ms(form.read_due, times, records.sents_ms, form.zone)
    if layout.end_name is not None:
        plans = _with_ends(plans, fields[layout.end_name], dues_ms, zones)
    ours, theirs = layout.split(columns)
    return Run(records, plans, targets, dues_ms, ids, list(map(_value, ours)), list(map(_value, theirs)))


def _with_ends(plans: list[Plan], ends: list[Header], dues_ms: list[int], zones: list[str | None]) -> list[Plan]:
    read, unused = READERS[names.UNTIL], [0] * len(ends)
    if not is_constant(zones):
        return list(map(with_end, plans, map(read, _values(ends), unused, zones, strict=True), dues_ms, strict=True))
    ends_ms = _times_ms(read, ends, unused, zones[0])
    if is_constant(plans) and is_constant(ends_ms):
        return [with_end(plans[0], ends_ms[0], max(dues_ms))] * len(plans)
    return list(map(with_end, plans, ends_ms, dues_ms, strict=True))


def _times_ms(read: Reader, times: list[Header], sents_ms: Sequence[int], zone: str | None) -> list[int]:
    if not is_constant(times):
        return read_column(read, _values(times), sents_ms, zone)
    # The records of a batch were appended in the same millisecond.
    by_sent_ms = {sent_ms: read(times[0][1], sent_ms, zone) for sent_ms in set(sents_ms)}
    return list(map(by_sent_ms.__getitem__, sents_ms))


def _read_each[T](read: Callable[[bytes | None], T], column: list[Header]) -> list[T]:
    return [read(column[0][1])] * len(column) if is_constant(column) else list(map(read, _values(column)))


def _values(column: list[Header]) -> list[bytes | None]:
    return unquoted(list(map(_value, column)))
