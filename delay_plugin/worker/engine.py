"""The loop: read, decide, commit to Kafka, write to disk."""

import time
from collections.abc import Sequence
from typing import Final

import structlog
from confluent_kafka import Message

from delay_plugin import clock
from delay_plugin.core.layout import Layout
from delay_plugin.core.scheduler import Scheduler
from delay_plugin.core.untangling import Untangling
from delay_plugin.kafka.clients import Admin
from delay_plugin.kafka.control import Control
from delay_plugin.kafka.group import Group
from delay_plugin.kafka.input import Input
from delay_plugin.kafka.layout_watch import LayoutWatch
from delay_plugin.kafka.restore import Restorer
from delay_plugin.kafka.takeover import Takeover
from delay_plugin.kafka.targets import TargetWatch
from delay_plugin.kafka.transactions import Result, Transactions
from delay_plugin.settings import Settings
from delay_plugin.store.folder import StateFolder
from delay_plugin.store.rocks import Database
from delay_plugin.wheel.timer import NEVER
from delay_plugin.worker.chores import Chores
from delay_plugin.worker.listener import Listener
from delay_plugin.worker.pace import LEAD_MS, Pace

log = structlog.get_logger()

# The longest that a rebalance, a control record or a request to stop goes unnoticed.
IDLE_MS: Final = 100
# The same while another thread is about to finish something.
EXPECTANT_MS: Final = 3


class Engine:
    def __init__(
        self,
        settings: Settings,
        admin: Admin,
        layouts: LayoutWatch,
        folder: StateFolder,
        database: Database,
        listeners: Sequence[Listener],
    ) -> None:
        assert layouts.layout is not None
        self.database, self.layouts = database, layouts
        self.targets = TargetWatch(settings)
        self.scheduler = Scheduler(settings, layouts.layout, self.targets)
        self.transactions = Transactions(settings.cluster, folder, self.targets)
        takeover = Takeover(settings.cluster, admin, lambda: self.transactions.transactional_id)
        self.restorer = Restorer(
            settings.cluster, takeover, database.rows, lambda: self.scheduler.layout, layouts.has_input
        )
        self.input = Input(self.scheduler, admin, layouts)
        self._control = Control(self.scheduler, self._on_control)
        self.group = Group(settings.cluster, self.restorer.begin, self._give_up)
        self._listeners = [Chores(), *listeners]
        self._pace = Pace()
        self._untangling = Untangling(self.scheduler)
        self.targets.start()
        self.restorer.start()

    @property
    def is_ready(self) -> bool:
        return self.layouts.is_connected and self.group.has_joined and not self.restorer.restores

    def step(self) -> None:
        self.group.poll()
        self._follow_layout()
        self._adopt_restored()
        can_commit = self.transactions.is_ready(EXPECTANT_MS * 10 / 1000)
        now_ms = clock.now_ms()
        latest_ms = min(listener.step(self, now_ms) for listener in self._listeners)
        latest_ms = min(latest_ms, self._untangling.step(now_ms))
        if self._control.read(now_ms):
            latest_ms = now_ms
        self.input.check_ends(now_ms)
        is_expectant = self.input.is_asking or self.restorer.restores
        latest_ms = min(latest_ms, now_ms + (EXPECTANT_MS if is_expectant else IDLE_MS))
        wake_ms = self.scheduler.wake_ms(now_ms) if can_commit else NEVER
        # Reading gets as much time as committing did, so that neither starves the other.
        timeout_ms = max(0, min(latest_ms, wake_ms - LEAD_MS) - now_ms)
        if self.input.read(timeout_ms / 1000, max(0.005, self._pace.last_s)) and can_commit:
            wake_ms = self.scheduler.wake_ms(clock.now_ms())
        now_ms = clock.now_ms()
        if wake_ms <= now_ms + LEAD_MS:
            self._transact(self._pace.send_ms(wake_ms, now_ms, self.scheduler.gather_ms))

    def close(self) -> None:
        self.group.leave()
        self.restorer.stop()
        self.targets.stop()
        self.input.reset()
        self._control.reset()
        self.transactions.close()

    def _transact(self, at_ms: int) -> None:
        began_at, began_cpu_s = time.monotonic(), time.thread_time()
        proof = self.group.proof()
        batches = self.scheduler.decide(
            at_ms, self._pace.delivery_weight, self._pace.intake_weight, self.input.read_ahead
        )
        if not batches:
            # What woke the loop may be a poll for something that is not there yet.
            time.sleep(min(max(0, at_ms - clock.now_ms()), LEAD_MS) / 1000)
            return
        outcome = self.transactions.commit(batches, self.scheduler.layout, proof, at_ms, self._work_ahead)
        self._pace.note(time.monotonic() - began_at, time.thread_time() - began_cpu_s)
        if outcome.result is Result.COMMITTED:
            self.scheduler.committed(batches)
            self._untangling.committed(batches, clock.now_ms())
            for listener in self._listeners:
                listener.on_commit(batches, clock.now_ms())
            return
        self.scheduler.aborted(batches, clock.now_ms(), outcome.failures)
        for listener in self._listeners:
            listener.on_abort()
        if outcome.result is Result.IN_DOUBT:
            self._take_over_again([batch.partition for batch in batches])
        # Whatever went wrong, such as a rebalance, needs a moment.
        time.sleep(0.02)

    def _work_ahead(self) -> bool:
        return self.scheduler.unpack_ahead() or self.input.read_ahead()

    def _adopt_restored(self) -> None:
        for number, mirror, handover in self.restorer.collect():
            partition = self.scheduler.add(number, mirror)
            low, partition.control_goal = handover.control_range
            partition.control_offset = min(max(low, partition.control_offset), partition.control_goal)
            for target in partition.book.by_target:
                self.scheduler.gates.facts(target)

    def _follow_layout(self) -> None:
        old, new = self.scheduler.layout, self.layouts.layout
        if new is None or new == old:
            return
        if _ids(new) != _ids(old):
            log.warning("a topic of the deployment was created anew; reading it from its start")
            self._take_over_again([*self.scheduler.partitions, *self.restorer.restores])
            self._control.reset()
        self.scheduler.set_layout(new)
        self.transactions.reconnect()

    def _take_over_again(self, numbers: list[int]) -> None:
        for number in numbers:
            self._give_up(number)
            self.restorer.begin(number)

    def _give_up(self, number: int) -> None:
        self.restorer.cancel(number)
        if number in self.scheduler.partitions:
            self.scheduler.remove(number)
            self.input.reset()

    def _on_control(self, message: Message) -> None:
        for listener in self._listeners:
            listener.on_control(self, message)


def _ids(layout: Layout) -> tuple[str, str]:
    return layout.input_id, layout.control_id
