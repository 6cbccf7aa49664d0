"""Parsed records as packed timers, sorted by target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from operator import attrgetter
from typing import Self

from msgspec import Raw

from delay_plugin.columns import Picker, is_constant, pickers
from delay_plugin.core.outgoing import surely_fits
from delay_plugin.core.target import Target
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.request import Action
from delay_plugin.protocol.runs import Run
from delay_plugin.wheel.bundle import Bundle, labels_from, no_labels
from delay_plugin.wheel.digest import key_sums_of
from delay_plugin.wheel.page import TIMER_WEIGHT
from delay_plugin.wheel.timer import NEVER, Extra, pack, pack_each

_partition, _expire_after, _repeat = attrgetter("partition"), attrgetter("expire_after_ms"), attrgetter("repeat")


@dataclass(slots=True)
class Part:
    """Records for one target with one action. Either all have an id, or none has."""

    action: Action
    has_ids: bool
    sequences: Sequence[int]
    timers: Bundle

    def pick(self, pick: Picker) -> Self:
        return replace(self, sequences=pick(self.sequences), timers=self.timers.pick(pick))


@dataclass(slots=True)
class Group:
    """A chunk's records for one target."""

    parts: list[Part] = field(default_factory=list)
    highest_partition: int = -1
    # What the largest packs to.
    most_bytes: int = 0
    earliest_ms: int = NEVER

    def may_misfit(self, target: Target) -> bool:
        """Whether the target's settings could refuse one of these."""
        if not surely_fits(self.most_bytes, target.max_bytes or NEVER):
            return True
        # The checksum of a missing key is zero, as next to no other is.
        return target.compacted and not all(all(part.timers.key_sums) for part in self.parts)


def add_parts(groups: dict[str, Group], run: Run, sequences: Sequence[int], shifts_ms: Sequence[int] | None) -> int:
    """Add a run's records to their targets' groups. `shifts_ms` is the jitter in its due times. Returns its weight."""
    plan, dues_ms, (_, sents_ms, keys, values, _) = run.plans[0], run.dues_ms, run.records
    rest = _rows(run.own_headers), _extras(run, shifts_ms), _rows(run.delay_headers)
    packed = pack_each(zip(dues_ms, sequences, sents_ms, keys, values, *rest, strict=False))
    sizes, key_sums = list(map(len, packed)), key_sums_of(keys)
    for target, pick in pickers(run.targets).items():
        own = pick(packed)
        labels = labels_from(target, *map(pick, (keys, run.ids, values, sents_ms))) if run.ids else no_labels(len(own))
        group = groups.get(target) or groups.setdefault(target, Group())
        group.parts.append(Part(plan.action, bool(run.ids), pick(sequences), Bundle(own, pick(key_sums), *labels)))
        group.most_bytes = max(group.most_bytes, max(pick(sizes)))
        if plan.partition is not None:
            group.highest_partition = max(group.highest_partition, *map(_partition, pick(run.plans)))
        # A cancel is no timer, and no reason to hurry.
        if plan.action is not Action.CANCEL:
            group.earliest_ms = min(group.earliest_ms, min(pick(dues_ms)))
    return sum(sizes) + len(sizes) * TIMER_WEIGHT


def _extras(run: Run, shifts_ms: Sequence[int] | None) -> Iterator[object]:
    plans, ids, plan = run.plans, run.ids, run.plans[0]
    has_options = plan.partition is not None or plan.expire_after_ms is not None or plan.repeat is not None
    if plan.action is Action.CANCEL or not (ids or has_options):
        return repeat(None)
    partitions = repeat(-1) if plan.partition is None else map(_partition, plans)
    options = (partitions, map(_expire_after, plans), map(_repeat, plans)) if has_options else ()
    shifts = [shifts_ms] if ids and has_options and shifts_ms else []
    extras = map(Extra, ids or repeat(None), *options, *shifts)
    return _for_all(next(extras)) if not shifts and is_constant(plans) and is_constant(ids or [None]) else extras


def _rows(columns: list[list[Header]]) -> Iterator[object]:
    """Each record's headers, or None if it has none."""
    if all(map(is_constant, columns)):
        return _for_all([column[0] for column in columns]) if columns else repeat(None)
    return zip(*(_for_all(column[0]) if is_constant(column) else column for column in columns), strict=False)


def _for_all(value: object) -> Iterator[Raw]:
    """What all records share is packed once."""
    return repeat(Raw(pack(value)))
