"""Reads a partition's pages between transactions, without opening them in their queues."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from heapq import merge
from operator import attrgetter
from typing import Final

import msgspec
import zstandard

from delay_plugin import clock
from delay_plugin.core.batch import Batch
from delay_plugin.core.book import Book
from delay_plugin.core.firing import LATEST_RETRY_MS
from delay_plugin.core.partition import Partition
from delay_plugin.ops.selection import Selection
from delay_plugin.wheel.digest import rules_out
from delay_plugin.wheel.levels import LOOSE, SLOT_BITS
from delay_plugin.wheel.page import Marks, Spot, page_decoder
from delay_plugin.wheel.rows import DIGEST, MARKS, PAGE
from delay_plugin.wheel.timer import NEVER, Timer, filed_ms

_cut_decoder: Final = msgspec.msgpack.Decoder(tuple[str, list[msgspec.Raw]])


def end_ms(spot: Spot) -> int:
    """All of a page's timers are filed under an earlier time than this."""
    if spot.level == LOOSE:
        return NEVER
    bits = SLOT_BITS[spot.level]
    return (spot.first_ms >> bits) + 1 << bits


def gone(book: Book, spot: Spot) -> int:
    """A bit for each timer of a page that was taken or killed."""
    taken = book.queues[spot.queue].state.taken.get(spot.number, 0)
    return Marks.from_bytes(book.mirror.rows.get(MARKS + spot.to_bytes()) or b"").gone(taken)


def positions_left(spot: Spot, gone_bits: int) -> Iterable[int]:
    if not gone_bits & gone_bits + 1:
        return range(gone_bits.bit_length(), spot.length)
    return [position for position, bit in enumerate(reversed(f"{gone_bits:0{spot.length}b}")) if bit == "0"]


def position_of(packed: list[msgspec.Raw], at_ms: int) -> int:
    """Of the first timer that is filed at or after this time."""
    return bisect_left(packed, at_ms, key=filed_ms)


class Pages:
    """The pages that may hold timers of a selection, for work that takes many slices.

    Between slices a page may be replaced by new ones. Whoever goes through `stored` and then `written_since` meets
    every timer that waited all along, some more than once.
    """

    def __init__(self, partition: Partition, selection: Selection) -> None:
        self._partition, self._selection = partition, selection
        self._needles = selection.needles()
        self._decompress = zstandard.ZstdDecompressor().decompress
        self._first_new = partition.book.shelf.next_number
        self.new: deque[Spot] = deque()

    def note(self, batch: Batch) -> None:
        self.new += (Spot.from_bytes(key, 1) for key, value in batch.changelog.items() if value and key[:1] == PAGE)

    def stored(self, number: int) -> Iterator[Spot]:
        """One queue's pages from before this object was made, in the order of their first timers."""
        return merge(*(self._level(number, level) for level in range(LOOSE + 1)), key=attrgetter("first"))

    def queues(self) -> list[int]:
        return [n for n, queue in self._partition.book.queues.items() if self._selection.has_target(queue.target)]

    def written_since(self) -> Iterator[Spot]:
        while self.new:
            spot = self.new.popleft()
            if (queue := self._partition.book.queues.get(spot.queue)) and self._selection.has_target(queue.target):
                yield spot

    def all(self) -> Iterator[Spot]:
        for number in self.queues():
            yield from self.stored(number)
        yield from self.written_since()

    def timers(self, spot: Spot) -> list[Timer]:
        """All of a page's timers, waiting or not. None of them if the page is no more, or cannot have a match."""
        packed = self._packed(spot)
        return page_decoder.decode(packed).timers if packed else []

    def packed_timers(self, spot: Spot) -> list[msgspec.Raw]:
        """The same for `unpack_timer`, which is cheaper if only a few are needed."""
        packed = self._packed(spot)
        return _cut_decoder.decode(packed)[1] if packed else []

    def _level(self, number: int, level: int) -> Iterator[Spot]:
        spots = self._partition.book.shelf.level_from(number, level)
        return (spot for spot in spots if spot.number < self._first_new)

    def _packed(self, spot: Spot) -> bytes | None:
        # A timer that is being retried is filed later than it was due, but never far ahead.
        if spot.first_ms >= max(self._selection.due_before_ms, clock.now_ms() + 2 * LATEST_RETRY_MS):
            return None
        if end_ms(spot) <= self._selection.due_from_ms or (self._selection.id is not None and not spot.has_ids):
            return None
        rows, key = self._partition.book.mirror.rows, self._selection.key
        if key and rules_out(rows.get(DIGEST + spot.to_bytes()), key):
            return None
        if (stored := rows.get(PAGE + spot.to_bytes())) is None:
            return None
        packed = self._decompress(stored)
        return packed if all(needle in packed for needle in self._needles) else None
