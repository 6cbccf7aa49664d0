"""Membership of the consumer group, which shares the partitions out and fences a worker that has lost one."""

from collections.abc import Callable
from typing import Any, Final

import msgspec
from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from delay_plugin.errors import SetupError
from delay_plugin.kafka import clients
from delay_plugin.kafka.reading import close_later, is_denied
from delay_plugin.settings import Cluster

_TUNING: Final = {
    # The shortest that brokers allow by default. It is how long a killed worker's partitions lie idle.
    "session.timeout.ms": 6000,
    # A member hears of a rebalance in the answer to a heartbeat.
    "heartbeat.interval.ms": 400,
    "max.poll.interval.ms": 60_000,
    "topic.metadata.refresh.interval.ms": 5000,
    "coordinator.query.interval.ms": 5000,
    "partition.assignment.strategy": "cooperative-sticky",
}


class Receipt(msgspec.Struct):
    """The metadata of a committed offset: what the next owner can check the changelog against, and whom to fence."""

    transactional_id: str
    changelog_id: str
    commits: int

    def to_text(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_text(cls, text: str | None) -> Receipt | None:
        """None for an offset that no worker committed."""
        try:
            return msgspec.json.decode(text or "", type=cls)
        except msgspec.DecodeError:
            return None


class Group:
    """Its consumer fetches nothing: input is read from each partition's checkpoint, by a consumer of its own."""

    def __init__(self, cluster: Cluster, on_assign: Callable[[int], None], on_revoke: Callable[[int], None]) -> None:
        self._cluster, self._on_assign, self._on_revoke = cluster, on_assign, on_revoke
        self.has_joined = False
        self._consumer = clients.consumer(cluster, _TUNING, {"enable.auto.commit": False})
        self._consumer.subscribe([cluster.input_topic], self._assigned, self._revoked, self._revoked)

    def poll(self) -> None:
        while (message := self._consumer.poll(0)) is not None:
            if (error := message.error()) and (is_denied(error) or error.fatal()):
                raise SetupError(
                    f"Cannot take part in consumer group {self._cluster.group}: {error.str()}. "
                    "`delay-plugin topics acls` prints the rights that a worker needs."
                )

    def proof(self) -> Any:
        """What a transaction shows to prove that this worker still has its partitions."""
        # The broker checks only the generation. Serving revocations after reading it makes sure that the partitions
        # that are left were ours in that generation.
        metadata = self._consumer.consumer_group_metadata()
        self.poll()
        return metadata

    def leave(self) -> None:
        self._on_assign = self._on_revoke = lambda _: None
        close_later(self._consumer).join(3)

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.has_joined = True
        consumer.incremental_assign([TopicPartition(p.topic, p.partition, OFFSET_END) for p in partitions])
        consumer.pause(partitions)
        for partition in partitions:
            self._on_assign(partition.partition)

    def _revoked(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for partition in partitions:
            self._on_revoke(partition.partition)
