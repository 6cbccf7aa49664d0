"""A whole deployment in memory: the real decision core, with one partition, no broker and a clock moved by hand."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Final

from delay_plugin.core.layout import Layout
from delay_plugin.core.mirror import Mirror
from delay_plugin.core.outgoing import Record
from delay_plugin.core.scheduler import Scheduler
from delay_plugin.core.target import Target
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.runs import Records
from delay_plugin.settings import Settings
from delay_plugin.store.memory import MemoryRows

# Kafka's default for a topic, and what the deployment's own topics are given.
MAX_BYTES: Final = 1_048_588
_LAYOUT: Final = Layout(1, "memory", "memory", "memory", MAX_BYTES, 2 * MAX_BYTES, MAX_BYTES, 2 * MAX_BYTES)


class _EveryTopicExists:
    def get(self, topic: str) -> Target:
        return Target(max_bytes=MAX_BYTES)

    def refresh(self, topics: Iterable[str]) -> None:
        """Nothing ever changes."""


class MemoryDeployment:
    def __init__(self, settings: Settings, now_ms: int) -> None:
        self.settings, self.now_ms = settings, now_ms
        # By topic, the dead-letter topic included: each record that was written, and when.
        self.topics: defaultdict[str, list[tuple[Record, int]]] = defaultdict(list)
        self._scheduler = Scheduler(settings, _LAYOUT, _EveryTopicExists())
        self._partition = self._scheduler.add(0, Mirror(MemoryRows()))

    def send(self, key: bytes | None, value: bytes | None, headers: list[Header] | None) -> int:
        """Append a record to the input topic, and act on it. Returns its offset."""
        inbox = self._partition.inbox
        offset = inbox.next_offset
        inbox.add(Records([offset], [self.now_ms], [key], [value], [headers]), self.now_ms)
        # As if it had been read a while ago, so that it does not linger for others to join it.
        inbox.chunks[-1].read_ms = 0
        self.advance(0)
        return offset

    def advance(self, by_ms: int) -> None:
        """Move the clock, stopping wherever a worker would wake."""
        if by_ms < 0:
            raise ValueError("The clock can only move forward.")
        end_ms, inbox = self.now_ms + by_ms, self._partition.inbox
        while True:
            inbox.note_end(inbox.next_offset, self.now_ms)
            wake_ms = self._scheduler.wake_ms(self.now_ms)
            if wake_ms <= self.now_ms:
                self._commit()
            elif self.now_ms < end_ms:
                self.now_ms = min(wake_ms, end_ms)
            else:
                return

    def _commit(self) -> None:
        batches = self._scheduler.decide(self.now_ms)
        self._scheduler.committed(batches)
        for batch in batches:
            sent = [(delivery.target, delivery.records()) for delivery in batch.deliveries]
            for topic, records in (*sent, (self.settings.cluster.dlq_topic, batch.letters)):
                self.topics[topic] += [(record, self.now_ms) for record in records]
