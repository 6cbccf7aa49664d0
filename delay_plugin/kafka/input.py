"""Feeds the input topic to the scheduler, and keeps it told where the input ends."""

import time
from concurrent.futures import Future
from itertools import groupby
from typing import Final, cast

import structlog
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, KafkaError, KafkaException, Message
from confluent_kafka.admin import ListOffsetsResultInfo

from delay_plugin import clock
from delay_plugin.core.partition import Partition
from delay_plugin.core.scheduler import Scheduler
from delay_plugin.kafka.clients import Admin
from delay_plugin.kafka.layout_watch import LayoutWatch
from delay_plugin.kafka.reading import Reader, ask_offsets, by_partition, offset_range, read_headers
from delay_plugin.protocol.runs import Records

log = structlog.get_logger()

# Enough that the cost of a read vanishes beside that of its records, and few enough to be parsed in milliseconds.
READ_RECORDS: Final = 1000
CHUNK_BYTES: Final = 512 << 10
READ_AHEAD_FILL: Final = 2
# An answer lets timers with an id go for the next second, so this pace keeps them from ever waiting for one.
ASK_BUSY_MS: Final = 250
ASK_AHEAD_MS: Final = 700
ASK_IDLE_MS: Final = 5000
ASK_TIMEOUT_S: Final = 2.0
# Deleting a topic, creating it and writing to it takes longer than this.
RECREATION_MS: Final = 50
# How far a broker's clock may be behind this worker's.
SKEW_MS: Final = 5000

# Enough records to work on while the next fetch arrives. Each takes about a kilobyte until it is read.
_TUNING: Final = {"queued.min.messages": 8000}
_FIXED: Final = {"isolation.level": "read_committed", "auto.offset.reset": "error"}


class Input:
    def __init__(self, scheduler: Scheduler, admin: Admin, layouts: LayoutWatch) -> None:
        self._scheduler, self._admin, self._layouts = scheduler, admin, layouts
        self._topic = scheduler.settings.cluster.input_topic
        self._reader = Reader(scheduler.settings.cluster, self._topic, _TUNING, _FIXED)
        self._asked_ms = self._read_ms = 0
        # The input topic was still the same one when a record was appended at this time.
        self._same_topic_ms = 0
        self._answers: dict[int, Future[ListOffsetsResultInfo]] = {}
        # By partition: the last known end of the input.
        self.ends: dict[int, int] = {}

    @property
    def is_asking(self) -> bool:
        return bool(self._answers)

    def reset(self) -> None:
        """Call when a partition leaves the scheduler. The others go on where they were."""
        self._reader.reset()
        self._answers, self.ends, self._same_topic_ms = {}, {}, 0

    def read_ahead(self) -> bool:
        """Behind a backlog, read a little for the next transaction while this one is on its way. True if any."""
        return self._scheduler.is_full and self.read(0, 0, READ_AHEAD_FILL)

    def read(self, timeout_s: float, for_s: float, most_fill: float = 1) -> bool:
        """Wait up to `timeout_s` for records, and go on reading for up to `for_s` while there are more. True if any."""
        partitions = self._scheduler.partitions
        if len(self._reader.partitions) < len(partitions):
            self._reader.add({n: partitions[n].inbox.next_offset for n in partitions.keys() - self._reader.partitions})
            self._asked_ms = 0
        if not partitions or self._scheduler.fill >= most_fill:
            time.sleep(timeout_s)
            return False
        stop_at, has_read = None, False
        while True:
            messages, errors = self._reader.read(READ_RECORDS, 0 if stop_at else timeout_s)
            stop_at = stop_at or time.monotonic() + for_s
            runs = by_partition(messages)
            if (runs or errors) and not self._is_same_topic([run[-1] for run in runs.values()], must_ask=bool(errors)):
                self.reset()
                time.sleep(timeout_s)
                return has_read
            for number, run in runs.items():
                # The chunk is the unit of admission, so it must be small in bytes too.
                length = max(1, len(run) * CHUNK_BYTES // max(CHUNK_BYTES, sum(map(len, run))))
                for start in range(0, len(run), length):
                    self._add(number, run[start : start + length])
                has_read, self._read_ms = True, clock.now_ms()
            # Handling an error may start the reader anew, and those that followed it are then out of date.
            if any(map(self._handle_error, errors)):
                return has_read
            if len(messages) < READ_RECORDS or self._scheduler.is_full or time.monotonic() > stop_at:
                return has_read

    def check_ends(self, now_ms: int) -> None:
        partitions = self._scheduler.partitions
        for number in [number for number, answer in self._answers.items() if answer.done()]:
            answer = self._answers.pop(number)
            if answer.exception() is None and self._asked_ms <= now_ms:
                self.ends[number] = answer.result().offset
                partitions[number].inbox.note_end(self.ends[number], self._asked_ms)
        # A producer's commit marker follows its records closely, and would show as lag until it is passed.
        may_have_marker = now_ms - self._read_ms < ASK_BUSY_MS
        if may_have_marker or any(partitions[number].inbox.next_offset < end for number, end in self.ends.items()):
            for number, position in self._reader.positions().items():
                partitions[number].inbox.skip_to(position, now_ms)
        since_ms = abs(now_ms - self._asked_ms)
        if self._answers or not partitions or since_ms < ASK_BUSY_MS:
            return
        if since_ms >= ASK_IDLE_MS or any(
            p.next_due_ms() <= now_ms + ASK_AHEAD_MS or p.forwards.size_bytes for p in partitions.values()
        ):
            self._asked_ms = now_ms
            self._answers = ask_offsets(self._admin, self._topic, partitions, ASK_TIMEOUT_S)

    def _is_same_topic(self, lasts: list[Message], *, must_ask: bool) -> bool:
        """The client follows a name to a new topic, silently if that has grown past the old offset.

        Such records would be delivered again once the new topic is read from its start. They can only come after a
        pause in the append times, so a steady flow costs no question.
        """
        now_ms = clock.now_ms()
        stamps = map(Message.timestamp, lasts)
        newest_ms = max((ms if kind == TIMESTAMP_LOG_APPEND_TIME else now_ms for kind, ms in stamps), default=0)
        if must_ask or newest_ms > self._same_topic_ms + RECREATION_MS:
            if not self._layouts.has_input(self._scheduler.layout.input_id):
                return False
            self._same_topic_ms = now_ms - SKEW_MS
        self._same_topic_ms = max(self._same_topic_ms, newest_ms)
        return True

    def _add(self, number: int, messages: list[Message]) -> None:
        now_ms = clock.now_ms()
        sents_ms: list[int] = []
        for (kind, stamp_ms), alike in groupby(map(Message.timestamp, messages)):
            # A producer's own stamp may be days old, so a delay then counts from now.
            sents_ms += [stamp_ms if kind == TIMESTAMP_LOG_APPEND_TIME else now_ms] * len(list(alike))
        records = Records(
            cast("list[int]", list(map(Message.offset, messages))),
            sents_ms,
            list(map(Message.key, messages)),
            list(map(Message.value, messages)),
            read_headers(messages),
        )
        self._scheduler.partitions[number].inbox.add(records, now_ms)

    def _handle_error(self, message: Message) -> bool:
        """Returns whether the reader was reset."""
        error, partition = message.error(), self._scheduler.partitions.get(cast("int", message.partition()))
        if error is None or partition is None or error.code() not in (*_OUT_OF_RANGE, KafkaError._BAD_COMPRESSION):
            log.warning("cannot read the input", topic=self._topic, error=error and error.str())
            return False
        self.reset()
        if error.code() == KafkaError._BAD_COMPRESSION:
            # The offset is that of the batch, which comes again until each of its records has been stepped over.
            offset = max(partition.inbox.next_offset, message.offset() or 0)
            partition.inbox.refuse_unopened(offset, error.str(), clock.now_ms())
        else:
            self._find_offset_again(partition)
        return True

    def _find_offset_again(self, partition: Partition) -> None:
        try:
            low, high = offset_range(self._admin, self._topic, partition.number, ASK_TIMEOUT_S)
        except KafkaException:
            return
        inbox, where = partition.inbox, {"topic": self._topic, "partition": partition.number}
        if inbox.next_offset < low:
            log.error(
                "gap in the input: Kafka removed records before they were read",
                **where,
                first=inbox.next_offset,
                last=low - 1,
            )
            inbox.skip_to(low, clock.now_ms())
        elif inbox.next_offset > high:
            log.error("the input lost records that were already read", **where, read_to=inbox.next_offset, ends_at=high)
            inbox.restart(high, clock.now_ms())


_OUT_OF_RANGE: Final = (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION, KafkaError.OFFSET_OUT_OF_RANGE)
