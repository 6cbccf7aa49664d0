"""Takes the engine's measurements on the engine's thread: counts after each batch, and gauges once a second."""

import threading
import time
from collections import Counter, defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Final

from delay_plugin.core.batch import Batch
from delay_plugin.core.gates import Wait
from delay_plugin.core.scheduler import Scheduler
from delay_plugin.watch.lateness import Lateness, combined
from delay_plugin.watch.reading import Gauges, Reading
from delay_plugin.wheel.timer import NEVER
from delay_plugin.worker.listener import Listener

if TYPE_CHECKING:
    from delay_plugin.worker.engine import Engine
    from delay_plugin.worker.worker import Worker

# Producers choose the targets, and every label value costs Prometheus memory.
MOST_TARGETS: Final = 200
OTHER_TARGETS: Final = "(other)"
NO_TARGET: Final = "(none)"

SAMPLE_EVERY_S: Final = 1.0
# With very many queues, samples are spaced out so that they take no more of the engine's time than this.
SAMPLE_SHARE: Final = 0.005
# A loop that has not come round for this long is waiting for Kafka, and its timers grow later meanwhile.
HELD_UP_S: Final = 3.0


class Meter(Listener):
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._lock = threading.Lock()
        self._labels = {"": NO_TARGET}
        self._outcomes: Counter[tuple[str, str]] = Counter()
        self._lateness: defaultdict[str, Lateness] = defaultdict(Lateness)
        self._commits = self._aborts = 0
        self._gauges = Gauges()
        self._restoring_since: dict[int, float] = {}
        self._stepped_at = self._excused_at = self._sample_at = time.monotonic()

    def step(self, engine: Engine, now_ms: int) -> int:
        self._stepped_at = now = time.monotonic()
        if now >= self._sample_at:
            began_s = time.thread_time()
            self._gauges = self._sample(engine, now_ms)
            self._sample_at = now + max(SAMPLE_EVERY_S, (time.thread_time() - began_s) / SAMPLE_SHARE)
        return NEVER

    def on_commit(self, batches: list[Batch], now_ms: int) -> None:
        with self._lock:
            self._commits += 1
            for batch in batches:
                for (target, outcome), count in batch.outcomes.items():
                    # A refused target has counts of zero. Such names must not use up the labels.
                    if count:
                        self._outcomes[self._label(target), outcome] += count
                for delivery in batch.deliveries:
                    self._lateness[self._label(delivery.target)].observe(delivery.timers, now_ms)

    def on_abort(self) -> None:
        self._aborts += 1

    def read(self) -> Reading:
        """For any thread."""
        now, engine, gauges = time.monotonic(), self._worker.engine, self._gauges
        is_connected = engine is not None and engine.layouts.is_connected
        if not is_connected:
            # A restart would not bring Kafka back.
            self._excused_at = now
        if (held_s := now - self._stepped_at) > HELD_UP_S:
            overdue_ms = {key: age_ms + int(held_s * 1000) for key, age_ms in gauges.overdue_ms.items()}
            gauges = replace(gauges, overdue_ms=overdue_ms)
        with self._lock:
            return Reading(
                alive_at=max(self._stepped_at, self._excused_at),
                is_connected=is_connected,
                is_ready=self._worker.ready,
                outcomes=self._outcomes.copy(),
                lateness={target: combined([lateness]) for target, lateness in self._lateness.items()},
                commits=self._commits,
                aborts=self._aborts,
                gauges=gauges,
            )

    def _label(self, target: str) -> str:
        if target not in self._labels and len(self._labels) <= MOST_TARGETS:
            self._labels[target] = target
        return self._labels.get(target, OTHER_TARGETS)

    def _sample(self, engine: Engine, now_ms: int) -> Gauges:
        partitions, restores = engine.scheduler.partitions, engine.restorer.restores
        waiting: Counter[str] = Counter()
        for partition in partitions.values():
            for target, queue in partition.book.by_target.items():
                waiting[self._label(target)] += queue.state.waiting
        overdue_ms = self._overdue_ms(engine.scheduler, now_ms)
        self._restoring_since = {number: self._restoring_since.get(number, self._stepped_at) for number in restores}
        if restores:
            # What is due there is not known yet, only how long it has been held up.
            held_s = self._stepped_at - min(self._restoring_since.values())
            overdue_ms[NO_TARGET, Wait.RESTORING.value] = int(held_s * 1000)
        ends = engine.input.ends
        return Gauges(
            waiting=waiting,
            overdue_ms=overdue_ms,
            input_lag=sum(max(0, ends.get(number, 0) - p.inbox.next_offset) for number, p in partitions.items()),
            partitions=engine.scheduler.layout.partitions,
            owned=len(partitions) + len(restores),
            restoring=len(restores),
            restore_offsets_left=sum(restore.offsets_left or 0 for restore in restores.values()),
            state_bytes=engine.database.size_bytes(),
        )

    def _overdue_ms(self, scheduler: Scheduler, now_ms: int) -> dict[tuple[str, str], int]:
        settings = scheduler.settings
        overdue_ms: dict[tuple[str, str], int] = {}
        for partition in scheduler.partitions.values():
            partition.book.collect_due(settings.last_tick_ms(now_ms))
            for queue in partition.book.due.values():
                # Waiting for the next tick is what was asked for.
                age_ms = now_ms - settings.next_tick_ms(queue.next_due_ms())
                key = self._label(queue.target), partition.why_waiting(queue, now_ms).value
                overdue_ms[key] = max(age_ms, overdue_ms.get(key, 0))
        return overdue_ms
