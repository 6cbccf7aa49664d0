"""Parses many records at once.

A producer writes the same headers again and again, so records are sorted into runs of one form, and a run is read
column by column. That leaves Python one call for each record: the one that reads its time.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import repeat
from operator import itemgetter, length_hint
from typing import Any, Final, NamedTuple, TypeVar

from delay_plugin.protocol import names
from delay_plugin.protocol.form import form_of
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.plan import Plan, read_target
from delay_plugin.protocol.refusal import Refusal
from delay_plugin.protocol.request import parse, read_id

H = TypeVar("H", bound=Hashable)
# Takes some rows of a column.
Picker = Callable[[Sequence[Any]], Sequence[Any]]

_name, _value = itemgetter(0), itemgetter(1)
# A run may have many targets, since a producer that has a thousand would otherwise make runs of one record.
_TELLING: Final = frozenset(names.CONSTANTS) - {names.TARGET}


class Records(NamedTuple):
    """Input records as columns, of one length."""

    offsets: Sequence[int]
    sents_ms: Sequence[int]
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[list[Header] | None]

    def pick(self, indexes: list[int]) -> "Records":
        return Records._make(map(picker(indexes), self))


class Run(NamedTuple):
    """Records whose forms differ in the target at most, with a column for each thing that `parse` returns."""

    # The first record's.
    plan: Plan
    records: Records
    targets: Sequence[str]
    dues_ms: list[int]
    ids: Sequence[bytes | None] | None
    delay_headers: Iterable[Sequence[Header]]
    own_headers: Iterable[list[Header] | None]


class Refused(NamedTuple):
    # Of one record.
    records: Records
    refusal: Refusal


def parse_all(records: Records) -> Iterator[Run | Refused]:
    """Each record is in one of the results. A run keeps the order of its records, but runs come in any order."""
    for of_a_length in _sorted_by(records, list(map(length_hint, records.headers))):
        columns = _columns(of_a_length)
        if marks := [marks for marks in map(_marks, columns) if marks]:
            for alike in _sorted_by(of_a_length, marks[0] if len(marks) == 1 else list(zip(*marks, strict=True))):
                yield from _parse_alike(alike, _columns(alike))
        else:
            yield from _parse_alike(of_a_length, columns)


def picker(indexes: list[int]) -> Picker:
    # With one index, the getter would return the item itself.
    return itemgetter(*indexes) if len(indexes) > 1 else itemgetter(slice(indexes[0], indexes[0] + 1))


def pickers(marks: Sequence[H]) -> dict[H, Picker]:
    """For each distinct mark, what picks the rows that have it."""
    if _is_constant(marks):
        return {marks[0]: lambda column: column}
    indexes: defaultdict[H, list[int]] = defaultdict(list)
    for index, mark in enumerate(marks):
        indexes[mark].append(index)
    return {mark: picker(rows) for mark, rows in indexes.items()}


def _is_constant(column: Sequence[object]) -> bool:
    return column[0] == column[-1] and column.count(column[0]) == len(column)


def _sorted_by(records: Records, marks: Sequence[Hashable]) -> Iterable[Records]:
    return (Records._make(map(pick, records)) for pick in pickers(marks).values())


def _columns(records: Records) -> list[list[Header]]:
    """A column of equal headers holds one of them again and again, which is cheaper to compare, keep and pack."""
    headers: Sequence[Any] = records.headers
    columns = (list(map(itemgetter(position), headers)) for position in range(length_hint(headers[0])))
    return [column[:1] * len(column) if _is_constant(column) else column for column in columns]


def _marks(column: list[Header]) -> list[Hashable] | None:
    """What tells the forms apart at one position, if anything does: the name, and the value of a constant."""
    if _is_constant(column):
        return None
    sent_names = list(map(_name, column))
    distinct = sent_names[:1] if _is_constant(sent_names) else set(sent_names)
    varying = {name: name for name in distinct if name.lower() not in _TELLING}
    return None if len(distinct) == len(varying) == 1 else list(map(varying.get, sent_names, column))


def _parse_alike(records: Records, columns: list[list[Header]]) -> Iterable[Run | Refused]:
    try:
        return (_run(records, columns),)
    except (Refusal, ValueError):
        pass
    results: list[Run | Refused] = []
    good = []
    for index, record in enumerate(zip(records.headers, records.keys, records.sents_ms, strict=True)):
        try:
            parse(*record)
            good.append(index)
        except Refusal as refusal:
            # A copy has no traceback, which would keep all these records in memory.
            results.append(Refused(records.pick([index]), Refusal(*refusal.args)))
    if good:
        records = records.pick(good)
        results.append(_run(records, _columns(records)))
    return results


def _run(records: Records, headers: list[list[Header]]) -> Run:
    """Raises Refusal or ValueError if `parse` would refuse any of the records."""
    form = form_of(records.headers[0] or ())
    layout, ids = form.layout, None
    columns = [(column[0][0], column) for column in headers]
    fields = layout.fields(columns)
    if layout.id_name is not None:
        if None in records.keys:
            raise ValueError
        ids = _read_each(read_id, fields[layout.id_name])
    targets = _read_each(read_target, fields[layout.spelled[names.TARGET]])
    times = map(_value, fields[layout.time_name]) if layout.time_name else repeat(None)
    dues_ms = list(map(form.read_due, times, records.sents_ms, repeat(form.zone)))
    ours, theirs = layout.split(columns)
    own_headers = map(list, _rows(theirs)) if theirs else repeat(None)
    return Run(form.plan, records, targets, dues_ms, ids, _rows(ours), own_headers)


def _read_each(read: Callable[[bytes | None], H], column: list[Header]) -> list[H]:
    return [read(column[0][1])] * len(column) if _is_constant(column) else list(map(read, map(_value, column)))


def _rows(columns: list[tuple[str, list[Header]]]) -> Iterator[tuple[Header, ...]]:
    return zip(*map(_value, columns), strict=True)
