"""Scheduling, cancelling and retrying through a Faust app's own producer."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import timedelta
from functools import partial
from hashlib import blake2b
from pathlib import Path
from typing import Any, Unpack, cast

from aiokafka.errors import KafkaError, MessageSizeTooLargeError  # type: ignore[import-untyped]
from faust.exceptions import ProducerSendError
from faust.types import AppT, EventT, TopicT

from delay_plugin.client.failures import SendError
from delay_plugin.client.headers import (
    DEFAULT_MAX_DELAY,
    Duration,
    HeaderBuilder,
    Instant,
    Options,
    UserHeaders,
    duration_ms,
)
from delay_plugin.faust.committed import read_committed
from delay_plugin.faust.engine import cluster_of, engine_service
from delay_plugin.protocol import names
from delay_plugin.protocol.names import Header
from delay_plugin.settings import Settings

ATTEMPT = "retry-attempt"
GAVE_UP_AFTER = "retry-gave-up-after"
REASON = "retry-reason"

_INPUT_WAIT_S = 120
_log = logging.getLogger("delay_plugin")


class Delay:
    """Makes the app's agents read only committed records, and sends records later.

    Each method returns once Kafka has the record. `name` and `max_delay` are the workers' `--name` and `--max-delay`.
    """

    def __init__(self, app: AppT, *, name: str = "delay", max_delay: Duration = DEFAULT_MAX_DELAY) -> None:
        self._app = app
        self._name = name
        self._max_delay_ms = duration_ms(max_delay)
        self._builder = HeaderBuilder(name, max_delay)
        self._input_exists = False
        self._input_turn = asyncio.Lock()
        read_committed(app)

    def run_engine(
        self,
        allow_targets: Iterable[str | TopicT] | str,
        *,
        kafka: Mapping[str, Any] | None = None,
        oauth_callback: str | None = None,
        state_dir: str | Path | None = None,
        **settings: Any,
    ) -> Delay:
        """Run a worker inside `faust worker`. `settings` are further fields of `Settings`."""
        targets = [allow_targets] if isinstance(allow_targets, str | TopicT) else list(allow_targets)

        def configured() -> Settings:
            return Settings(
                cluster_of(self._app, self._name, kafka or {}, oauth_callback),
                tuple(target if isinstance(target, str) else target.get_topic_name() for target in targets),
                Path(state_dir or self._app.conf.appdir / f"{self._name}-state").expanduser(),
                max_delay_ms=self._max_delay_ms,
                **settings,
            )

        self._app.service(engine_service(self._app, configured))
        return self

    async def schedule(
        self,
        target: TopicT | str,
        value: Any,
        *,
        key: Any = None,
        after: Duration | None = None,
        at: Instant | None = None,
        id: object = None,
        headers: UserHeaders | None = None,
        **options: Unpack[Options],
    ) -> None:
        """As `DelayClient.schedule`, with the target topic's serializers."""
        await self._request(None, target, value, key, after, at, id, headers, options)

    async def replace(self, target: TopicT | str, value: Any, *, key: Any, id: object, **arguments: Any) -> None:
        """As `schedule`, in place of any timer with this target, key and id."""
        after, at, headers = (arguments.pop(name, None) for name in ("after", "at", "headers"))
        await self._request("replace", target, value, key, after, at, id, headers, arguments)

    async def cancel(self, target: TopicT | str, *, key: Any, id: object) -> None:
        await self._request("cancel", target, None, key, None, None, id, None, {})

    @staticmethod
    def attempt(event: EventT[Any]) -> int:
        """1 for an event's first arrival, 2 for its first retry, and so on."""
        number = dict(event.message.headers or ()).get(ATTEMPT) or b""
        return max(1, int(number)) if number.isdigit() and len(number) < 10 else 1

    async def retry(
        self,
        event: EventT[Any],
        *,
        give_up_to: TopicT | str,
        attempts: int = 5,
        backoff: Duration = "1s",
        factor: float = 2,
        max_backoff: Duration = "1h",
        jitter: Duration | None = None,
        to: TopicT | str | None = None,
        reason: str | None = None,
    ) -> bool:
        """Send the event's bytes back to its topic, or `to`, later. Await it before taking the next event.

        If this was the last of `attempts`, send them to `give_up_to` now and return False.
        """
        first_ms, longest_ms = duration_ms(backoff), duration_ms(max_backoff)
        if attempts < 1 or factor < 1 or min(first_ms, longest_ms) <= 0:
            raise ValueError("attempts and factor must be at least 1, and backoff and max_backoff above zero")
        message, attempt = event.message, self.attempt(event)
        headers = _carried_over(message.headers)
        if reason is not None:
            headers.append((REASON, reason[:1000].encode(errors="replace")))
        if attempt >= attempts:
            headers.append((GAVE_UP_AFTER, b"%d" % attempt))
            await _persist(partial(self._give_up, self._topic(give_up_to), message.key, message.value, headers))
            return False

        headers.append((ATTEMPT, b"%d" % (attempt + 1)))
        try:
            wait_ms = min(first_ms * float(factor) ** (attempt - 1), longest_ms)
        except OverflowError:
            wait_ms = longest_ms
        # After a crash Faust handles the event again. The same id makes its second retry a duplicate.
        source = f"{self._app.conf.id} {message.topic} {message.partition} {message.offset} {message.timestamp}"
        timer_id = None if message.key is None else "retry-" + blake2b(source.encode(), digest_size=16).hexdigest()
        target = message.topic if to is None else self._topic(to).get_topic_name()
        options = {"jitter": jitter, "partition": message.partition if target == message.topic else None}
        after = timedelta(milliseconds=wait_ms)
        built = self._builder.build(None, target, message.key, after, None, timer_id, headers, options)
        await _persist(partial(self._to_input, message.key, message.value, built))
        return True

    async def _give_up(self, topic: Any, key: bytes | None, value: bytes | None, headers: list[Header]) -> None:
        if topic.internal:
            await topic.maybe_declare()
        await self._produce(topic.get_topic_name(), key, value, headers)

    async def _request(
        self,
        action: str | None,
        target: TopicT | str,
        value: Any,
        key: Any,
        after: Duration | None,
        at: Instant | None,
        timer_id: object,
        headers: UserHeaders | None,
        options: Mapping[str, Any],
    ) -> None:
        topic = self._topic(target)
        # As `topic.send` does it, but on a copy, since a schema may add headers.
        opened = dict(headers or {}) if headers is None or isinstance(headers, Mapping) else list(headers)
        raw_key, opened = topic.prepare_key(key, None, None, opened)
        raw_value = None
        if action != "cancel":
            raw_value, opened = topic.prepare_value(value, None, None, opened)
        built = self._builder.build(action, topic.get_topic_name(), raw_key, after, at, timer_id, opened, options)
        await self._to_input(raw_key, raw_value, built)

    def _topic(self, target: TopicT | str) -> Any:
        return self._app.topic(target) if isinstance(target, str) else target

    async def _to_input(self, key: bytes | None, value: bytes | None, headers: Any) -> None:
        if not self._input_exists or self._input_turn.locked():
            async with self._input_turn:
                await self._wait_for_input()
        await self._produce(self._builder.input_topic, key, value, headers)

    async def _wait_for_input(self) -> None:
        """Asked for by name, the topic would be created with the broker's defaults before a worker could do it."""
        deadline = time.monotonic() + _INPUT_WAIT_S
        await self._app.maybe_start_producer()
        while not self._input_exists:
            metadata = await cast(Any, self._app.producer)._ensure_producer().client.fetch_all_metadata()
            if self._builder.input_topic in metadata.topics():
                self._input_exists = True
            elif time.monotonic() > deadline:
                raise SendError(f"{self._builder.input_topic} does not exist; call run_engine, or start a worker")
            else:
                await asyncio.sleep(0.25)

    async def _produce(self, topic: str, key: bytes | None, value: bytes | None, headers: Any) -> None:
        producer = await self._app.maybe_start_producer()
        await producer.send_and_wait(topic, key, value, None, None, headers)


async def _persist(send: Callable[[], Awaitable[None]]) -> None:
    """Faust acknowledges an event even when its agent raises, so an error let through here would lose the event."""
    while True:
        try:
            return await send()
        except (KafkaError, ProducerSendError, SendError) as error:
            if isinstance(error.__cause__ or error, MessageSizeTooLargeError):
                raise
            _log.warning("cannot pass on a failed event, and will try again: %r", error)
            await asyncio.sleep(1)


def _carried_over(headers: Any) -> list[Header]:
    """The event's own headers, without those that describe an earlier trip or would steer this one."""
    return [
        (name, value)
        for name, value in (headers.items() if isinstance(headers, Mapping) else headers or ())
        if name not in (ATTEMPT, GAVE_UP_AFTER, REASON) and name not in names.DELAYED_NAMES and not names.meant(name)
    ]
