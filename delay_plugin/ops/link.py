"""A command's connection to a deployment, with Kafka's errors put in plain words."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Final

from confluent_kafka import KafkaError, KafkaException, Message
from confluent_kafka.admin import TopicDescription

from delay_plugin.errors import SetupError
from delay_plugin.kafka import clients
from delay_plugin.kafka.describe import describe
from delay_plugin.kafka.reading import Reader, ask_offsets
from delay_plugin.settings import Cluster

REQUEST_S: Final = 10.0
# Reading that makes no progress for this long is given up. An open transaction ends within a minute by default.
STALL_S: Final = 75.0
SEE_ACLS: Final = "`delay-plugin topics acls --operator User:NAME` prints the rights that an operator needs."


def failure(error: KafkaError, doing: str) -> SetupError:
    hint = f" {SEE_ACLS}" if "AUTHORIZATION" in error.name() else ""
    return SetupError(f"Cannot {doing}: {error.str().rstrip('.')}.{hint}")


@contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as raised:
        raise failure(raised.args[0], doing) from None


class Link:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._admin: clients.Admin | None = None

    @property
    def admin(self) -> clients.Admin:
        if self._admin is None or self._admin.is_stranded:
            self._admin = clients.admin(self.cluster, {"retry.backoff.ms": 10})
        return self._admin

    def topic(self, name: str) -> TopicDescription:
        with explained(f"look at topic {name}"):
            found = describe(self.admin, [name], REQUEST_S)[name]
        if not isinstance(found, KafkaError):
            return found
        if found.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise SetupError(f"There is no topic {name}. Check --name; the first worker creates the topics.")
        raise failure(found, f"look at topic {name}")

    def absent(self, topics: Iterable[str]) -> list[str]:
        """Those that surely do not exist."""
        with explained("look at the topics"):
            found = describe(self.admin, set(topics), REQUEST_S).items()
        unknown = KafkaError.UNKNOWN_TOPIC_OR_PART
        return [name for name, answer in found if isinstance(answer, KafkaError) and answer.code() == unknown]

    def partitions(self, topic: str) -> range:
        return range(len(self.topic(topic).partitions))

    def offsets(self, topic: str, *, earliest: bool = False) -> dict[int, int]:
        """Where each partition ends, or begins."""
        with explained(f"get the offsets of {topic}"):
            answers = ask_offsets(self.admin, topic, self.partitions(topic), REQUEST_S, earliest=earliest)
            return {number: self.admin.result(answer).offset for number, answer in sorted(answers.items())}

    def read(
        self, topic: str, starts: Mapping[int, int], ends: Mapping[int, int], stall_s: float = STALL_S
    ) -> Iterator[list[Message]]:
        """The committed records between those offsets, in batches."""
        fixed = {"isolation.level": "read_committed", "auto.offset.reset": "earliest"}
        reader = Reader(self.cluster, topic, {"fetch.wait.max.ms": 20}, fixed)
        left = {number: start for number, start in starts.items() if start < ends[number]}
        moved_at = time.monotonic()
        try:
            reader.add(left)
            while left:
                messages = read_some(reader, topic)
                yield [message for message in messages if (message.offset() or 0) < ends[message.partition() or 0]]
                now = {n: at for n, at in reader.positions().items() if n in left and at < ends[n]}
                if now != left:
                    left, moved_at = now, time.monotonic()
                elif time.monotonic() > moved_at + stall_s:
                    raise stalled(topic, min(left))
        finally:
            reader.reset()


def read_some(reader: Reader, topic: str) -> list[Message]:
    messages, errors = reader.read(5000, 0.02)
    for message in errors:
        if (error := message.error()) and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise failure(error, f"read {topic}")
    return messages


def stalled(topic: str, partition: int) -> SetupError:
    return SetupError(
        f"Cannot read partition {partition} of {topic} to its end: it is offline, or a transaction is open on it. "
        "Run `delay-plugin doctor`, then try again."
    )
