"""One deployment on the lab's broker: its workers, its targets and a producer to load it."""

import shutil
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Final, Self

from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import OffsetSpec
from confluent_kafka.cimpl import NewTopic

from benchmarks.harness import arrivals
from benchmarks.harness.lab import PARTITIONS, PATIENCE_S, Lab, require
from benchmarks.harness.meter import Meter
from benchmarks.harness.timers import Input, Shape
from delay_plugin import clock
from delay_plugin.dev.process import DELAY_PLUGIN, Process, wait_for
from delay_plugin.protocol import names
from delay_plugin.protocol.names import Header
from delay_plugin.settings import HOUR_MS, Cluster

_LOADER: Final = {"linger.ms": 20, "compression.type": "lz4", "delivery.report.only.error": True}
# `stock` sends this many ahead of the worker, and has at most twice as many on the broker's disk.
_STOCK_STEP: Final = 500_000


class Rig:
    """Inside `with`, one worker runs and has every partition. A dead letter that was not expected fails the run."""

    def __init__(self, lab: Lab, *options: str, partitions: int = PARTITIONS, targets: int = 1) -> None:
        self.broker, self.partitions, self._options = lab.broker, partitions, options
        self.cluster = Cluster(self.broker.address, "b" + uuid.uuid4().hex[:8])
        self.folder = lab.folder / self.cluster.name
        self.folder.mkdir()
        self.processes: list[Process] = []
        self.expects_dead_letters = False
        self.targets = self.create_targets([str(n) for n in range(targets)], PARTITIONS if targets == 1 else 1)
        [self._marks_topic] = self.create_targets(["marks"], 1)
        self._marks = arrivals.reader(self.broker, [TopicPartition(self._marks_topic, 0, 0)])
        self._round = 0
        self._marks_seen: Counter[bytes | None] = Counter()
        self._producer = self.broker.producer(_LOADER)
        self._hidden = self.broker.producer(
            {**_LOADER, "transactional.id": self.cluster.name, "transaction.timeout.ms": PATIENCE_S * 1000}
        )

    def __enter__(self) -> Self:
        try:
            self.worker = self.launch("a")
            self._hidden.init_transactions(PATIENCE_S)
            wait_for("the input topic", lambda: self._is_running() and self.cluster.input_topic in self.broker.topics())
            self.send([])
            self.meter = Meter(self.worker.pid)
        except BaseException:
            self._close()
            raise
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None and not self.expects_dead_letters:
                require(not any(end.offset for end in self.ends([self.cluster.dlq_topic])), "there are dead letters")
        finally:
            self.meter.stop()
            self._close()

    def create_targets(self, suffixes: Sequence[str], partitions: int) -> list[str]:
        """They stamp records with the broker's clock, so that a rate can be worked out afterwards, with no reader."""
        topics = [f"to-{self.cluster.name}-{suffix}" for suffix in suffixes]
        wanted = [NewTopic(topic, partitions, config={"message.timestamp.type": "LogAppendTime"}) for topic in topics]
        for creation in self.broker.admin.create_topics(wanted, request_timeout=PATIENCE_S).values():
            creation.result()

        def have_leaders() -> bool:
            with suppress(KafkaException):
                return self.broker.topics().keys() >= set(topics) and bool(self.ends(topics))
            return False

        wait_for("the targets", have_leaders, PATIENCE_S)
        return topics

    def spawn(self, *command: str) -> Process:
        self.processes.append(Process(command, self.folder / f"{len(self.processes)}.log"))
        return self.processes[-1]

    def launch(self, disk: str) -> Process:
        where = ["--bootstrap-servers", self.broker.address, "--name", self.cluster.name, "--allow-target", "to-*"]
        state = ["--partitions", str(self.partitions), "--state-dir", str(self.folder / disk)]
        return self.spawn(*DELAY_PLUGIN, "run", *where, *state, *self._options)

    def ends(self, topics: Sequence[str]) -> list[TopicPartition]:
        counts = self.broker.topics()
        asked = {TopicPartition(topic, n): OffsetSpec.latest() for topic in topics for n in range(counts[topic])}
        answers = self.broker.admin.list_offsets(asked, request_timeout=PATIENCE_S)
        return [TopicPartition(p.topic, p.partition, answer.result().offset) for p, answer in answers.items()]

    def send(self, records: Iterable[Input]) -> None:
        """Returns once the workers have taken all of them in."""
        self._write(self._producer, records)
        self._await_marks(self._round)

    def reveal(self, records: Iterable[Input]) -> tuple[float, float]:
        """Send in one transaction, so that the worker finds a full backlog. Returns its wall and CPU seconds."""
        self._hidden.begin_transaction()
        self._write(self._hidden, records)
        cpu_s, began_at = self.meter.cpu_s(), time.monotonic()
        self._hidden.commit_transaction()
        self._await_marks(self._round)
        return time.monotonic() - began_at, self.meter.cpu_s() - cpu_s

    def stock(self, shape: Shape, count: int) -> None:
        """Load any number of timers that stay waiting, deleting input once it is read."""
        start_ms = clock.now_ms() + 6 * HOUR_MS
        for first, stop in pairwise([*range(0, count, _STOCK_STEP), count]):
            last_round, ends = self._round, self.ends([self.cluster.input_topic])
            self._write(self._producer, shape.timers(self.targets, range(first, stop), start_ms))
            self._await_marks(last_round)
            if first:
                for deletion in self.broker.admin.delete_records(ends).values():
                    deletion.result()
        self._await_marks(self._round)

    def _write(self, producer: Producer, records: Iterable[Input]) -> None:
        """The records, then in each partition a mark: a timer due at once, whose arrival shows that they were read."""
        topic, produce = self.cluster.input_topic, producer.produce
        for key, value, headers in records:
            while True:
                try:
                    produce(topic, value, key, headers=headers)  # type: ignore[arg-type]
                    break
                except BufferError:
                    producer.poll(0.01)
        require(producer.flush(PATIENCE_S) == 0, "the broker did not take the load")
        mark: list[Header] = [(names.TARGET, self._marks_topic.encode()), (names.MS, b"0")]
        self._round += 1
        for partition in range(self.partitions):
            produce(topic, b"%d" % self._round, partition=partition, headers=mark)  # type: ignore[arg-type]
        producer.flush(PATIENCE_S)

    def _await_marks(self, round_number: int) -> None:
        def arrived() -> bool:
            if self._marks_seen[b"%d" % round_number] == self.partitions:
                return True
            if self._is_running() and (mark := self._marks.poll(0.1)):
                self._marks_seen[mark.value()] += 1
            return False

        wait_for("the worker to take the load in", arrived, PATIENCE_S, every_s=0)

    def _is_running(self) -> bool:
        if not self.worker.alive:
            require(False, f"the worker ended:\n{self.worker.output[-3000:]}")
        return True

    def _close(self) -> None:
        for process in self.processes:
            process.kill()
        self._marks.close()
        self.broker.delete_topics(topic for topic in self.broker.topics() if self.cluster.name in topic)
        shutil.rmtree(self.folder)
