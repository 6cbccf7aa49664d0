"""Input that was read and parsed, and waits for a transaction.

It is safe in Kafka meanwhile, so there is no hurry unless some of it is due: waiting makes fuller pages and fewer
transactions. It stays here until a transaction has committed it, so an abort needs nothing to be read again.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import add
from typing import Final
from zlib import crc32

from delay_plugin.columns import picker
from delay_plugin.core.checkpoint import OFFSET_BITS, Checkpoint
from delay_plugin.core.outgoing import LEFT_OUT_MARK
from delay_plugin.core.parts import Group, group_of
from delay_plugin.core.survey import Survey
from delay_plugin.protocol import names
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.protocol.request import check_horizon
from delay_plugin.protocol.runs import Records, Run, parse_all
from delay_plugin.wheel.page import TIMER_WEIGHT
from delay_plugin.wheel.timer import NEVER, SEQUENCE, Timer, pack

# Stands for the headers of a record that has a header name which is not UTF-8: the client can read none of them.
UNREADABLE: Final[list[Header]] = []
_UNREADABLE_REFUSAL: Final = Refusal(
    Code.BAD_HEADER, f"A header's name is not UTF-8. Send names as text.{LEFT_OUT_MARK}: the record's headers."
)
_GOLDEN: Final = 0x9E3779B97F4A7C15
MOST_END_CHECKS: Final = 8


@dataclass(slots=True)
class Chunk:
    """Records that were read together."""

    read_ms: int
    next_offset: int
    epoch: int
    sent_ms: int = 0
    groups: list[Group] = field(default_factory=list)
    refused: list[tuple[Timer, Refusal]] = field(default_factory=list)
    weight: int = 0
    earliest_ms: int = NEVER
    # Whether fresh facts about its targets were asked for, and whether all that are needed are in.
    is_asked: bool = False
    is_checked: bool = False


class Inbox:
    def __init__(
        self, checkpoint: Checkpoint, partition: int, max_delay_ms: int, look_at: Callable[[str], object]
    ) -> None:
        """`look_at` is told each target as it is read, so that no look at one waits for the look at another."""
        self._look_at = look_at
        self.chunks: deque[Chunk] = deque()
        self.weight = 0
        self.earliest_ms = NEVER
        self.next_offset = checkpoint.next_offset
        self.epoch = checkpoint.epoch
        self.survey = Survey(checkpoint.placement, partition)
        self._salt = crc32(f"{checkpoint.origin}:{partition}".encode())
        self._max_delay_ms = max_delay_ms
        # Answers to "where does the input end?" that it has not been committed up to: (end offset, when asked).
        self._ends: deque[tuple[int, int]] = deque()
        self._confirmed_ms = 0

    def add(self, records: Records, now_ms: int) -> None:
        """Takes one record or more."""
        chunk = Chunk(now_ms, records.offsets[-1] + 1, self.epoch, records.sents_ms[-1])
        for result in parse_all(records):
            if isinstance(result, Run):
                self._add_run(result, chunk)
            else:
                self._refuse(*result, NEVER, chunk)
        chunk.refused.sort(key=lambda refused: refused[0][SEQUENCE])
        for group in chunk.groups:
            for target in group.targets:
                self._look_at(target)
            chunk.weight += group.weight
            chunk.earliest_ms = min(chunk.earliest_ms, group.earliest_ms)
        self._append(chunk)

    def refuse_unopened(self, offset: int, reason: str, now_ms: int) -> None:
        """For a record in a batch that the client cannot decompress."""
        message = (
            f"Its batch cannot be decompressed ({reason}), most likely for its size. Send smaller batches."
            f"{LEFT_OUT_MARK}: the whole record."
        )
        timer: Timer = (NEVER, self._sequence(offset), now_ms, None, None, None, None, [])
        self._append(Chunk(now_ms, offset + 1, self.epoch, refused=[(timer, Refusal(Code.TOO_LARGE, message))]))

    def skip_to(self, offset: int, now_ms: int) -> None:
        """There is nothing to read before this offset: transaction markers and aborted records take offsets too."""
        if offset > self.next_offset:
            self._append(Chunk(now_ms, offset, self.epoch))

    def restart(self, offset: int, now_ms: int) -> None:
        """The input lost its tail and goes on from an earlier offset, so sequences need a new epoch to stay unique."""
        self.epoch += 1
        self._ends.clear()
        self._append(Chunk(now_ms, offset, self.epoch))

    def note_end(self, end_offset: int, asked_ms: int) -> None:
        """All that was sent before `asked_ms` lies before `end_offset`."""
        if self._ends and (self._ends[-1][0] == end_offset or len(self._ends) == MOST_END_CHECKS):
            self._ends.pop()
        self._ends.append((end_offset, asked_ms))

    def confirmed_ms(self, next_offset: int) -> int:
        """The time before which nothing was sent that lies at or after `next_offset`."""
        confirmed_ms = self._confirmed_ms
        for end_offset, asked_ms in self._ends:
            if end_offset <= next_offset:
                confirmed_ms = asked_ms
        return confirmed_ms

    def identities(self) -> Iterator[bytes]:
        for chunk in self.chunks:
            for group in chunk.groups:
                yield from filter(None, group.part.timers.identities)

    def committed(self, chunks: int, next_offset: int) -> None:
        for _ in range(chunks):
            self.weight -= self.chunks.popleft().weight
        if chunks:
            self.earliest_ms = min((chunk.earliest_ms for chunk in self.chunks), default=NEVER)
        self._confirmed_ms = self.confirmed_ms(next_offset)
        while self._ends and self._ends[0][0] <= next_offset:
            self._ends.popleft()

    def clock_went_back(self, now_ms: int) -> None:
        self._ends.clear()
        self._confirmed_ms = 0
        for chunk in self.chunks:
            chunk.read_ms = min(chunk.read_ms, now_ms)

    def _append(self, chunk: Chunk) -> None:
        self.chunks.append(chunk)
        self.next_offset = chunk.next_offset
        self.weight += chunk.weight
        self.earliest_ms = min(self.earliest_ms, chunk.earliest_ms)

    def _add_run(self, run: Run, chunk: Chunk) -> None:
        plan, records, shifts_ms = run.plans[0], run.records, None
        if plan.jitter_ms:
            span_ms, dues_ms = plan.jitter_ms + 1, run.dues_ms
            # Multiples of the golden ratio spread more evenly than random numbers, and are the same on a redo.
            shifts_ms = [((offset + self._salt) * _GOLDEN & 2**64 - 1) * span_ms >> 64 for offset in records.offsets]
            is_exact = plan.repeat or plan.expire_after_ms is not None
            starts_ms = dues_ms if is_exact else map(max, dues_ms, records.sents_ms, strict=True)
            run = run._replace(dues_ms=list(map(add, starts_ms, shifts_ms, strict=True)))
        if max(run.dues_ms) - min(records.sents_ms) > self._max_delay_ms:
            near = [index for index, due_ms in enumerate(run.dues_ms) if self._is_near(records, index, due_ms, chunk)]
            if not near:
                return
            run, shifts_ms = run.pick(picker(near)), shifts_ms and [shifts_ms[index] for index in near]
        offsets = run.records.offsets
        sequences = list(map(self._sequence, offsets)) if self.epoch else offsets
        group = group_of(run, sequences, shifts_ms)
        chunk.groups.append(group)
        if run.ids:
            self.survey.add(run.records.keys, group.part.timers.key_sums)

    def _is_near(self, records: Records, index: int, due_ms: int, chunk: Chunk) -> bool:
        try:
            check_horizon(due_ms, records.sents_ms[index], self._max_delay_ms)
        except Refusal as refusal:
            self._refuse(records.pick(picker([index])), Refusal(*refusal.args), min(due_ms, NEVER), chunk)
            return False
        return True

    def _refuse(self, record: Records, refusal: Refusal, due_ms: int, chunk: Chunk) -> None:
        (offset,), (sent_ms,), (key,), (value,), (headers,) = record
        kept = [header for header in headers or () if header[0].lower() not in names.DELAYED_NAMES]
        timer: Timer = (due_ms, self._sequence(offset), sent_ms, key, value, None, None, kept)
        chunk.refused.append((timer, _UNREADABLE_REFUSAL if headers is UNREADABLE else refusal))
        chunk.weight += len(pack(timer)) + TIMER_WEIGHT

    def _sequence(self, offset: int) -> int:
        return (self.epoch << OFFSET_BITS) + offset
