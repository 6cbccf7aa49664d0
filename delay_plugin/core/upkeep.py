"""The work that no record asks for: cascades, giving space back, and the rare commit of an idle partition."""

from itertools import groupby
from typing import Final

from delay_plugin.core.book import Book
from delay_plugin.wheel.page import TIMER_WEIGHT, Spot
from delay_plugin.wheel.rows import IDENTITY, THIN, Changes, after

# Cancels come in waves. Waiting for the rest of one saves rewriting a page twice.
THIN_EVERY_MS: Final = 20_000
SWEEP_EVERY_MS: Final = 50
# Kafka compacts a segment only after an append has closed it, which takes one more than `segment.ms` after the last.
ROLL_AFTER_MS: Final = 125_000
REMIND_EVERY_MS: Final = 86_400_000


class Upkeep:
    def __init__(self) -> None:
        # The first commit comes at once: it puts this worker's transactional id where the next owner can find it.
        self._commit_ms = 0
        self._remind_ms = 0
        self._thin_ms: int | None = None
        self._may_be_thin = True
        self._sweep_ms, self._sweep_from = 0, IDENTITY

    def commit_soon(self) -> None:
        self._commit_ms = 0

    def wake_ms(self, book: Book, input_ms: int, *, may_sweep: bool) -> int:
        if book.ids.next_expiry_ms() <= input_ms:
            return 0
        times = [self._commit_ms, self._remind_ms, book.cascade_alarms.next_ms()]
        if self._thin_ms is not None:
            times.append(self._thin_ms)
        if may_sweep:
            times.append(self._sweep_ms)
        return min(times)

    def sweep(self, book: Book, now_ms: int, input_ms: int) -> None:
        """Only while the book has no changes."""
        if self._sweep_ms <= now_ms:
            self._sweep_ms = now_ms + SWEEP_EVERY_MS
            if start := book.ids.sweep(self._sweep_from, input_ms):
                self._sweep_from = start
            else:
                book.mirror.swept()

    def work(self, book: Book, now_ms: int, input_ms: int, step: int) -> Changes:
        """Do work of about the weight `step`. Returns the index rows to delete."""
        left = step
        for number in book.cascade_alarms.ring(now_ms):
            left = book.touch(book.queues[number]).cascade(now_ms, left)
            if left <= 0:
                break
        self._rewrite_thin_pages(book, now_ms, step)
        return book.ids.expire(input_ms, step // TIMER_WEIGHT) if book.ids.next_expiry_ms() <= input_ms else {}

    def is_reminder_due(self, now_ms: int) -> bool:
        is_due = self._remind_ms <= now_ms
        if is_due:
            self._remind_ms, self._commit_ms = now_ms + REMIND_EVERY_MS, 0
        return is_due

    def wants_commit(self, now_ms: int, *, changed: bool) -> bool:
        if not changed and now_ms < self._commit_ms:
            return False
        self._commit_ms = now_ms + (ROLL_AFTER_MS if changed or not self._commit_ms else REMIND_EVERY_MS)
        return True

    def _rewrite_thin_pages(self, book: Book, now_ms: int, weight: int) -> None:
        if self._thin_ms is not None and self._thin_ms <= now_ms:
            spots, keys = [], book.shelf.rows.keys(THIN, after(THIN), 256)
            for key in keys:
                spot = Spot.from_bytes(key, 1)
                if weight > 0 and spot not in book.shelf.removed:
                    spots.append(spot)
                    weight -= spot.weight
            for number, pages in groupby(spots, lambda spot: spot.queue):
                book.touch(book.queues[number]).rewrite(pages, now_ms)
            if not keys:
                self._thin_ms = None
        if self._thin_ms is None and (self._may_be_thin or book.shelf.has_new_marks):
            self._thin_ms, self._may_be_thin = now_ms + THIN_EVERY_MS, False
