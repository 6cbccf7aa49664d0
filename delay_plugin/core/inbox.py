"""Input that was read and parsed, and waits for a transaction.

It is safe in Kafka meanwhile, so there is no hurry unless some of it is due: waiting makes fuller pages and fewer
transactions. It stays here until a transaction has committed it, so an abort needs nothing to be read again.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import Final
from zlib import crc32

from delay_plugin.core.checkpoint import OFFSET_BITS, Checkpoint
from delay_plugin.core.ids import identity_of
from delay_plugin.core.outgoing import LEFT_OUT_MARK, surely_fits
from delay_plugin.core.target import Target
from delay_plugin.protocol import names
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.protocol.request import Action, Plan, check_horizon, parse
from delay_plugin.wheel.page import TIMER_WEIGHT, pack
from delay_plugin.wheel.timer import DUE_MS, KEY, NEVER, Extra, Timer

# Offset, append time, key, value, headers.
InputRecord = tuple[int, int, bytes | None, bytes | None, list[Header] | None]

# Stands for the headers of a record that has a header name which is not UTF-8: the client can read none of them.
UNREADABLE: Final[list[Header]] = []
_UNREADABLE_REFUSAL: Final = Refusal(
    Code.BAD_HEADER, f"A header's name is not UTF-8. Send names as text.{LEFT_OUT_MARK}: the record's headers."
)
_GOLDEN: Final = 0x9E3779B97F4A7C15
MOST_END_CHECKS: Final = 8

_due = itemgetter(DUE_MS)


@dataclass(slots=True)
class Group:
    """A chunk's records for one target."""

    plain: list[Timer] = field(default_factory=list)
    # Records with an id, in the order sent: what to do, to which identity, and the record as a timer.
    named: list[tuple[Action, bytes, Timer]] = field(default_factory=list)
    highest_partition: int = -1
    size_bytes: int = 0
    earliest_ms: int = NEVER

    def may_misfit(self, target: Target) -> bool:
        """Whether the target's settings could refuse one of these."""
        if not target.compacted and surely_fits(self.size_bytes, target.max_bytes or NEVER):
            return False
        return any(
            (target.compacted and timer[KEY] is None) or not surely_fits(len(pack(timer)), target.max_bytes or NEVER)
            for timer in chain(self.plain, (timer for _, _, timer in self.named))
        )


@dataclass(slots=True)
class Chunk:
    """Records that were read together."""

    read_ms: int
    next_offset: int
    epoch: int
    sent_ms: int = 0
    groups: dict[str, Group] = field(default_factory=dict)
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
        self._salt = crc32(f"{checkpoint.origin}:{partition}".encode())
        self._max_delay_ms = max_delay_ms
        # Answers to "where does the input end?" that it has not been committed up to: (end offset, when asked).
        self._ends: deque[tuple[int, int]] = deque()
        self._confirmed_ms = 0

    def add(self, records: Iterable[InputRecord], now_ms: int) -> None:
        chunk = Chunk(now_ms, self.next_offset, self.epoch)
        self._parse(records, chunk)
        for target, group in chunk.groups.items():
            self._look_at(target)
            group.size_bytes = len(pack((group.plain, group.named)))
            chunk.weight += group.size_bytes + (len(group.plain) + len(group.named)) * TIMER_WEIGHT
            group.earliest_ms = min(group.earliest_ms, min(map(_due, group.plain), default=NEVER))
            chunk.earliest_ms = min(chunk.earliest_ms, group.earliest_ms)
        chunk.weight += sum(len(pack(timer)) + TIMER_WEIGHT for timer, _ in chunk.refused)
        self._append(chunk)

    def refuse_unopened(self, offset: int, reason: str, now_ms: int) -> None:
        """For a record in a batch that the client cannot decompress."""
        message = (
            f"Its batch cannot be decompressed ({reason}), most likely for its size. Send smaller batches."
            f"{LEFT_OUT_MARK}: the whole record."
        )
        timer: Timer = (NEVER, (self.epoch << OFFSET_BITS) + offset, now_ms, None, None, None, None, [])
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

    def _parse(self, records: Iterable[InputRecord], chunk: Chunk) -> None:
        base, max_delay_ms, cancel = self.epoch << OFFSET_BITS, self._max_delay_ms, Action.CANCEL
        routes: dict[Plan, tuple[Group, Extra | None, bytes]] = {}
        last_plan, offset, sent_ms = None, chunk.next_offset - 1, 0
        for offset, sent_ms, key, value, headers in records:
            due_ms = NEVER
            try:
                plan, due_ms, timer_id, delay_headers, own_headers = parse(headers, key, sent_ms)
                shift_ms = 0
                if plan.jitter_ms:
                    # Multiples of the golden ratio spread more evenly than random numbers, and are the same on a redo.
                    shift_ms = ((offset + self._salt) * _GOLDEN & 2**64 - 1) * (plan.jitter_ms + 1) >> 64
                    due_ms = shift_ms + (
                        due_ms if plan.repeat or plan.expire_after_ms is not None else max(due_ms, sent_ms)
                    )
                if due_ms - sent_ms > max_delay_ms:
                    check_horizon(due_ms, sent_ms, max_delay_ms)
            except Refusal as refusal:
                kept = [header for header in headers or () if header[0].lower() not in names.DELAYED_NAMES]
                timer: Timer = (min(due_ms, NEVER), base + offset, sent_ms, key, value, None, None, kept)
                chunk.refused.append((timer, _UNREADABLE_REFUSAL if headers is UNREADABLE else Refusal(*refusal.args)))
                continue
            if plan is not last_plan:
                last_plan = plan
                group, extra, target = routes.get(plan) or routes.setdefault(plan, _route(plan, chunk))
            if timer_id is None:
                group.plain.append((due_ms, base + offset, sent_ms, key, value, own_headers, extra, delay_headers))
                continue
            named = None
            # A cancel is no timer, and no reason to hurry.
            if plan.action is not cancel:
                if extra is None:
                    named = Extra(timer_id)
                else:
                    named = Extra(timer_id, extra.partition, extra.expire_after_ms, extra.repeat, shift_ms)
                if due_ms < group.earliest_ms:
                    group.earliest_ms = due_ms
            timer = (due_ms, base + offset, sent_ms, key, value, own_headers, named, delay_headers)
            group.named.append((plan.action, identity_of(target, key or b"", timer_id), timer))
        chunk.next_offset, chunk.sent_ms = offset + 1, sent_ms


def _route(plan: Plan, chunk: Chunk) -> tuple[Group, Extra | None, bytes]:
    group = chunk.groups.get(plan.target) or chunk.groups.setdefault(plan.target, Group())
    extra = None
    if plan.partition is not None or plan.expire_after_ms is not None or plan.repeat is not None:
        extra = Extra(None, -1 if plan.partition is None else plan.partition, plan.expire_after_ms, plan.repeat)
        group.highest_partition = max(group.highest_partition, extra.partition)
    return group, extra, plan.target.encode()
