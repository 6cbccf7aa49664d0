"""Timers on their way into pages: each one packed, beside what the indexes will need of it.

Input waits for its transaction long enough to leave the processor's cache, and every object that is touched after that
is a miss. So a record becomes one object while it is fresh. Packed timers sort as the timers do, since msgpack writes
a larger number with larger bytes.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from itertools import islice
from operator import iadd, itemgetter, length_hint, lt
from typing import Any, NamedTuple, Self

from delay_plugin.columns import Picker, picker
from delay_plugin.wheel.digest import key_sums_of
from delay_plugin.wheel.identity import identities_of
from delay_plugin.wheel.timer import EXTRA, KEY, SENT_MS, VALUE, Timer, pack_each

# One timer of a bundle.
Entry = tuple[bytes, int, Any, int, int]
Labels = tuple[Sequence[Any], Sequence[int], Sequence[int]]

_sent, _key, _value, _extra = map(itemgetter, (SENT_MS, KEY, VALUE, EXTRA))


class Bundle(NamedTuple):
    """Columns of one length."""

    packed: Sequence[bytes] = ()
    key_sums: Sequence[int] = ()
    # The labels, for the id index. A timer without an id has a false identity, and its other labels mean nothing.
    identities: Sequence[Any] = ()
    value_sizes: Sequence[int] = ()
    sents_ms: Sequence[int] = ()

    @classmethod
    def of(cls, target: str, timers: list[Timer]) -> Self:
        return cls(pack_each(timers), key_sums_of(list(map(_key, timers))), *labels_of(target, timers))

    @classmethod
    def of_entries(cls, entries: Iterable[Entry]) -> Self:
        return cls(*zip(*entries, strict=True))

    @classmethod
    def joined(cls, bundles: Sequence[Self]) -> Self:
        if len(bundles) == 1:
            return bundles[0]
        return cls(*(reduce(iadd, columns, []) for columns in zip(*bundles, strict=True)))

    @property
    def labels(self) -> Labels:
        return self.identities, self.value_sizes, self.sents_ms

    def entries(self) -> Iterable[Entry]:
        return zip(*self, strict=True)

    def pick(self, pick: Picker) -> Bundle:
        return Bundle._make(map(pick, self))

    def part(self, start: int, end: int) -> Bundle:
        return self if end - start == len(self.packed) else self.pick(itemgetter(slice(start, end)))

    def in_order(self) -> Bundle:
        if all(map(lt, self.packed, islice(self.packed, 1, None), strict=False)):
            return self
        order = sorted(range(len(self.packed)), key=self.packed.__getitem__)
        return self.pick(picker(order))


@lru_cache(16)
def no_labels(length: int) -> Labels:
    return ((0,) * length,) * 3


def labels_of(target: str, timers: list[Timer]) -> Labels:
    ids = [extra and extra.id for extra in map(_extra, timers)]
    if not any(ids):
        return no_labels(len(ids))
    return labels_from([target] * len(ids), list(map(_key, timers)), ids, map(_value, timers), list(map(_sent, timers)))


def labels_from(
    targets: Sequence[str], keys: Sequence[Any], ids: Sequence[Any], values: Iterable[Any], sents_ms: Sequence[int]
) -> Labels:
    return identities_of(targets, keys, ids), list(map(length_hint, values)), sents_ms
