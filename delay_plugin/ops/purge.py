"""A partition's side of `purge`: counting the timers of a selection, and removing them."""

from collections import defaultdict
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Final

from delay_plugin.core.batch import Batch
from delay_plugin.core.book import Book
from delay_plugin.core.checkpoint import OFFSET_BITS
from delay_plugin.core.partition import Edit
from delay_plugin.ops.job import Job, Pause, Steps
from delay_plugin.ops.messages import AskCount, AskPurge
from delay_plugin.ops.pages import gone, positions_left
from delay_plugin.ops.resend import as_it_stands
from delay_plugin.ops.selection import Selection
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.wheel.identity import identities_of
from delay_plugin.wheel.page import Spot
from delay_plugin.wheel.timer import EXTRA, KEY, SEQUENCE, VALUE, Timer

# About 3,000 small timers: deliveries that fall due meanwhile wait some tens of milliseconds.
EDIT_WEIGHT: Final = 1 << 20

_PURGED: Final = Refusal(Code.PURGED, "An operator purged it. `delay-plugin redrive --reason purged` undoes that.")


def count(job: Job, question: AskCount) -> Steps:
    selection = question.selection
    end = yield from _await_input(job, question)
    pages, book = job.open(selection), job.partition.book
    if selection.is_by_target_only and end == _next_sequence(book):
        for number in pages.queues():
            job.count(book.queues[number].target, book.queues[number].state.waiting)
        return
    # A bitmap of sequences, in pieces, so that a timer that is met again in a new page counts once.
    seen: defaultdict[int, int] = defaultdict(int)
    for spot in pages.all():
        if timers := pages.timers(spot):
            book, found = job.partition.book, 0
            for position in _matches(timers, positions_left(spot, gone(book, spot)), selection, end):
                piece, bit = divmod(timers[position][SEQUENCE], 512)
                if not seen[piece] >> bit & 1:
                    seen[piece] |= 1 << bit
                    found += 1
            if found:
                job.count(book.queues[spot.queue].target, found)
        yield None


def purge(job: Job, question: AskPurge) -> Steps:
    end = yield from _await_input(job, question)
    pages = job.open(question.selection)
    spots = pages.all()
    while True:
        doomed, weight = [], 0
        for spot in spots:
            timers = pages.timers(spot)
            # Erasing is also for the bytes of timers that were cancelled, purged or delivered out of a page.
            if timers:
                left = positions_left(spot, 0 if question.erase else gone(job.partition.book, spot))
                if positions := _matches(timers, left, question.selection, end):
                    doomed.append(_Doomed(spot, {position: timers[position] for position in positions}))
                    weight += spot.weight if question.erase else spot.weight * len(positions) // spot.length + 4096
            if weight >= EDIT_WEIGHT:
                break
            yield None
        else:
            if not doomed:
                return
            # Some of these pages may be replaced before the edit is applied.
            spots = pages.written_since()
        while not (yield from _commit(job, doomed, erase=question.erase)):
            pass


@dataclass(frozen=True, slots=True)
class _Doomed:
    spot: Spot
    by_position: dict[int, Timer]

    def remove(self, book: Book, batch: Batch, now_ms: int, *, erase: bool) -> tuple[str, int]:
        """Remove those that still wait. Returns their target and how many they were."""
        if not book.shelf.holds(self.spot):
            return "", 0
        spot, queue = self.spot, book.touch(book.queues[self.spot.queue])
        dead, dead_bytes, keys, timer_ids = 0, 0, [], []
        taken, marked = queue.state.taken.get(spot.number, 0), book.shelf.marks(spot).dead
        for position, timer in self.by_position.items():
            if position < taken or marked >> position & 1:
                continue
            dead, dead_bytes = dead | 1 << position, dead_bytes + len(timer[VALUE] or b"")
            if (extra := timer[EXTRA]) is not None and extra.id is not None:
                keys.append(timer[KEY])
                timer_ids.append(extra.id)
            if not erase:
                batch.refuse(queue.target, as_it_stands(timer), _PURGED)
        book.ids.endings.update(dict.fromkeys(identities_of([queue.target] * len(keys), keys, timer_ids)))
        if dead:
            queue.kill(spot, dead, dead_bytes)
        if erase:
            batch.outcomes[queue.target, Code.PURGED.value] += dead.bit_count()
            if book.shelf.holds(spot):
                queue.rewrite([spot], now_ms)
        return queue.target, dead.bit_count()


def _commit(job: Job, doomed: list[_Doomed], *, erase: bool) -> Generator[Pause, None, bool]:
    removed: list[tuple[str, int]] = []
    outcome: list[bool] = []

    def apply(book: Book, batch: Batch, now_ms: int) -> None:
        removed.extend(page.remove(book, batch, now_ms, erase=erase) for page in doomed)

    def settle(committed: bool) -> None:
        outcome.append(committed)
        for target, timers in removed:
            if committed and timers:
                job.count(target, timers)

    job.partition.edits.append(Edit(apply, settle))
    while not outcome:
        yield Pause.FOR_COMMIT
    return outcome[0]


def _await_input(job: Job, question: AskCount) -> Generator[Pause, None, int]:
    """Wait until all that was sent before the command is admitted. Returns the first sequence that was not."""
    end = question.input_ends.get(job.partition.number, 0)
    while job.partition.book.checkpoint.next_offset < end:
        yield Pause.FOR_INPUT
    return (job.partition.book.checkpoint.epoch << OFFSET_BITS) + end


def _next_sequence(book: Book) -> int:
    return (book.checkpoint.epoch << OFFSET_BITS) + book.checkpoint.next_offset


def _matches(timers: list[Timer], positions: Iterable[int], selection: Selection, end: int) -> list[int]:
    earlier = [position for position in positions if timers[position][SEQUENCE] < end]
    return earlier if selection.is_by_target_only else [p for p in earlier if selection.has_timer(timers[p])]
