"""Uses the calm before a spike to rewrite its tangled pages, so that it drains faster. Nothing depends on that."""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Final

from delay_plugin.core.batch import Batch
from delay_plugin.core.book import Book
from delay_plugin.core.partition import Edit, Partition
from delay_plugin.core.scheduler import Scheduler
from delay_plugin.wheel import tangles
from delay_plugin.wheel.page import TIMER_WEIGHT, Spot
from delay_plugin.wheel.timer import NEVER

# Pages are looked at when they begin between these times from now. Earlier, more may yet join them or be cancelled.
NEAREST_MS: Final = 500
FURTHEST_MS: Final = 180_000
# Half of what a worker can deliver. For timers that fall due more slowly, writing them again would gain nothing.
CROWDED_PER_MS: Final = 100
# A transaction that takes in or delivers this much is part of a backlog, which comes first.
BUSY_WEIGHT: Final = 4 << 20
AFTER_BUSY_MS: Final = 500
# After a step, other timers have the worker to themselves for this many times as long.
REST_SHARE: Final = 2
# A pass with many looks, as over a thousand targets, earns a longer rest.
AFTER_PASS_MS: Final = 3000
AFTER_LOOK_MS: Final = 5
# A step that takes longer, as on a slow link or under a quota, delays other timers by more than it can gain.
SLOW_MS: Final = 1000
AFTER_SLOW_MS: Final = 60_000


class Untangling:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._pass: Iterator[Partition] | None = None
        # The partition that was last looked at, and when.
        self._last: tuple[Partition, int] | None = None
        self._looks = 0
        # A range, so that setting the clock back ends the rest.
        self._resting_ms = range(0)

    def step(self, now_ms: int) -> int:
        """Look at one stretch of pages, between transactions. Returns when to be called again at the latest."""
        if self._last:
            partition, took_ms = self._last[0], now_ms - self._last[1]
            if took_ms > SLOW_MS:
                self._end_pass(now_ms, AFTER_SLOW_MS)
            elif partition.edits:
                return NEVER
            else:
                self._last, self._resting_ms = None, range(now_ms, now_ms + REST_SHARE * took_ms)
        if now_ms in self._resting_ms:
            return self._resting_ms.stop
        self._pass = self._pass or self._look_through(now_ms)
        if looked_at := next(self._pass, None):
            self._last, self._looks = (looked_at, now_ms), self._looks + 1
        else:
            self._end_pass(now_ms, min(AFTER_SLOW_MS, AFTER_PASS_MS + self._looks * AFTER_LOOK_MS))
        return now_ms

    def committed(self, batches: list[Batch], now_ms: int) -> None:
        delivered = sum(len(delivery.timers) for batch in batches for delivery in batch.deliveries)
        if sum(batch.admitted_weight for batch in batches) + delivered * TIMER_WEIGHT >= BUSY_WEIGHT:
            self._end_pass(now_ms, AFTER_BUSY_MS)

    def _end_pass(self, now_ms: int, rest_ms: int) -> None:
        if now_ms + rest_ms not in self._resting_ms:
            self._resting_ms = range(now_ms, now_ms + rest_ms)
        self._pass, self._last, self._looks = None, None, 0

    def _look_through(self, now_ms: int) -> Iterator[Partition]:
        """Yields after each stretch of pages, with an edit waiting in the partition if that was a tangle."""
        partitions = list(self._scheduler.partitions.values())
        for partition in partitions:
            for spots in _stretches_ahead(partition.book, now_ms):
                if self._scheduler.partitions.get(partition.number) is not partition:
                    return
                # A spike is spread over all partitions.
                if tangles.is_tangle(partition.book.shelf, spots, CROWDED_PER_MS / len(partitions)):
                    partition.edits.append(Edit(partial(_untangle, spots), lambda _committed: None))
                yield partition


def _stretches_ahead(book: Book, now_ms: int) -> Iterator[list[Spot]]:
    # The pages that a pass writes lie ahead of it, and are not to be met again.
    shelf, first_new = book.shelf, book.shelf.next_number
    soon = [*book.due, *book.due_alarms.before(now_ms + FURTHEST_MS)]
    for number in [number for number in soon if tangles.may_hold_tangle(book.queues[number])]:
        ahead = shelf.level_from(number, 0, now_ms + NEAREST_MS)
        near = takewhile(lambda spot: spot.first_ms < now_ms + FURTHEST_MS, ahead)
        yield from tangles.stretches(spot for spot in near if spot.number < first_new)


def _untangle(spots: list[Spot], book: Book, _batch: Batch, now_ms: int) -> None:
    if spots := list(filter(book.shelf.holds, spots)):
        book.touch(book.queues[spots[0].queue]).rewrite(spots, now_ms)
