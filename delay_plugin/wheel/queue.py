"""The timers that wait in one partition for one target: a wheel of its own, so that no target waits behind another.

Pages overlap in time, since each batch of input makes its own. To take what is due, the queue opens pages in the order
of their first timers and merges them, never going past the first timer of a page that is still closed:

    open    A: 1 4 9        With A and B open, 1 2 4 can go. 6 cannot, until C is open.
    open    B: 2 6
    closed  C: 5 7

Taking rewrites nothing. The queue counts how many timers each page has given, and drops a page when it has no more.
As that is per page, a timer that is older than all those delivered, say after the clock was set back, simply goes next.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Final

import msgspec

from delay_plugin.errors import invariant
from delay_plugin.wheel import levels
from delay_plugin.wheel.bundle import Bundle
from delay_plugin.wheel.level import Level
from delay_plugin.wheel.page import TIMER_WEIGHT, Spot, by_size
from delay_plugin.wheel.shelf import NewPage, Shelf
from delay_plugin.wheel.timer import DUE_MS, EXTRA, NEVER, Timer, filed_ms, place_of

# Every take looks at every open page, so with more than this it is cheaper to merge them into a few.
MOST_OPEN: Final = 512
# However short memory is, this many pages may be open: merging fewer would gain too little for what it writes.
FEWEST_MERGED: Final = 8
FEWEST_TO_CUT: Final = 256
FORESEEN: Final = 32

_due = itemgetter(DUE_MS)


class QueueState(msgspec.Struct, array_like=True):
    """A queue's changelog record."""

    target: str
    waiting: int = 0
    # By page number: how many timers were taken from the front of each page that is partly delivered.
    taken: dict[int, int] = {}


@dataclass(slots=True)
class OpenPage:
    timers: list[Timer]
    position: int
    dead: int


def _alive(timers: list[Timer], start: int, end: int, dead: int) -> list[Timer]:
    if not dead:
        return timers[start:end]
    bits = f"{dead >> start:0{end - start}b}"[::-1]
    return [timer for timer, bit in zip(timers[start:end], bits, strict=False) if bit == "0"]


def _has_id(timer: Timer) -> bool:
    extra = timer[EXTRA]
    return extra is not None and extra.id is not None


class Queue:
    def __init__(self, shelf: Shelf, number: int, state: QueueState) -> None:
        self.number, self.state, self.target = number, state, state.target
        # Set while the next timer has an id and is due after this limit.
        self.stopped_at_ms: int | None = None
        # A page that was closed for lack of memory is named after a timer that has gone. No timer is due before this.
        self._floor_ms = 0
        # For the caller's use: the time that overdue repeats are being moved on to, and when it last worked on that.
        self.catching_up = 0, 0
        self._shelf = shelf
        self._open: dict[Spot, OpenPage] = {}
        self._levels: dict[int, Level] = {}
        start, stop = Spot.prefix(number), Spot.prefix(number + 1)
        while state.waiting and (found := shelf.stored_spots(start, stop, 1)):
            self._levels[found[0].level] = Level(shelf, self._open, found[0], on_disk=True)
            start = Spot.prefix(number, found[0].level + 1)

    def next_due_ms(self) -> int:
        """No timer is due before this. The one that would be due then may have been cancelled."""
        opened = [page.timers[page.position][DUE_MS] for page in self._open.values()]
        return max(self._floor_ms, min(opened + [head.first_ms for head in self._heads()], default=NEVER))

    def last_due_ms(self, until_ms: int) -> int:
        """The latest due time up to this one that is known without reading a page, or 0."""
        known = [first_ms for level in self._levels.values() for first_ms in level.firsts_ms() if first_ms <= until_ms]
        for page in self._open.values():
            if (end := bisect_left(page.timers, (until_ms + 1,), page.position)) > page.position:
                known.append(page.timers[end - 1][DUE_MS])
        return max(known, default=0)

    def next_cascade_ms(self) -> int:
        return min((levels.cascade_ms(h.level, h.first_ms) for h in self._heads() if h.level), default=NEVER)

    def file(self, timers: Bundle, now_ms: int) -> None:
        """Add one timer or more, in any order."""
        self.state.waiting += len(timers.packed)
        self.stopped_at_ms = None
        timers = timers.in_order()
        first_ms = filed_ms(timers.packed[0])
        self._floor_ms = min(self._floor_ms, first_ms)
        if len(timers.packed) < FEWEST_TO_CUT and first_ms > now_ms + 2 * levels.LOOSE_LEAD_MS:
            self._add_pages(timers, loose=True)
        else:
            self._add_by_slot(timers, now_ms)

    def take(self, until_ms: int, ids_until_ms: int, most: int, weight: int, room: int, now_ms: int) -> list[Timer]:
        """Remove and return, in order, up to `most` timers due by `until_ms`, and about `weight` at the most.

        Stops short of a timer with an id that is due after `ids_until_ms`. The partition's open pages may weigh `room`.
        """
        most, end, granted = min(most, weight // TIMER_WEIGHT + 1), (until_ms + 1, 0), weight
        taken: list[Timer] = []
        self.stopped_at_ms = None
        while True:
            head = self._head()
            bound = min(end, head.first) if head else end
            taken += self._merge(bound, ids_until_ms, most - len(taken))
            finished = bound == end or len(taken) == most or self.stopped_at_ms is not None
            if finished or (taken and weight <= 0) or self._is_crowded(room):
                break
            wanted, allowed = most - len(taken), max(weight, 1)
            while head and head.first < end and wanted > 0 < allowed and not self._is_crowded(room):
                self._open_page(head)
                wanted, allowed, weight = wanted - head.length, allowed - head.weight, weight - head.weight
                head = self._head()
        self.state.waiting -= len(taken)
        self._make_room(room, now_ms)
        if weight <= 0:
            self._foresee(end, granted)
        return taken

    def gone(self, spot: Spot) -> int:
        return self._shelf.marks(spot).gone(self.state.taken.get(spot.number, 0))

    def kill(self, spot: Spot, dead: int, dead_bytes: int) -> None:
        """Remove the waiting timers at the positions whose bits are set in `dead`."""
        marks = self._shelf.marks_to_change(spot)
        marks.dead |= dead
        marks.dead_bytes += dead_bytes
        self.state.waiting -= dead.bit_count()
        self.stopped_at_ms = None
        if page := self._open.get(spot):
            page.dead = marks.dead
        self._drop_if_spent(spot, self.state.taken.get(spot.number, 0), marks.dead)

    def cascade(self, now_ms: int, weight: int) -> int:
        """Cut finer up to `weight` of the pages whose slot is about to begin. Returns the weight left."""
        for number in sorted(self._levels.keys() - {0}):
            drained: list[Bundle] = []
            while weight > 0 and (head := self._levels[number].head()):
                # Loose pages go along with the first one, early, because together they make full pages.
                if levels.cascade_ms(number, head.first_ms) > now_ms and not (drained and number == levels.LOOSE):
                    break
                drained.append(self._drain(head))
                weight -= head.weight
            if drained:
                self._add_by_slot(Bundle.joined(drained).in_order(), now_ms)
        return weight

    def rewrite(self, spots: Iterable[Spot], now_ms: int) -> None:
        """Replace pages by ones that do not overlap and hold only the timers that still wait."""
        self._add_by_slot(Bundle.joined(list(map(self._drain, spots))).in_order(), now_ms)

    def trim(self) -> None:
        """Call once the batch is on disk."""
        for level in self._levels.values():
            level.trim()

    def _heads(self) -> Iterator[Spot]:
        return filter(None, map(Level.head, self._levels.values()))

    def _head(self) -> Spot | None:
        return min(self._heads(), key=itemgetter(2, 3), default=None)

    def _merge(self, bound: tuple[int, int], ids_until_ms: int, most: int) -> list[Timer]:
        """Take from the open pages the first `most` timers before `bound`."""
        merged: list[Timer] = []
        ends, do_overlap = [], False
        for spot, page in sorted(self._open.items(), key=lambda item: item[0].first_sequence):
            end = bisect_left(page.timers, bound, page.position)
            if end > page.position:
                ends.append((spot, page, end))
                do_overlap = do_overlap or (bool(merged) and merged[-1] > page.timers[page.position])
                merged += _alive(page.timers, page.position, end, page.dead)
        if do_overlap:
            # Pages of different batches are now in the order sent, so the cheap sort leaves the full one little to do.
            if len(ends) >= FEWEST_MERGED:
                merged.sort(key=_due)
            merged.sort()
        length = min(most, len(merged))
        if any(spot.has_ids for spot, _, _ in ends):
            unconfirmed = range(bisect_right(merged, ids_until_ms, key=_due), length)
            if (stop := next((index for index in unconfirmed if _has_id(merged[index])), None)) is not None:
                length, self.stopped_at_ms = stop, ids_until_ms
        left_first = merged[length][:2] if length < len(merged) else None
        for spot, page, end in ends:
            if left_first:
                end = bisect_left(page.timers, left_first, page.position)
            if end > page.position:
                page.position = self.state.taken[spot.number] = end
                self._drop_if_spent(spot, end, page.dead)
        del merged[length:]
        return merged

    def _foresee(self, end: tuple[int, int], weight: int) -> None:
        if (head := self._head()) and head.first < end:
            for spot in self._shelf.stored_spots(head.to_bytes(), Spot.prefix(self.number, head.level + 1), FORESEEN):
                if spot.first < end and weight > 0 and spot not in self._open and spot not in self._shelf.removed:
                    self._shelf.foreseen.append(spot)
                    weight -= spot.weight

    def _is_crowded(self, room: int) -> bool:
        return len(self._open) >= (FEWEST_MERGED if self._shelf.open_weight > room else MOST_OPEN)

    def _make_room(self, room: int, now_ms: int) -> None:
        if self._is_crowded(room):
            self.rewrite(list(self._open), now_ms)
        # These fell due before their cascade, as after downtime. Left open, they could hold memory for years.
        elif coarse := [spot for spot in self._open if spot.level > 1]:
            self.rewrite(coarse, now_ms)
        if self._shelf.open_weight > room and self._open:
            self._floor_ms = self.next_due_ms()
            for spot in list(self._open):
                self._close(spot)
                self._levels[spot.level].add(spot)

    def _open_page(self, spot: Spot) -> None:
        position, dead = self.state.taken.get(spot.number, 0), self._shelf.marks(spot).dead
        invariant(0 <= position < spot.length >= dead.bit_length(), "a page is shorter than was noted", spot=spot)
        self._levels[spot.level].discard(spot)
        self._open[spot] = OpenPage(self._shelf.timers(spot), position, dead)
        self._shelf.open_weight += spot.weight

    def _close(self, spot: Spot) -> None:
        del self._open[spot]
        self._shelf.open_weight -= spot.weight

    def _drain(self, spot: Spot) -> Bundle:
        """Drop a page and return the timers that were waiting in it."""
        if spot not in self._open:
            self._open_page(spot)
        page = self._open[spot]
        self._drop(spot)
        return Bundle.of(self.target, _alive(page.timers, page.position, spot.length, page.dead))

    def _drop_if_spent(self, spot: Spot, taken: int, dead: int) -> None:
        if taken + (dead >> taken).bit_count() == spot.length:
            self._drop(spot)

    def _drop(self, spot: Spot) -> None:
        if spot in self._open:
            self._close(spot)
        else:
            self._levels[spot.level].discard(spot)
        self.state.taken.pop(spot.number, None)
        self._shelf.remove(spot)

    def _add_by_slot(self, timers: Bundle, now_ms: int) -> None:
        for slot in levels.by_slot(timers.packed, now_ms):
            self._add_pages(timers.part(*slot), loose=False)

    def _add_pages(self, timers: Bundle, *, loose: bool) -> None:
        shelf = self._shelf
        for start, end, packed in by_size(self.target, timers.packed, shelf.page_bytes):
            run = timers.part(start, end)
            first = place_of(run.packed[0])
            level = levels.level_of(first[0], filed_ms(run.packed[-1]))
            if loose and level:
                level = levels.LOOSE
            spot = Spot(self.number, level, *first, shelf.take_number(), end - start, len(packed), any(run.identities))
            shelf.added[spot] = NewPage(run, packed)
            if level not in self._levels:
                self._levels[level] = Level(shelf, self._open, spot, on_disk=False)
            self._levels[level].add(spot)
