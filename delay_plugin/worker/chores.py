"""Small things that the engine needs done now and then."""

import time
from typing import TYPE_CHECKING, Final

import structlog

from delay_plugin.core.batch import Batch
from delay_plugin.wheel.timer import NEVER
from delay_plugin.worker.listener import Listener

if TYPE_CHECKING:
    from delay_plugin.worker.engine import Engine

log = structlog.get_logger()

EVERY_S: Final = 60.0
# A partition that comes back within this time, as in a rolling restart, finds its copy still there.
KEEP_COPY_S: Final = 900.0
WARN_EVERY_S: Final = 300.0


class Chores(Listener):
    def __init__(self) -> None:
        self._started_at = self._done_at = time.monotonic()
        self._owned_at: dict[int, float] = {}
        self._warned_at = -WARN_EVERY_S

    def step(self, engine: Engine, now_ms: int) -> int:
        if (now := time.monotonic()) > self._done_at + EVERY_S:
            self._done_at = now
            self._drop_old_copies(engine, now)
            # Asking keeps the facts about a target at hand, so that a timer never waits for them.
            for target in {target for p in engine.scheduler.partitions.values() for target in p.book.by_target}:
                engine.scheduler.gates.facts(target)
        return NEVER

    def on_commit(self, batches: list[Batch], now_ms: int) -> None:
        if any(batch.strays for batch in batches) and time.monotonic() > self._warned_at + WARN_EVERY_S:
            self._warned_at = time.monotonic()
            log.warning(
                "a cancel or replace went to another partition than its timer; it worked, but a late one may not",
                fix="give all producers one partitioner: partitioner=murmur2_random in librdkafka matches Java's",
            )

    def _drop_old_copies(self, engine: Engine, now: float) -> None:
        # While the cluster is in trouble, a copy may be about to be needed, or be the last.
        if not engine.is_ready or not engine.restorer.is_idle:
            return
        for number in range(engine.scheduler.layout.partitions):
            if number in engine.scheduler.partitions:
                self._owned_at[number] = now
            elif now > self._owned_at.get(number, self._started_at) + KEEP_COPY_S:
                engine.database.rows(number).clear()
