"""The client for asyncio."""

import asyncio
from collections import deque
from functools import partial
from typing import Any, Self, Unpack

from confluent_kafka import KafkaError, KafkaException, Message

from delay_plugin.client.base import BaseClient
from delay_plugin.client.failures import Failure, send_error
from delay_plugin.client.headers import Duration, Instant, Options, UserHeaders

_POLL_EVERY_S = 0.002


class AsyncDelayClient(BaseClient):
    """Schedules records from one event loop. Each call returns once Kafka has the record, or raises SendError."""

    def _start(self) -> None:
        self._waiting = 0
        self._reports: deque[tuple[asyncio.Future[None], KafkaError | None, Message]] = deque()
        self._poller: asyncio.Task[None] | None = None
        # Calls that find the producer's queue full go on in the order made, so a cancel cannot pass its timer.
        self._turn = asyncio.Lock()

    async def schedule(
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
        """As `DelayClient.schedule`. Cancelling the call does not take the record back."""
        await self._send(target, value, key, self._build(None, target, key, after, at, id, headers, options))

    async def replace(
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
        """As `DelayClient.replace`."""
        await self._send(target, value, key, self._build("replace", target, key, after, at, id, headers, options))

    async def cancel(self, target: str, *, key: Any, id: object) -> None:
        """As `DelayClient.cancel`."""
        await self._send(target, None, key, self._build("cancel", target, key, None, None, id, None, {}))

    async def close(self) -> None:
        """Wait for the calls under way, and refuse new ones."""
        self._closed = True
        async with self._turn:
            if self._poller is not None:
                await asyncio.shield(self._poller)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _send(self, target: str, value: Any, key: Any, headers: list[Any]) -> None:
        if self._closed:
            raise RuntimeError("this client is closed")
        if self._serializes:
            key, value = self._serialize(target, key, value, headers)
        confirmed = asyncio.get_running_loop().create_future()
        on_delivery = partial(self._report, confirmed)
        async with self._turn:
            while True:
                try:
                    self._producer.produce(self._topic, value, key, headers=headers, on_delivery=on_delivery)
                    break
                except BufferError:
                    await asyncio.sleep(_POLL_EVERY_S)
                    self._producer.poll(0)
                except KafkaException as error:
                    raise self._explain(error) from None
            self._waiting += 1
            if self._poller is None or self._poller.done():
                self._poller = asyncio.create_task(self._poll())
        await confirmed

    def _report(self, confirmed: asyncio.Future[None], error: KafkaError | None, message: Message) -> None:
        # Runs on whichever thread polls or flushes the producer, where a future must not be touched.
        self._reports.append((confirmed, error, message))

    async def _poll(self) -> None:
        while self._waiting:
            await asyncio.sleep(_POLL_EVERY_S)
            try:
                self._producer.poll(0)
            except Exception as error:
                # Someone else's callback raised. Our records' reports are still to come, and their callers wait.
                asyncio.get_running_loop().call_exception_handler({"message": "poll failed", "exception": error})
            while self._reports:
                self._waiting -= 1
                self._settle(*self._reports.popleft())

    def _settle(self, confirmed: asyncio.Future[None], error: KafkaError | None, message: Message) -> None:
        if confirmed.cancelled():
            return
        if error is None:
            confirmed.set_result(None)
        else:
            confirmed.set_exception(send_error(self._topic, error, 1, (Failure.of(error, message),)))
