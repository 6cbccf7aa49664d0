"""Commits batches to Kafka, each set in one transaction, and says how it went."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any, Final, cast

import structlog
from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from delay_plugin import clock
from delay_plugin.core.batch import Batch
from delay_plugin.core.gates import Failure, Targets
from delay_plugin.core.layout import Layout
from delay_plugin.core.outgoing import Delivery, Record, Send
from delay_plugin.errors import SetupError
from delay_plugin.kafka import clients
from delay_plugin.kafka.failures import GROUP_ERRORS, PRODUCER_FAILURES, RECORD_ERRORS, error_of, failures_of
from delay_plugin.kafka.fencing import abort_later
from delay_plugin.kafka.group import Receipt
from delay_plugin.overlap import overlapped
from delay_plugin.protocol.names import Header
from delay_plugin.settings import Cluster
from delay_plugin.store.folder import StateFolder

log = structlog.get_logger()

# A transaction that makes no progress for this long is given up, since every target in it waits meanwhile.
STALL_S: Final = 2.0
COMMIT_S: Final = 5.0
# An id stays blocked while a partition in its last transaction is offline. After this long, a fresh one is taken.
SAME_ID_S: Final = 1.5
FRESH_ID_S: Final = 10.0
BATCH_BYTES: Final = 1_000_000
# A batch is decided at most a few milliseconds ahead. Further than this, the clock has been set back.
LONGEST_WAIT_MS: Final = 100
# With less than this left to wait, sending in two parts would only delay the second.
SPARE_MS: Final = 8

_TUNING: Final = {
    # The broker turns a transaction away while it writes the last one's markers. By default that costs 100 ms.
    "retry.backoff.ms": 1,
    "retry.backoff.max.ms": 100,
    # A commit does not wait for this. Behind a backlog it lets batches fill, and the broker wakes less often.
    "linger.ms": 30,
    "transaction.timeout.ms": 10_000,
    "topic.metadata.refresh.interval.ms": 10_000,
    "socket.nagle.disable": True,
    "batch.size": BATCH_BYTES,
}
# The core bounds a transaction and checks sizes; the client must refuse nothing.
_FIXED: Final = {
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 2**31 - 1,
    "message.max.bytes": 1_000_000_000,
    "delivery.report.only.error": True,
}

_CANNOT_TRANSACT: Final = (
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError._UNSUPPORTED_FEATURE,
)
_FENCED: Final = (KafkaError._FENCED, KafkaError._FATAL)
# What `produce` itself raises for a topic that the client already knows to be wrong.
_UNKNOWN: Final = (KafkaError._UNKNOWN_TOPIC, KafkaError._UNKNOWN_PARTITION, KafkaError.TOPIC_AUTHORIZATION_FAILED)


class Result(Enum):
    COMMITTED = "committed"
    ABORTED = "aborted"
    # The commit was asked for and no answer came. Only the changelog can tell.
    IN_DOUBT = "in doubt"


@dataclass(frozen=True, slots=True)
class Outcome:
    result: Result
    failures: tuple[Failure, ...] = ()


class _Stalled(Exception):
    pass


class _ClockWentBack(Exception):
    pass


def _discard(producer: Producer, timeout_s: float = 1) -> None:
    with suppress(*PRODUCER_FAILURES):
        producer.purge(blocking=False)
        producer.flush(timeout_s)


class Transactions:
    def __init__(self, cluster: Cluster, folder: StateFolder, targets: Targets) -> None:
        self._cluster, self._folder, self._targets = cluster, folder, targets
        self._batch_bytes = int(cluster.kafka.get("batch.size", BATCH_BYTES))
        # By topic: the first error that a delivery report gave in this transaction.
        self._errors: dict[str, KafkaError] = {}
        self._unflushed_bytes: dict[str, int] = {}
        self._is_ready = False
        self._connect(folder.identity.transactional_id or folder.new_transactional_id(), FRESH_ID_S)

    def is_ready(self, timeout_s: float) -> bool:
        """Whether a transaction can begin. If not, works toward that for up to `timeout_s`."""
        try:
            # It raises a fatal error that came since the last call.
            self._producer.poll(0)
            if not self._is_ready:
                self._producer.init_transactions(timeout_s)
                self._is_ready = True
        except PRODUCER_FAILURES as failure:
            error = error_of(failure)
            if error.code() in _CANNOT_TRANSACT:
                raise SetupError(
                    f"Kafka refuses this worker's transactions: {error.str()}. "
                    "`delay-plugin topics acls` prints the rights that a worker needs."
                ) from None
            if not error.retriable() or time.monotonic() > self._give_up_at:
                self.reconnect(fresh_id=True)
        return self._is_ready

    def reconnect(self, *, fresh_id: bool = False) -> None:
        """Start over with a new producer. Under the same id, that aborts whatever the old one left open."""
        self.close()
        if fresh_id:
            self._connect(self._folder.new_transactional_id(), FRESH_ID_S)
        else:
            self._connect(self.transactional_id, SAME_ID_S)

    def close(self) -> None:
        self._is_ready = False
        threading.Thread(target=_discard, args=(self._producer,), name="close", daemon=True).start()

    def commit(
        self, batches: list[Batch], layout: Layout, proof: Any, not_before_ms: int, meanwhile: Callable[[], bool]
    ) -> Outcome:
        """`meanwhile` is called while the broker is waited for, until it returns False."""
        self._errors.clear()
        self._unflushed_bytes.clear()
        try:
            self._producer.begin_transaction()
            overlapped(lambda: self._send_offsets(batches, layout, proof), meanwhile)
            self._send_records(batches, layout, not_before_ms)
            # Not on another thread: a flush takes the interpreter once for each record.
            while self._producer.flush(0) and meanwhile():
                pass
            self._flush()
        except (*PRODUCER_FAILURES, _Stalled, _ClockWentBack) as failure:
            return self._abort(failure)
        try:
            overlapped(self._end, meanwhile)
        except PRODUCER_FAILURES as failure:
            error = error_of(failure)
            # Without a failed record to explain it, even an error that asks for an abort may follow a lost answer.
            if error.txn_requires_abort() and self._errors:
                return self._abort(failure)
            log.warning("a commit is in doubt; reading its outcome from the changelog", error=error.str())
            self.reconnect(fresh_id=error.fatal())
            return Outcome(Result.IN_DOUBT)
        return Outcome(Result.COMMITTED)

    def _connect(self, transactional_id: str, patience_s: float) -> None:
        self.transactional_id, self._give_up_at = transactional_id, time.monotonic() + patience_s
        errors = self._errors = {}

        def report(error: KafkaError, message: Message) -> None:
            errors.setdefault(message.topic() or "", error)

        fixed = _FIXED | {"transactional.id": transactional_id, "on_delivery": report}
        self._producer = clients.producer(self._cluster, _TUNING, fixed)

    def _send_offsets(self, batches: list[Batch], layout: Layout, proof: Any) -> None:
        """This is the fence, so it is for every partition touched, even if it read nothing, and it comes first."""
        offsets = [
            TopicPartition(
                self._cluster.input_topic,
                batch.partition,
                batch.next_offset,
                Receipt(self.transactional_id, layout.changelog_id, batch.commits).to_text(),
            )
            for batch in batches
        ]
        self._producer.send_offsets_to_transaction(offsets, proof, COMMIT_S)

    def _send_records(self, batches: list[Batch], layout: Layout, not_before_ms: int) -> None:
        cluster = self._cluster
        for batch in batches:
            changes = (Record(key, value, []) for key, value in batch.changelog.items())
            self._send_all(cluster.changelog_topic, batch.partition, changes, layout.changelog_max_bytes)
            self._send_all(cluster.control_topic, 0, batch.control, layout.control_max_bytes)
        deliveries = [delivery for batch in batches for delivery in batch.deliveries]
        if not_before_ms - (now_ms := clock.now_ms()) >= SPARE_MS:
            # A partition's first record in a transaction costs the broker most. Those that are due pay that meanwhile.
            parts = [delivery.split(now_ms) for delivery in deliveries]
            self._deliver(due for due, _ in parts)
            deliveries = [rest for _, rest in parts]
        while (early_ms := not_before_ms - clock.now_ms()) > 0:
            if early_ms > LONGEST_WAIT_MS:
                raise _ClockWentBack
            # Each partition is a request of its own. Those that can go early are out of the deliveries' way.
            wait = self._producer.flush if early_ms > 1 and len(self._producer) else time.sleep
            wait(max(0.0002, (early_ms - 1) / 1000))
        self._deliver(deliveries)
        for batch in batches:
            self._send_all(cluster.dlq_topic, -1, batch.letters, layout.dlq_max_bytes)

    def _deliver(self, deliveries: Iterable[Delivery]) -> None:
        for delivery in deliveries:
            target = self._targets.get(delivery.target)
            try:
                delivery.send(self._sender(target.max_bytes if target else None))
            except KafkaException as failure:
                if failure.args[0].code() in _UNKNOWN:
                    self._errors.setdefault(delivery.target, failure.args[0])
                raise

    def _send_all(self, topic: str, partition: int, records: Iterable[Record], max_bytes: int) -> None:
        send = self._sender(max_bytes)
        for key, value, headers in records:
            send(topic, value, key, partition, None, None, 0, headers)

    def _sender(self, max_bytes: int | None) -> Send:
        """A topic's size limit is on a batch of records, and the client has one batch size for all topics."""
        produce = self._producer.produce
        if max_bytes is None or max_bytes >= self._batch_bytes:
            return cast("Send", produce)

        def send_in_small_batches(
            topic: str, value: bytes | None, key: bytes | None, partition: int, *rest: Any
        ) -> None:
            headers: list[Header] = rest[-1]
            size_bytes = Record(key, value, headers).wire_bytes()
            if self._unflushed_bytes.get(topic, 0) + size_bytes > max_bytes:
                self._flush()
            self._unflushed_bytes[topic] = self._unflushed_bytes.get(topic, 0) + size_bytes
            produce(topic, value, key, partition, *rest)

        return send_in_small_batches

    def _flush(self) -> None:
        waiting, moved_at = len(self._producer), time.monotonic()
        while left := self._producer.flush(STALL_S / 20):
            if left < waiting:
                waiting, moved_at = left, time.monotonic()
            elif time.monotonic() > moved_at + STALL_S:
                raise _Stalled
        self._unflushed_bytes.clear()

    def _end(self) -> None:
        self._producer.commit_transaction(COMMIT_S)

    def _abort(self, cause: Exception) -> Outcome:
        error = error_of(cause) if isinstance(cause, PRODUCER_FAILURES) else None
        if isinstance(cause, _Stalled):
            # The reports of what is thrown away say which topics were stuck.
            _discard(self._producer, 0.2)
        errors, own_topics = dict(self._errors), self._cluster.own_topics
        failures = failures_of(error, errors, own_topics, stalled=isinstance(cause, _Stalled))
        is_routine = isinstance(cause, _ClockWentBack) or (error is not None and error.code() in GROUP_ERRORS)
        if not is_routine:
            reason = error.str() if error else "no answer in time"
            log.warning("a transaction was aborted and will be redone", error=reason, topics=sorted(errors)[:10])
        if isinstance(cause, _Stalled):
            # The abort cannot end while a partition is stuck, and until then it blocks the id.
            abort_later(self._cluster, self.transactional_id, self._targets, errors.keys() - set(own_topics))
            self.reconnect(fresh_id=True)
        # After anything else, what the producer has cached of topics and coordinators may be what is wrong.
        elif is_routine or any(report.code() in RECORD_ERRORS for report in errors.values()):
            try:
                self._producer.abort_transaction(STALL_S)
            except PRODUCER_FAILURES:
                self.reconnect()
        else:
            # A fenced producer shares its id with another worker, as when a state folder was copied.
            self.reconnect(fresh_id=error is not None and (error.fatal() or error.code() in _FENCED))
        return Outcome(Result.ABORTED, failures)
