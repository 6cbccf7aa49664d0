"""Puts a question to the owner of every partition, and gathers the replies."""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final

import msgspec
from confluent_kafka import ConsumerGroupState, KafkaError, KafkaException, Message, Producer

from delay_plugin.errors import SetupError
from delay_plugin.kafka import clients
from delay_plugin.kafka.reading import Reader
from delay_plugin.ops.link import REQUEST_S, Link, explained, failure, read_some
from delay_plugin.ops.messages import REPLY, REQUEST, Question, Reply, Request

ASK_AGAIN_S: Final = 1.0
# Commands and workers repeat themselves anyway, so idempotence would only add a round trip.
PRODUCER_TUNING: Final = {"enable.idempotence": False, "linger.ms": 0, "socket.nagle.disable": True}

_READER_FIXED: Final = {"isolation.level": "read_uncommitted", "auto.offset.reset": "earliest"}


@dataclass
class Gathered:
    partitions: int
    # By partition: the reply that finished it, or why there is none.
    done: dict[int, Reply] = field(default_factory=dict)
    missing: dict[int, str] = field(default_factory=dict)
    # By job: its latest reply, also if a handover cut it short.
    attempts: dict[str, Reply] = field(default_factory=dict)
    obstacles: dict[int, str] = field(default_factory=dict)


Watcher = Callable[[Gathered], None]


class Exchange:
    def __init__(self, link: Link) -> None:
        self._link, self._topic = link, link.cluster.control_topic

    @cached_property
    def _producer(self) -> Producer:
        return clients.producer(self._link.cluster, PRODUCER_TUNING | {"message.timeout.ms": int(REQUEST_S * 1000)})

    def post(self, kind: bytes | None, value: bytes | None) -> Message:
        """Write a control record and return the broker's receipt."""
        reports: list[tuple[KafkaError | None, Message]] = []
        with explained(f"write to {self._topic}"):
            self._producer.produce(self._topic, value, kind, 0, on_delivery=lambda *report: reports.append(report))
            while not reports:
                self._producer.poll(0.01)
        error, message = reports[0]
        if error is not None:
            raise failure(error, f"write to {self._topic}")
        return message

    def ask(self, question: Question, patience_s: float, watch: Watcher | None = None) -> Gathered:
        """Waits for as long as a partition is at work, and `patience_s` for one that is silent or held up."""
        numbers = self._link.partitions(self._link.cluster.input_topic)
        gathered, request_id = Gathered(len(numbers)), uuid.uuid4().hex
        reader = Reader(self._link.cluster, self._topic, {}, _READER_FIXED)
        asked_at, heard_at = -ASK_AGAIN_S, dict.fromkeys(numbers, time.monotonic())
        try:
            while heard_at and (now := time.monotonic()) < max(heard_at.values()) + patience_s:
                if now >= asked_at + min(ASK_AGAIN_S, patience_s / 2):
                    request = Request(request_id, list(heard_at), question)
                    asked_at, receipt = now, self.post(REQUEST, msgspec.msgpack.encode(request))
                    if not reader.partitions:
                        reader.add({0: receipt.offset() or 0})
                for reply in self._replies(reader, request_id):
                    if reply.partition in heard_at:
                        _note(reply, gathered, heard_at)
                        if watch:
                            watch(gathered)
        finally:
            reader.reset()
        if heard_at:
            silence = self._explain_silence()
            gathered.missing = {n: gathered.obstacles.get(n) or silence for n in heard_at}
        return gathered

    def _replies(self, reader: Reader, request_id: str) -> list[Reply]:
        values = [message.value() or b"" for message in read_some(reader, self._topic) if message.key() == REPLY]
        try:
            return [msgspec.msgpack.decode(value, type=Reply) for value in values if request_id.encode() in value]
        except msgspec.DecodeError as error:
            raise SetupError(f"Cannot read a worker's reply ({error}). Use the release that the workers run.") from None

    def _explain_silence(self) -> str:
        admin, group = self._link.admin, self._link.cluster.group
        # Describing the group would say more, but librdkafka may crash if a coordinator hangs up during such a call.
        with suppress(KafkaException):
            listed = admin.result(admin.list_consumer_groups(request_timeout=2))
            state = next((found.state for found in listed.valid if found.group_id == group), None)
            if state is ConsumerGroupState.STABLE:
                return "its worker is restoring, or has just stopped"
            if state not in (None, ConsumerGroupState.EMPTY):
                return "between workers"
            if not listed.errors:
                return "no worker is running"
        return "no answer"


def _note(reply: Reply, gathered: Gathered, heard_at: dict[int, float]) -> None:
    gathered.obstacles.pop(reply.partition, None)
    if reply.job:
        gathered.attempts[reply.job] = reply
    if reply.is_done:
        gathered.done[reply.partition] = reply
        del heard_at[reply.partition]
    elif reply.obstacle:
        gathered.obstacles[reply.partition] = reply.obstacle
    else:
        heard_at[reply.partition] = time.monotonic()
