"""One input partition, while this worker owns it: when it next needs a transaction, and what goes in that."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Final

from delay_plugin.core.admission import Admission
from delay_plugin.core.batch import Batch
from delay_plugin.core.book import Book
from delay_plugin.core.control import Forwards, Hold
from delay_plugin.core.firing import Firing
from delay_plugin.core.gates import FACTS_POLL_MS, MOST_TARGETS, Closed, Gates, Wait
from delay_plugin.core.inbox import Chunk, Inbox
from delay_plugin.core.layout import Layout
from delay_plugin.core.mirror import Mirror, Staged
from delay_plugin.core.parts import Group
from delay_plugin.core.target import Health, Target
from delay_plugin.core.upkeep import Upkeep
from delay_plugin.settings import Settings
from delay_plugin.wheel.page import weight_of
from delay_plugin.wheel.queue import Queue
from delay_plugin.wheel.timer import NEVER

# The contract's margin: a cancel that was committed this long before the due time wins.
CANCEL_MARGIN_MS: Final = 1000
# A turn costs a queue as much as some twenty timers do. With many due, fewer get a turn rather than each a smaller one.
SMALLEST_SHARE: Final = 48 * 1024
# So many queues that have just fallen due may pass those with a backlog.
MOST_PASSING: Final = 8
# A queue that was not served for this long has had downtime, however that came about.
PASS_GAP_MS: Final = 1000


@dataclass(frozen=True, slots=True)
class Turn:
    """What the scheduler grants a partition for one batch."""

    now_ms: int
    # Timers that are due by this time may go.
    until_ms: int
    # The weight that each due queue may deliver, and that the partition's open pages may have.
    share: int
    room: int
    # Input that could still wait is admitted once it has waited this long.
    linger_ms: int
    # How many of the inbox's chunks may be admitted.
    chunks: int
    # The weight of input to admit, and of pages to rewrite. Either may be exceeded by one chunk or page.
    intake: int
    upkeep: int
    # What to do while ids are looked up.
    meanwhile: Callable[[], bool]


@dataclass(frozen=True, slots=True)
class Edit:
    """A change from outside, such as a purge. `settle` is told whether its transaction committed. It is not redone."""

    apply: Callable[[Book, Batch, int], None]
    settle: Callable[[bool], None]


def _is_stale(target: Target, group: Group, read_ms: int) -> bool:
    """Whether a record would be refused on facts that are older than it is."""
    if target.checked_ms < read_ms and (
        target.health is Health.REJECTED or group.highest_partition >= (target.partitions or NEVER)
    ):
        return True
    are_settings_old = target.settings_ms is not None and target.settings_ms < read_ms
    return are_settings_old and not group.surely_fits(target.max_bytes or NEVER, target.compacted)


class Partition:
    def __init__(self, number: int, mirror: Mirror, settings: Settings, layout: Layout, gates: Gates) -> None:
        self.number, self.layout = number, layout
        self._settings, self._gates = settings, gates
        self.book = Book(mirror, layout, settings.dedup_window_ms)
        self.inbox = Inbox(self.book.checkpoint, number, settings.max_delay_ms, gates.facts)
        self.edits: deque[Edit] = deque()
        self.holds = dict(self.book.checkpoint.holds)
        # The next control offset to read, and the one to reach before delivering, so that no pause is missed.
        self.control_offset = self.book.checkpoint.control_offset
        self.control_goal = 0
        self.forwards = Forwards()
        self._upkeep = Upkeep()
        # What the batch in flight used: chunks, forwards, edits, and the rows that it will write.
        self._in_flight: tuple[int, int, list[Edit], Staged] | None = None

    def hold(self, hold: Hold, offset: int) -> None:
        as_of = offset if hold.as_of_offset is None else hold.as_of_offset
        if hold.target not in self.holds or self.holds[hold.target][0] < as_of:
            self.holds[hold.target] = as_of, hold.paused
            self._upkeep.commit_soon()

    def confirmed_ms(self) -> int:
        """All input that was sent before this time has been admitted."""
        return self.inbox.confirmed_ms(self.book.checkpoint.next_offset)

    def next_due_ms(self) -> int:
        return 0 if self.book.due else min(self.book.due_alarms.next_ms(), self.inbox.earliest_ms)

    def passage(self, queue: Queue, now_ms: int) -> int | Closed:
        """How many timers a due queue may send now, or why none."""
        if self.control_offset < self.control_goal:
            return Closed(Wait.RESTORING, now_ms + FACTS_POLL_MS)
        if self.holds.get(queue.target, (0, False))[1]:
            return Closed(Wait.PAUSED, NEVER)
        if queue.stopped_at_ms == self.confirmed_ms() + CANCEL_MARGIN_MS:
            return Closed(Wait.INPUT_BLOCKED, NEVER)
        return self._gates.passage(queue.target, now_ms)

    def why_waiting(self, queue: Queue, now_ms: int) -> Wait:
        """Why a due queue still has timers."""
        if isinstance(passage := self.passage(queue, now_ms), Closed):
            return passage.why
        return Wait.BACKLOG if self._gates.gate(queue.target).rate is None else Wait.RATE_LIMIT

    def wake_ms(self, now_ms: int, until_ms: int, linger_ms: int) -> int:
        """When `decide` next has something to do, unless more is read first."""
        book = self.book
        book.collect_due(until_ms)
        if self.edits or self.forwards.ready(self.confirmed_ms()):
            return now_ms
        due_ms = self._settings.next_tick_ms(book.due_alarms.next_ms())
        upkeep_ms = self._upkeep.wake_ms(book, self._input_ms(), may_sweep=self._may_sweep())
        wake_ms = min(due_ms, self._admit_ms(now_ms, linger_ms), upkeep_ms)
        for queue in book.due.values():
            passage = self.passage(queue, now_ms)
            if isinstance(passage, int) or (passage.refusal and queue.next_due_ms() <= passage.give_up_ms):
                if self._until_ms(queue, until_ms) == until_ms:
                    return now_ms
                passage = Closed(Wait.INPUT_BLOCKED, now_ms + FACTS_POLL_MS)
            wake_ms = min(wake_ms, passage.retry_ms)
        return wake_ms

    def last_due_ms(self, until_ms: int) -> int:
        """When the last timer up to this time may go, as far as is known without reading a page. 0 if there is none."""
        self.book.collect_due(until_ms)
        newest = islice(reversed(self.book.due.values()), MOST_PASSING)
        return self._settings.next_tick_ms(max((queue.last_due_ms(until_ms) for queue in newest), default=0))

    def decide(self, turn: Turn) -> Batch | None:
        """Change the book and say what to commit. If there is a batch, `committed` or `aborted` must follow."""
        book, now_ms = self.book, turn.now_ms
        checkpoint, cluster = book.checkpoint, self._settings.cluster
        id_prefix = f"{checkpoint.origin}:{self.number}:".encode().replace(b"%", b"%%")
        batch = Batch(self.number, f"{cluster.input_topic}:{self.number}", id_prefix, self.layout.dlq_max_bytes)
        if self._may_sweep():
            self._upkeep.sweep(book, now_ms, self._input_ms())
        forwards, chunks = self._take_in(batch, turn)
        edits = [self.edits.popleft() for _ in range(len(self.edits))]
        for edit in edits:
            edit.apply(book, batch, now_ms)
        self._deliver(batch, turn, list(islice(self.inbox.chunks, len(chunks), None)))
        # Upkeep grows with the input, so as to keep up with it.
        index_rows = self._upkeep.work(book, now_ms, self._input_ms(), turn.upkeep + 2 * batch.admitted_weight)
        if self._upkeep.is_reminder_due(now_ms) and self.number == 0:
            batch.control += [
                Hold(name, True, as_of).record() for name, (as_of, paused) in self.holds.items() if paused
            ]
        batch.changelog, index_rows = book.seal(index_rows, now_ms)
        changed = bool(batch.changelog or chunks or edits or batch.control)
        if not self._upkeep.wants_commit(now_ms, changed=changed):
            self.forwards.drop(forwards)
            return None
        checkpoint.holds, checkpoint.placement = dict(self.holds), self.inbox.survey.placement
        checkpoint.control_offset = self.forwards.offset_after(forwards, self.control_offset)
        self._in_flight = len(chunks), forwards, edits, book.stage(batch.changelog, index_rows)
        batch.next_offset, batch.commits = checkpoint.next_offset, checkpoint.commits
        return batch

    def committed(self, batch: Batch) -> None:
        """Kafka has the batch, so the disk may. A disk that lags can catch up; one that leads cannot go back."""
        assert self._in_flight is not None
        (chunks, forwards, edits, staged), self._in_flight = self._in_flight, None
        mirror = self.book.mirror
        # Each record takes an offset, and so does the commit marker.
        mirror.write(staged, self.layout.changelog_id, mirror.bookmark.next_offset + len(batch.changelog) + 1)
        self.book.trim()
        self.inbox.committed(chunks, self.book.checkpoint.next_offset)
        self.forwards.drop(forwards)
        for edit in edits:
            edit.settle(True)

    def aborted(self) -> None:
        edits = self._in_flight[2] if self._in_flight else []
        self._in_flight = None
        self.book = Book(self.book.mirror, self.layout, self._settings.dedup_window_ms)
        self._upkeep = Upkeep()
        for edit in edits:
            edit.settle(False)

    def abandon_edits(self) -> None:
        while self.edits:
            self.edits.popleft().settle(False)

    def clock_went_back(self, now_ms: int) -> None:
        self.inbox.clock_went_back(now_ms)
        self.forwards.clock_went_back(now_ms)
        self.aborted()

    def _input_ms(self) -> int:
        return max(self.confirmed_ms(), self.book.checkpoint.input_ms)

    def _may_sweep(self) -> bool:
        """The last owner ended dedup windows by its clock. Sweeping by an earlier time would leave their rows."""
        return self.book.mirror.bookmark.needs_sweep and self.confirmed_ms() > 0

    def _admit_ms(self, now_ms: int, linger_ms: int) -> int:
        inbox = self.inbox
        if not inbox.chunks:
            return NEVER
        if not self._is_checked(inbox.chunks[0]):
            return now_ms + FACTS_POLL_MS
        if not linger_ms or any(queue.stopped_at_ms is not None for queue in self.book.due.values()):
            return now_ms
        return min(inbox.chunks[0].read_ms + linger_ms, inbox.earliest_ms)

    def _is_checked(self, chunk: Chunk) -> bool:
        """Whether enough is known of a chunk's targets. What would refuse a record must be fresher than the record."""
        if not chunk.is_checked:
            unknown, stale = False, []
            for group in chunk.groups:
                for name in group.targets:
                    if (target := self._gates.facts(name)) is None:
                        unknown = True
                    elif _is_stale(target, group, chunk.read_ms) and _is_stale(target, group.only(name), chunk.read_ms):
                        stale.append(name)
            if stale and not chunk.is_asked:
                chunk.is_asked = True
                self._gates.targets.refresh(stale)
            chunk.is_checked = not unknown and not stale
        return chunk.is_checked

    def _take_in(self, batch: Batch, turn: Turn) -> tuple[int, list[Chunk]]:
        admission = Admission(self.book, batch, self._gates, self._settings, self.layout, turn.meanwhile)
        forwards, survey = self.forwards.ready(self.confirmed_ms()), self.inbox.survey
        for forward in forwards if self.book.queues or self.book.ids.next_expiry_ms() < NEVER else ():
            if not survey.placement.excludes(forward.placement):
                admission.apply_forward(forward)
        chunks: list[Chunk] = []
        if self._admit_ms(turn.now_ms, turn.linger_ms) <= turn.now_ms:
            for chunk in takewhile(self._is_checked, islice(self.inbox.chunks, turn.chunks)):
                if batch.admitted_weight >= turn.intake:
                    break
                chunks.append(chunk)
                batch.admitted_weight += chunk.weight
        if chunks:
            admission.admit(chunks, turn.now_ms)
            checkpoint = self.book.checkpoint
            checkpoint.next_offset, checkpoint.epoch = chunks[-1].next_offset, chunks[-1].epoch
            checkpoint.input_ms = max(chunk.sent_ms for chunk in chunks) or checkpoint.input_ms
        admission.forward_unmatched(survey.placement)
        survey.advance(admission.forwarded, self.layout.partitions, self.book.mirror.rows, self.inbox.identities())
        return len(forwards), chunks

    def _until_ms(self, queue: Queue, until_ms: int, unadmitted: list[Chunk] | None = None) -> int:
        """A queue may not go past a timer of its own that was read in time but is still in the inbox."""
        if self.inbox.earliest_ms > until_ms:
            return until_ms
        for chunk in self.inbox.chunks if unadmitted is None else unadmitted:
            for group in chunk.groups:
                if group.earliest_ms < until_ms and queue.target in group.targets:
                    until_ms = min(until_ms, group.only(queue.target).earliest_ms)
        return until_ms

    def _pass_ms(self, queue: Queue, turn: Turn) -> int:
        """The time that repeating timers catch up to.

        It stands still until all of them are through. If it moved on, and going through them took longer than their
        interval, each would be moved on again before its turn came.
        """
        pass_ms, served_ms = queue.catching_up
        is_under_way = turn.now_ms - served_ms < PASS_GAP_MS and queue.next_due_ms() <= pass_ms
        return min(pass_ms, turn.until_ms) if is_under_way else turn.until_ms

    def _deliver(self, batch: Batch, turn: Turn, unadmitted: list[Chunk]) -> None:
        book, now_ms = self.book, turn.now_ms
        book.reschedule_touched()
        book.collect_due(turn.until_ms)
        ids_until_ms, share = self.confirmed_ms() + CANCEL_MARGIN_MS, max(turn.share, SMALLEST_SHARE)
        queues, weight = list(book.due.values()), turn.share * min(len(book.due), MOST_TARGETS)
        is_crowded = share > turn.share
        # Queues join the line in the order of their due times, so those that are not behind yet are at its end.
        passing = [queue for queue in queues[-MOST_PASSING:] if queue.next_due_ms() > now_ms - PASS_GAP_MS]
        for queue in dict.fromkeys(passing + queues):
            if weight < 0:
                break
            passage, until_ms = self.passage(queue, now_ms), self._until_ms(queue, turn.until_ms, unadmitted)
            if isinstance(passage, int):
                if not self._gates.has_turn(queue.target):
                    continue
                pass_ms = self._pass_ms(queue, turn)
                timers = book.touch(queue).take(min(until_ms, pass_ms), ids_until_ms, passage, share, turn.room, now_ms)
                if is_crowded and queue not in passing:
                    weight -= weight_of(timers)
                gate, target = self._gates.gate(queue.target), self._gates.facts(queue.target) or Target()
                firing = Firing(queue, book.ids, batch, now_ms, pass_ms, ids_until_ms)
                self._gates.spend(queue.target, firing.deliver(timers, gate, target, self._settings.retry_for_ms))
                if firing.has_put_back or pass_ms < turn.until_ms:
                    queue.catching_up = (pass_ms, now_ms) if queue.next_due_ms() <= pass_ms else (0, 0)
            elif passage.refusal:
                until_ms = min(until_ms, passage.give_up_ms)
                timers = book.touch(queue).take(until_ms, ids_until_ms, NEVER, share // 4, turn.room, now_ms)
                Firing(queue, book.ids, batch, now_ms, until_ms, ids_until_ms).drop(timers, passage.refusal)
