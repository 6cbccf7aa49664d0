"""Answers operators' requests inside a worker, in slices so short that deliveries stay on time."""

import os
import socket
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final, assert_never

import msgspec
import structlog
import zstandard
from confluent_kafka import KafkaException, Message, Producer

from delay_plugin import clock
from delay_plugin.core.batch import Batch
from delay_plugin.errors import InvariantError
from delay_plugin.kafka import clients
from delay_plugin.ops import census, lookup, messages, purge
from delay_plugin.ops.exchange import PRODUCER_TUNING
from delay_plugin.ops.job import Job, Pause, Steps
from delay_plugin.ops.messages import REPLY, REQUEST, Answer, Reply, Request
from delay_plugin.settings import Settings
from delay_plugin.wheel.timer import NEVER
from delay_plugin.worker.listener import Listener

if TYPE_CHECKING:
    from delay_plugin.worker.engine import Engine

log = structlog.get_logger()

SLICE_S: Final = 0.003
# Under a backlog the loop comes round seldom and all is late anyway, so a slice grows with the time since the last.
LONGEST_SLICE_S: Final = 0.05
# Work is dropped when its command has not asked for this long.
LEASE_S: Final = 5.0
MOST_TASKS: Final = 4096


@dataclass(slots=True)
class _Task:
    request_id: str
    job: Job
    steps: Steps
    asked_at: float
    pause: Pause | None = None
    # The committed input offset when the command last asked.
    input_offset: int = -1


class Desk(Listener):
    def __init__(self, settings: Settings) -> None:
        self._cluster = settings.cluster
        self._rules = settings.shared_options()
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._producer: Producer | None = None
        self._tasks: dict[tuple[str, int], _Task] = {}
        self._engine: weakref.ref[Engine] | None = None
        self._control_id, self._next_offset = "", 0
        self._worked_at: float | None = None

    def on_control(self, engine: Engine, message: Message) -> None:
        offset, scheduler = message.offset() or 0, engine.scheduler
        if self._control_id != scheduler.layout.control_id:
            self._control_id, self._next_offset = scheduler.layout.control_id, 0
        if message.key() != REQUEST or offset < self._next_offset:
            return
        self._next_offset = offset + 1
        # What was written before a partition was taken over is history to it. A living command asks again.
        owned = {n: partition for n, partition in scheduler.partitions.items() if partition.control_goal <= offset}
        if not owned:
            return
        try:
            request = msgspec.msgpack.decode(message.value() or b"", type=Request)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            log.warning("skipped an operator's request that this release cannot read", offset=offset, error=str(error))
            return
        # Tasks hold the database open, and must not keep a rebuild from discarding it.
        self._engine = weakref.ref(engine, lambda _: self._tasks.clear())
        for number in request.partitions:
            if number in engine.restorer.restores:
                self._send(Reply(request.id, number, self._name, obstacle=f"restoring on {self._name}"))
            elif task := self._tasks.get((request.id, number)):
                task.asked_at = time.monotonic()
                self._report(task)
            elif number in owned and len(self._tasks) < MOST_TASKS:
                job = Job(owned[number], scheduler.gates)
                task = _Task(request.id, job, _steps(job, request.question), time.monotonic())
                self._tasks[request.id, number] = task
        self._work(engine, SLICE_S)

    def step(self, engine: Engine, now_ms: int) -> int:
        if not self._tasks:
            self._worked_at = None
            return NEVER
        away_s = time.monotonic() - self._worked_at if self._worked_at else 0
        has_more = self._work(engine, min(LONGEST_SLICE_S, max(SLICE_S, away_s / 4)))
        self._worked_at = time.monotonic() if has_more else None
        return now_ms if has_more else NEVER

    def on_commit(self, batches: list[Batch], now_ms: int) -> None:
        if self._tasks:
            by_partition = {batch.partition: batch for batch in batches}
            for (_, number), task in self._tasks.items():
                if (batch := by_partition.get(number)) and task.job.pages:
                    task.job.pages.note(batch)
                    if task.pause is Pause.FOR_COMMIT:
                        self._report(task)

    def close(self) -> None:
        self._tasks.clear()
        if self._producer is not None:
            self._producer.flush(0.5)

    def _work(self, engine: Engine, slice_s: float) -> bool:
        """Give the tasks turns for one slice. Returns whether any could go on at once."""
        now, partitions = time.monotonic(), engine.scheduler.partitions
        stop_at = now + slice_s
        for key, task in list(self._tasks.items()):
            is_abandoned = now > task.asked_at + LEASE_S and not task.job.partition.edits
            if is_abandoned or partitions.get(key[1]) is not task.job.partition:
                del self._tasks[key]
                continue
            if time.monotonic() >= stop_at:
                return True
            del self._tasks[key]
            if self._advance(task, stop_at):
                self._tasks[key] = task
                # One edit to a transaction keeps it short.
                if task.job.partition.edits:
                    return True
        return any(task.pause is None for task in self._tasks.values())

    def _advance(self, task: _Task, stop_at: float) -> bool:
        """Returns whether the task has more to do."""
        try:
            for pause in task.steps:
                task.pause = pause
                if pause or time.monotonic() >= stop_at:
                    return True
        except (zstandard.ZstdError, msgspec.DecodeError) as error:
            raise InvariantError(f"a stored page is damaged: {error}") from error
        job = task.job
        self._send(Reply(task.request_id, job.partition.number, self._name, job.id, True, "", job.answer, self._rules))
        return False

    def _report(self, task: _Task) -> None:
        job, offset = task.job, task.job.partition.book.checkpoint.next_offset
        is_stuck, task.input_offset = task.pause is Pause.FOR_INPUT and offset == task.input_offset, offset
        obstacle = "its input is blocked, as by an open transaction" if is_stuck else ""
        so_far = Answer(counts=job.answer.counts)
        self._send(Reply(task.request_id, job.partition.number, self._name, job.id, False, obstacle, so_far))

    def _send(self, reply: Reply) -> None:
        if self._producer is None:
            self._producer = clients.producer(self._cluster, PRODUCER_TUNING | {"message.timeout.ms": 10_000})
        # A command that hears nothing asks again, and in the end says so.
        with suppress(KafkaException, BufferError):
            self._producer.produce(self._cluster.control_topic, msgspec.msgpack.encode(reply), REPLY, 0)
        self._producer.poll(0)


def _steps(job: Job, question: messages.Question) -> Steps:
    match question:
        case messages.Ping():
            job.answer.clock_ms = clock.now_ms()
        case messages.AskStats():
            yield from census.stats(job)
        case messages.AskHistogram():
            yield from census.histogram(job, question)
        case messages.AskList():
            yield from lookup.listing(job, question)
        case messages.AskIdentity():
            yield from lookup.identity(job, question)
        case messages.AskPurge():
            log.info(
                "purging", partition=job.partition.number, targets=question.selection.targets, erase=question.erase
            )
            yield from purge.purge(job, question)
        case messages.AskCount():
            yield from purge.count(job, question)
        case _:
            assert_never(question)
