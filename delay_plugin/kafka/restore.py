"""Brings the local copies of newly assigned partitions up to date, on a thread, while the others keep delivering."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, cast

import structlog
from confluent_kafka import KafkaException

from delay_plugin.core.layout import Layout
from delay_plugin.core.mirror import Mirror
from delay_plugin.errors import SetupError
from delay_plugin.kafka.reading import Reader, by_partition
from delay_plugin.kafka.takeover import Handover, Takeover
from delay_plugin.settings import Cluster
from delay_plugin.wheel.rows import Rows

log = structlog.get_logger()

READ_RECORDS: Final = 5000
RETRY_S: Final = 0.05
# Compaction can remove a tombstone while a rebuild reads toward it, so one failure proves nothing.
MOST_REBUILDS: Final = 3

_TUNING: Final = {"max.partition.fetch.bytes": 2 << 20, "fetch.wait.max.ms": 50, "fetch.queue.backoff.ms": 1}
_FIXED: Final = {"isolation.level": "read_committed", "auto.offset.reset": "earliest"}


def changelog_reader(cluster: Cluster) -> Reader:
    return Reader(cluster, cluster.changelog_topic, _TUNING, _FIXED)


@dataclass(eq=False)
class Restore:
    """One partition's way from assignment to ready. Once `is_done`, the restorer no longer touches its rows."""

    mirror: Mirror | None = None
    handover: Handover | None = None
    start_offset: int = 0
    failed_rebuilds: int = 0
    is_done: bool = False

    @property
    def offsets_left(self) -> int | None:
        if self.mirror is None or self.handover is None:
            return None
        # If someone has deleted all its records, there is nothing to wait for.
        next_offset = max(self.handover.changelog_start, self.mirror.bookmark.next_offset)
        return max(0, self.handover.changelog_end - next_offset)


class Restorer(threading.Thread):
    def __init__(
        self,
        cluster: Cluster,
        takeover: Takeover,
        rows_of: Callable[[int], Rows],
        layout: Callable[[], Layout],
        has_input: Callable[[str], bool],
    ) -> None:
        super().__init__(name="restore", daemon=True)
        self._cluster, self._takeover, self._rows_of, self._layout = cluster, takeover, rows_of, layout
        self._has_input = has_input
        # Whether the thread is sure to touch no rows. A restore that was cancelled may still be writing some.
        self.is_idle = False
        # Only the worker's thread changes this dict.
        self.restores: dict[int, Restore] = {}
        self.error: BaseException | None = None
        self._wake = threading.Event()
        self._stopping = False
        self._reader = changelog_reader(cluster)
        self._reading: dict[int, Restore] = {}

    def begin(self, number: int) -> None:
        self.restores[number] = Restore()
        self._wake.set()

    def cancel(self, number: int) -> None:
        self.restores.pop(number, None)

    def collect(self) -> list[tuple[int, Mirror, Handover]]:
        if self.error:
            raise self.error
        done = [(n, r.mirror, r.handover) for n, r in self.restores.items() if r.is_done and r.mirror and r.handover]
        for number, _, _ in done:
            del self.restores[number]
        return done

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def run(self) -> None:
        try:
            while not self._stopping:
                self._wake.clear()
                self.is_idle = False
                restores = {number: r for number, r in self.restores.copy().items() if not r.is_done}
                if not restores:
                    self._stop_reading()
                    self.is_idle = True
                    self._wake.wait()
                    continue
                self._settle({number: r for number, r in restores.items() if r.handover is None})
                if settled := {number: r for number, r in restores.items() if r.handover}:
                    self._advance(settled)
                else:
                    self._wake.wait(RETRY_S)
        except BaseException as error:
            self.error = error
        finally:
            self._stop_reading()
            self._takeover.close()

    def _settle(self, restores: dict[int, Restore]) -> None:
        # A partition that was just added to the input may not have its changelog yet.
        numbers = [number for number in restores if number < self._layout().partitions]
        try:
            handovers = self._takeover.settle(numbers) if numbers else {}
        except KafkaException:
            return
        changelog_id = self._layout().changelog_id
        for number, handover in handovers.items():
            mirror = Mirror(self._rows_of(number))
            receipt_id = handover.receipt.changelog_id if handover.receipt else changelog_id
            if receipt_id != changelog_id or mirror.bookmark.changelog_id not in ("", changelog_id):
                raise SetupError(
                    f"Topic {self._cluster.changelog_topic} is not the one that this deployment wrote its timers to: "
                    "it was deleted and created again. Going on would deliver old input a second time. State "
                    "folders were left as they are. The runbook says how to start afresh."
                )
            if mirror.bookmark.next_offset > handover.changelog_end:
                mirror.clear()
            restore = restores[number]
            restore.mirror, restore.start_offset, restore.handover = mirror, mirror.bookmark.next_offset, handover

    def _advance(self, restores: dict[int, Restore]) -> None:
        behind = {number: restore for number, restore in restores.items() if restore.offsets_left}
        for number in restores.keys() - behind.keys():
            self._finish(number, restores[number])
        if not behind:
            return
        if any(not old.is_done and behind.get(number) is not old for number, old in self._reading.items()) or any(
            self._reading.get(number, new) is not new for number, new in behind.items()
        ):
            self._stop_reading()
        fresh = {number: restore for number, restore in behind.items() if number not in self._reading}
        self._reader.add({number: cast("Mirror", r.mirror).bookmark.next_offset for number, r in fresh.items()})
        self._reading |= fresh
        messages, _ = self._reader.read(READ_RECORDS, RETRY_S)
        runs = by_partition(messages)
        # Markers and aborted records take offsets but are never handed over, so progress is judged by position.
        for number, position in self._reader.positions().items():
            if (restore := behind.get(number)) and restore.mirror and restore.handover:
                end = restore.handover.changelog_end
                if position > restore.mirror.bookmark.next_offset:
                    log_records = [(m.key() or b"", m.value()) for m in runs.get(number, ()) if (m.offset() or 0) < end]
                    restore.mirror.replay(log_records, self._layout().changelog_id, min(position, end))

    def _stop_reading(self) -> None:
        self._reader.reset()
        self._reading = {}

    def _finish(self, number: int, restore: Restore) -> None:
        mirror, handover = cast("Mirror", restore.mirror), cast("Handover", restore.handover)
        checkpoint = mirror.checkpoint()
        commits, promised = checkpoint.commits if checkpoint else 0, handover.receipt.commits if handover.receipt else 0
        if mirror.is_whole() and commits >= promised:
            # The last owner may have moved on to a new input topic that this worker has not noticed yet.
            input_id = self._layout().input_id
            if checkpoint and checkpoint.input_id != input_id and not self._has_input(input_id):
                self._wake.wait(RETRY_S)
                return
            log.info("partition ready", partition=number, restored=handover.changelog_end - restore.start_offset)
            restore.is_done = True
            return
        # If the changelog has grown, this worker has lost the partition and was reading a moving target.
        if restore.start_offset == 0 and self._takeover.changelog_ends([number]).get(number) == handover.changelog_end:
            restore.failed_rebuilds += 1
        if restore.failed_rebuilds == MOST_REBUILDS:
            raise SetupError(
                f"Partition {number} of {self._cluster.changelog_topic} lacks records that were committed to it, or "
                "has some that no worker wrote. Timers would be lost or repeated. See the runbook."
            )
        log.warning("the local copy is out of date; rebuilding it from the changelog", partition=number)
        self._stop_reading()
        mirror.clear()
        restore.handover = None
