"""Feeds the control topic to the scheduler, and to whatever else in the worker listens."""

from collections.abc import Callable
from typing import Final, cast

import msgspec
import structlog
from confluent_kafka import Message

from delay_plugin.core.scheduler import Scheduler
from delay_plugin.kafka.reading import Reader

log = structlog.get_logger()

READ_RECORDS: Final = 200
MOST_FORWARD_BYTES: Final = 32 << 20

# Uncommitted, so that a transaction that a dead worker left open here holds up nobody.
_FIXED: Final = {"isolation.level": "read_uncommitted", "auto.offset.reset": "earliest"}


class Control:
    def __init__(self, scheduler: Scheduler, listen: Callable[[Message], None]) -> None:
        self._scheduler, self._listen = scheduler, listen
        cluster = scheduler.settings.cluster
        self._reader = Reader(cluster, cluster.control_topic, {"fetch.wait.max.ms": 500}, _FIXED)
        self._next_offset = 0

    def reset(self) -> None:
        self._reader.reset()

    def read(self, now_ms: int) -> bool:
        """Never waits. Returns whether there may be more."""
        partitions = self._scheduler.partitions.values()
        if not partitions:
            self.reset()
            return False
        if max(partition.forwards.size_bytes for partition in partitions) > MOST_FORWARD_BYTES:
            return False
        wanted = min(partition.control_offset for partition in partitions)
        if wanted < self._next_offset or not self._reader.partitions:
            self._reader.reset()
            self._reader.add({0: wanted})
            self._next_offset = wanted
        messages, _ = self._reader.read(READ_RECORDS, 0)
        for message in messages:
            self._feed(cast("int", message.offset()), message.key(), message.value(), now_ms)
            self._listen(message)
        is_behind = any(partition.control_offset < partition.control_goal for partition in partitions)
        # The last offsets may be transaction markers, which are never handed over.
        if is_behind and (position := self._reader.positions()[0]) > self._next_offset:
            self._feed(position - 1, None, None, now_ms)
        return len(messages) == READ_RECORDS

    def _feed(self, offset: int, kind: bytes | None, value: bytes | None, now_ms: int) -> None:
        self._next_offset = offset + 1
        try:
            self._scheduler.read_control(offset, kind, value, now_ms)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            log.warning("skipped an unreadable control record", offset=offset, error=str(error))
