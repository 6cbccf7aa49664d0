"""The client for ordinary Python code."""

import atexit
import logging
import threading
from typing import Any, Self, Unpack

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from delay_plugin.client.base import BaseClient
from delay_plugin.client.failures import Failure, SendError, send_error
from delay_plugin.client.headers import Duration, Instant, Options, UserHeaders
from delay_plugin.protocol.names import Header

_log = logging.getLogger("delay_plugin")
# Delivery reports hold their records' memory until they are polled.
_POLL_EVERY_RECORDS = 256
_POLL_EVERY_S = 0.5
_KEPT_FAILURES = 1000


class _Reports:
    """Failed sends since they were last raised."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._count = 0
        self._kept: list[Failure] = []

    def add(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            return
        with self._lock:
            self._count += 1
            count = self._count
            if count <= _KEPT_FAILURES:
                self._kept.append(Failure.of(error, message))
        # The 1st, 2nd, 4th and so on: an outage does not flood the log, and a program that never flushes still hears.
        if count.bit_count() == 1:
            _log.error("%s", send_error(message.topic() or "", error, count))

    def raise_any(self, topic: str) -> None:
        with self._lock:
            count, kept = self._count, tuple(self._kept)
            self._count, self._kept = 0, []
        if count:
            raise send_error(topic, kept[0].error, count, kept)


class DelayClient(BaseClient):
    """Schedules records. Like `produce`, each call only queues one; `flush` waits for Kafka. Threads may share it."""

    def _reporting(self) -> dict[str, Any]:
        return {"delivery.report.only.error": True}

    def _start(self) -> None:
        self._failed = _Reports()
        self._on_delivery = self._failed.add
        self._positional = type(self._producer) is Producer
        self._until_poll = _POLL_EVERY_RECORDS
        self._closing = threading.Event()
        if self._owns_producer:
            self._poller = threading.Thread(target=self._poll, name="delay-client", daemon=True)
            self._poller.start()
            atexit.register(self.close)

    def schedule(
        self,
        target: str,
        value: Any,
        *,
        key: Any = None,
        after: Duration | None = None,
        at: Instant | None = None,
        id: object = None,
        headers: UserHeaders | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Deliver `value` to the topic `target` later. Raises Refusal for what a worker would dead-letter."""
        self._send(target, value, key, self._build(None, target, key, after, at, id, headers, options))

    def replace(
        self,
        target: str,
        value: Any,
        *,
        key: Any,
        id: object,
        after: Duration | None = None,
        at: Instant | None = None,
        headers: UserHeaders | None = None,
        **options: Unpack[Options],
    ) -> None:
        """As `schedule`, in place of any timer with this target, key and id."""
        self._send(target, value, key, self._build("replace", target, key, after, at, id, headers, options))

    def cancel(self, target: str, *, key: Any, id: object) -> None:
        """Cancel the timer with this target, key and id."""
        self._send(target, None, key, self._build("cancel", target, key, None, None, id, None, {}))

    def flush(self, timeout_s: float | None = None) -> None:
        """Wait for Kafka. Raises SendError if a record failed since the last flush, or is still unconfirmed."""
        waiting = self._producer.flush(-1 if timeout_s is None else timeout_s)
        self._failed.raise_any(self._topic)
        if waiting:
            raise SendError(f"{waiting} still unconfirmed by Kafka after {timeout_s} s; flush again to wait", waiting)

    def close(self) -> None:
        """Flush and stop. A producer that was passed in stays usable."""
        if self._closed:
            return
        self._closed = True
        if self._owns_producer:
            atexit.unregister(self.close)
            self._closing.set()
            self._poller.join()
        self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send(self, target: str, value: Any, key: Any, headers: list[Header]) -> None:
        if self._closed:
            raise RuntimeError("this client is closed")
        if self._serializes:
            key, value = self._serialize(target, key, value, headers)
        while True:
            try:
                if self._positional:
                    # Partition, callback, its alias, timestamp. Keywords would cost as much as all our checks.
                    self._producer.produce(self._topic, value, key, -1, self._on_delivery, None, 0, headers)
                else:
                    self._producer.produce(self._topic, value, key, headers=headers, on_delivery=self._on_delivery)
                break
            except BufferError:
                # The queue is full. Its records are sent or time out, so the wait ends.
                self._producer.poll(0.01)
            except KafkaException as error:
                raise self._explain(error) from None
        self._until_poll -= 1
        if self._until_poll <= 0:
            self._until_poll = _POLL_EVERY_RECORDS
            self._producer.poll(0)

    def _poll(self) -> None:
        while not self._closing.wait(_POLL_EVERY_S):
            self._producer.poll(0)
