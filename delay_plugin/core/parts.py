"""Parsed records as packed timers. They are sorted by target once for a batch, since each piece costs microseconds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from operator import attrgetter
from typing import NamedTuple

from msgspec import Raw

from delay_plugin.columns import Picker, is_constant, pickers
from delay_plugin.core.outgoing import surely_fits
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.request import Action
from delay_plugin.protocol.runs import Run
from delay_plugin.wheel.bundle import Bundle, labels_from, no_labels
from delay_plugin.wheel.digest import key_sums_of
from delay_plugin.wheel.page import TIMER_WEIGHT
from delay_plugin.wheel.timer import NEVER, filed_ms, pack, pack_each

_partition, _expire_after, _repeat = attrgetter("partition"), attrgetter("expire_after_ms"), attrgetter("repeat")


class Part(NamedTuple):
    """Records with one action. Either all have an id, or none has."""

    action: Action
    targets: Sequence[str]
    sequences: Sequence[int]
    timers: Bundle

    @property
    def has_ids(self) -> bool:
        return bool(self.timers.identities[0])

    def pick(self, pick: Picker) -> Part:
        return Part(self.action, pick(self.targets), pick(self.sequences), self.timers.pick(pick))


class Group:
    """A part as it was read, and what is to be known of it before it is admitted."""

    def __init__(self, part: Part, partitions: Sequence[int]) -> None:
        """`partitions` is a column of the records' `delay-partition`, or empty."""
        self.part, self._partitions = part, partitions
        self.targets = dict.fromkeys(part.targets[:1] if is_constant(part.targets) else part.targets)
        self.highest_partition = max(partitions, default=-1)
        sizes = list(map(len, part.timers.packed))
        self.weight, self._most_bytes = sum(sizes) + len(sizes) * TIMER_WEIGHT, max(sizes)
        # A cancel is no timer, and no reason to hurry.
        self.earliest_ms = NEVER if part.action is Action.CANCEL else filed_ms(min(part.timers.packed))
        self._pieces: dict[str, Group] = {}

    def only(self, target: str) -> Group:
        """The records for one of the targets. For when what holds of the whole group is not enough."""
        if len(self.targets) > 1 and not self._pieces:
            for name, pick in pickers(self.part.targets).items():
                self._pieces[name] = Group(self.part.pick(pick), self._partitions and pick(self._partitions))
        return self._pieces.get(target, self)

    def surely_fits(self, max_bytes: int, needs_key: bool, partitions: int = NEVER) -> bool:
        """Whether a topic with these settings would take every record."""
        # The checksum of a missing key is zero, as next to no other is.
        has_keys = not needs_key or all(self.part.timers.key_sums)
        return has_keys and self.highest_partition < partitions and surely_fits(self._most_bytes, max_bytes)


def group_of(run: Run, sequences: Sequence[int], shifts_ms: Sequence[int] | None) -> Group:
    """`shifts_ms` is the jitter in the run's due times."""
    plan, (_, sents_ms, keys, values, _) = run.plans[0], run.records
    rest = _rows(run.own_headers), _extras(run, shifts_ms), _rows(run.delay_headers)
    packed = pack_each(zip(run.dues_ms, sequences, sents_ms, keys, values, *rest, strict=False))
    labels = labels_from(run.targets, keys, run.ids, values, sents_ms) if run.ids else no_labels(len(packed))
    part = Part(plan.action, run.targets, sequences, Bundle(packed, key_sums_of(keys), *labels))
    return Group(part, () if plan.partition is None else list(map(_partition, run.plans)))


def by_target(parts: Iterable[Part]) -> dict[str, list[Part]]:
    found: defaultdict[str, list[Part]] = defaultdict(list)
    mixed: defaultdict[tuple[Action, bool], list[Part]] = defaultdict(list)
    for part in parts:
        (found[part.targets[0]] if is_constant(part.targets) else mixed[part.action, part.has_ids]).append(part)
    for (action, _), alike in mixed.items():
        _, targets, sequences, timers = zip(*alike, strict=True)
        joined = Part(action, list(chain(*targets)), list(chain(*sequences)), Bundle.joined(timers))
        for target, pick in pickers(joined.targets).items():
            found[target].append(joined.pick(pick))
    return found


def _extras(run: Run, shifts_ms: Sequence[int] | None) -> Iterator[object]:
    plans, ids, plan = run.plans, run.ids, run.plans[0]
    has_options = plan.partition is not None or plan.expire_after_ms is not None or plan.repeat is not None
    if plan.action is Action.CANCEL or not (ids or has_options):
        return repeat(None)
    partitions = repeat(-1) if plan.partition is None else map(_partition, plans)
    options = (partitions, map(_expire_after, plans), map(_repeat, plans)) if has_options else ()
    shifts = [shifts_ms] if ids and has_options and shifts_ms else []
    # The first fields of each `Extra`. Tuples unpack to the same, and are made and packed sooner.
    extras = zip(ids or repeat(None), *options, *shifts, strict=False)
    return _for_all(next(extras)) if not shifts and is_constant(plans) and is_constant(ids or [None]) else extras


def _rows(columns: list[list[Header]]) -> Iterator[object]:
    """Each record's headers, or None if it has none."""
    if all(map(is_constant, columns)):
        return _for_all([column[0] for column in columns]) if columns else repeat(None)
    return zip(*(_for_all(column[0]) if is_constant(column) else column for column in columns), strict=False)


def _for_all(value: object) -> Iterator[Raw]:
    """What all records share is packed once."""
    return repeat(Raw(pack(value)))
