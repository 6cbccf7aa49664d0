"""The face of the core: all the partitions that one worker owns.

    add(...)                      once a partition's copy of the changelog is complete
    partitions[n].inbox.add(...)  as input is read
    decide(now_ms)                from `wake_ms` on; then commit the batches in one Kafka transaction
    committed(...) or aborted(...)

It reads no clock and talks to no broker, so the worker, the simulation and the `delay` test fixture all run it alike.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Final

import msgspec

from delay_plugin.core import control
from delay_plugin.core.batch import Batch
from delay_plugin.core.gates import MOST_TARGETS, Failure, Gates, Targets
from delay_plugin.core.layout import Layout
from delay_plugin.core.mirror import Mirror
from delay_plugin.core.partition import Partition, Turn
from delay_plugin.overlap import nothing, overlapped
from delay_plugin.settings import Settings
from delay_plugin.wheel.page import Codec
from delay_plugin.wheel.timer import NEVER

# These weights bound the worker's memory, however many timers wait: open pages, input, and one transaction's sends.
OPEN_WEIGHT: Final = 64 << 20
INBOX_WEIGHT: Final = 12 << 20
BATCH_WEIGHT: Final = 24 << 20
# A partition's step of upkeep takes about 10 ms, so that deliveries never wait long for one.
UPKEEP_WEIGHT: Final = 2 << 20
# Input waits to make fuller pages. Then it joins any transaction, and only later takes one of its own, which might be
# in a delivery's way.
LINGER_MS: Final = 250
LONGEST_LINGER_MS: Final = 400
# The time may step back this far unremarked; it then delays some things by as much.
CLOCK_SLACK_MS: Final = 500


class Scheduler:
    def __init__(self, settings: Settings, layout: Layout, targets: Targets) -> None:
        self.settings, self.layout = settings, layout
        self.gates = Gates(settings, targets)
        self.partitions: dict[int, Partition] = {}
        # Whoever is first gets a limited target's tokens, so the partitions take turns at it.
        self._order: deque[Partition] = deque()
        self._latest_ms = 0
        self._codec = Codec()

    def add(self, number: int, mirror: Mirror) -> Partition:
        partition = self.partitions[number] = Partition(number, mirror, self.settings, self.layout, self.gates)
        self._rearrange()
        return partition

    def remove(self, number: int) -> None:
        if partition := self.partitions.pop(number, None):
            partition.abandon_edits()
            self._rearrange()

    def set_layout(self, layout: Layout) -> None:
        """For a new partition count or size limit. After a topic was made anew, partitions must be added again."""
        self.layout = layout
        for partition in self._order:
            partition.layout = layout
            partition.aborted()
        self._rearrange()

    def read_control(self, offset: int, kind: bytes | None, value: bytes | None, now_ms: int) -> None:
        """Takes every record of the control topic, in order. Raises `msgspec.DecodeError` for a damaged one."""
        readers = [partition for partition in self._order if partition.control_offset <= offset]
        for partition in readers:
            partition.control_offset = offset + 1
        if kind == control.HOLD:
            hold = msgspec.msgpack.decode(value or b"", type=control.Hold)
            for partition in readers:
                partition.hold(hold, offset)
        elif kind == control.FORWARD and value:
            forward = msgspec.msgpack.decode(value, type=control.Forward)
            # If the clock has stepped back a little, what was asked before must not pass for having been asked after.
            read_ms = now_ms if now_ms >= self._latest_ms else self._latest_ms + 1
            for partition in readers:
                if partition.number != forward.origin:
                    partition.forwards.add(control.ReadForward(offset, read_ms, forward))

    @property
    def fill(self) -> float:
        """How much input is waiting to be committed. From 1 on, it is time to stop reading and commit."""
        return sum(partition.inbox.weight for partition in self._order) / INBOX_WEIGHT

    @property
    def is_full(self) -> bool:
        return self.fill >= 1

    def wake_ms(self, now_ms: int) -> int:
        """When to call `decide` next, unless more is read first."""
        self._watch_clock(now_ms)
        until_ms, linger_ms = self.settings.last_tick_ms(now_ms), 0 if self.is_full else LONGEST_LINGER_MS
        return min((partition.wake_ms(now_ms, until_ms, linger_ms) for partition in self._order), default=NEVER)

    def gather_ms(self, at_ms: int, within_ms: int) -> int:
        """When to decide instead, so that the timers due just after `at_ms` need no transaction of their own."""
        until_ms = self.settings.last_tick_ms(at_ms + within_ms)
        return max([at_ms, *(partition.last_due_ms(until_ms) for partition in self._order)])

    def decide(
        self,
        now_ms: int,
        weight: int = BATCH_WEIGHT,
        intake: int = BATCH_WEIGHT,
        meanwhile: Callable[[], bool] = nothing,
    ) -> list[Batch]:
        """Decide one transaction, to be sent no earlier than `now_ms`, that delivers `weight` and admits `intake`.

        `meanwhile` may add input while ids are looked up and pages are compressed.
        """
        self._watch_clock(now_ms)
        self.gates.begin()
        self._order.rotate()
        until_ms, linger_ms = self.settings.last_tick_ms(now_ms), 0 if self.is_full else LINGER_MS
        awake = [partition for partition in self._order if partition.wake_ms(now_ms, until_ms, linger_ms) <= now_ms]
        share = weight // max(1, sum(min(len(partition.book.due), MOST_TARGETS) for partition in awake))
        free = OPEN_WEIGHT - sum(partition.book.shelf.open_weight for partition in self._order)
        upkeep = min(UPKEEP_WEIGHT, max(1, intake // 2 // max(1, len(awake))))
        batches = []
        # What is read meanwhile is for the next transaction, or this one would leave no room to read during its commit.
        for partition, chunks in [(partition, len(partition.inbox.chunks)) for partition in awake]:
            shelf = partition.book.shelf
            room = free + shelf.open_weight
            turn = Turn(now_ms, until_ms, share, room, linger_ms, chunks, intake, upkeep, meanwhile)
            if batch := partition.decide(turn):
                batches.append(batch)
                intake -= batch.admitted_weight
            free = room - shelf.open_weight
        if batches:
            overlapped(lambda: self._codec.compress_pages(batch.changelog for batch in batches), meanwhile)
        return batches

    def unpack_ahead(self) -> bool:
        """Behind a backlog, do a little of the next batch's work while this one is on its way. True if any."""
        return any(partition.book.shelf.unpack_ahead() for partition in self._order)

    def committed(self, batches: list[Batch]) -> None:
        self.gates.committed(batches)
        for batch in batches:
            self.partitions[batch.partition].committed(batch)

    def aborted(self, batches: list[Batch], now_ms: int, failures: Iterable[Failure] = ()) -> None:
        """For a transaction that surely did not commit. After a doubtful one, remove its partitions as well."""
        self.gates.aborted(batches, failures, now_ms)
        for batch in batches:
            self.partitions[batch.partition].aborted()

    def _rearrange(self) -> None:
        self._order = deque(self.partitions.values())
        self.gates.share = max(1, len(self.partitions)) / self.layout.partitions

    def _watch_clock(self, now_ms: int) -> None:
        if now_ms < self._latest_ms - CLOCK_SLACK_MS:
            self._latest_ms = now_ms
            self.gates.clock_went_back()
            for partition in self._order:
                partition.clock_went_back(now_ms)
        self._latest_ms = max(self._latest_ms, now_ms)
