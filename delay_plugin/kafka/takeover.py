"""Finds out where a partition's changelog ends, once its last owner can no longer add to it.

Every transaction commits a group offset for each partition that it touches, and sends that first. The broker refuses
it from a worker that has lost its place in the group. So once the offset is settled, which `committed` waits for, the
last owner has either finished or can never commit, and the changelog's end is the partition's true state.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import structlog
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from delay_plugin.kafka import clients
from delay_plugin.kafka.fencing import abort, abort_offsets
from delay_plugin.kafka.group import Receipt
from delay_plugin.kafka.reading import ask_offsets, close_later, offset_range
from delay_plugin.settings import Cluster

log = structlog.get_logger()

# A living worker's transaction ends well within this.
SETTLE_S: Final = 1.0
REQUEST_S: Final = 3.0
RECONNECT_AFTER_S: Final = 8.0
# Offsets that are still pending after so many tries belong to no open transaction.
HANGING_AFTER_TRIES: Final = 5


@dataclass(frozen=True, slots=True)
class Handover:
    changelog_start: int
    changelog_end: int
    control_range: tuple[int, int]
    receipt: Receipt | None


class Takeover:
    def __init__(self, cluster: Cluster, admin: clients.Admin, own_id: Callable[[], str]) -> None:
        self._cluster, self._admin, self._own_id = cluster, admin, own_id
        self._unsettled_since: float | None = None
        self._tries: Counter[str] = Counter()
        self._connect()

    def settle(self, numbers: list[int]) -> dict[int, Handover]:
        """For those of the partitions that are settled by now. Raises KafkaException if the cluster does not answer."""
        # Clients that lay idle through an outage may have lost their way to the cluster.
        self._unsettled_since = self._unsettled_since or time.monotonic()
        if time.monotonic() > self._unsettled_since + RECONNECT_AFTER_S:
            self.close()
            self._connect()
        self._consumer.poll(0)
        self._peeker.poll(0)
        receipts: dict[int, Receipt | None] = {}
        for owner, partitions in self._by_last_owner(numbers).items():
            try:
                offsets = self._consumer.committed(partitions, SETTLE_S)
            except KafkaException as failure:
                if failure.args[0].code() in (KafkaError._TIMED_OUT, KafkaError.UNSTABLE_OFFSET_COMMIT):
                    self._fence(owner, partitions[0].partition)
                continue
            if any(offset.error for offset in offsets):
                self._fence(owner, partitions[0].partition)
            else:
                del self._tries[owner]
            receipts |= {o.partition: Receipt.from_text(o.metadata) for o in offsets if o.error is None}
        if not receipts:
            return {}
        self._unsettled_since = None
        starts = ask_offsets(self._admin, self._cluster.changelog_topic, receipts, REQUEST_S, earliest=True)
        ends = self.changelog_ends(list(receipts))
        control_range = offset_range(self._admin, self._cluster.control_topic, 0, REQUEST_S)
        return {
            number: Handover(starts[number].result().offset, end, control_range, receipts[number])
            for number, end in ends.items()
            if starts[number].exception() is None
        }

    def changelog_ends(self, numbers: list[int]) -> dict[int, int]:
        answers = ask_offsets(self._admin, self._cluster.changelog_topic, numbers, REQUEST_S)
        return {number: answer.result().offset for number, answer in answers.items() if answer.exception() is None}

    def close(self) -> None:
        close_later(self._consumer)
        close_later(self._peeker)

    def _connect(self) -> None:
        tuning = {"retry.backoff.ms": 10}
        self._consumer = clients.consumer(self._cluster, tuning, {"isolation.level": "read_committed"})
        # Sees the last offsets without waiting for them to settle. An admin client could too, but librdkafka crashes
        # the process if one of those is told that the group's coordinator has moved.
        self._peeker = clients.consumer(self._cluster, tuning, {"isolation.level": "read_uncommitted"})
        self._unsettled_since = None

    def _by_last_owner(self, numbers: list[int]) -> dict[str, list[TopicPartition]]:
        topic = self._cluster.input_topic
        owners = defaultdict(list)
        for offset in self._peeker.committed([TopicPartition(topic, number) for number in numbers], REQUEST_S):
            receipt = Receipt.from_text(offset.metadata)
            owners[receipt.transactional_id if receipt else ""].append(TopicPartition(topic, offset.partition))
        return owners

    def _fence(self, owner: str, partition: int) -> None:
        """Abort a dead worker's transaction now, which would otherwise hold its targets' readers until it times out."""
        if not owner.startswith(f"{self._cluster.name}-"):
            return
        self._tries[owner] += 1
        if self._tries[owner] % HANGING_AFTER_TRIES == 0:
            log.warning("the group's offsets are still pending; aborting them", transactional_id=owner)
            abort_offsets(self._cluster, owner, partition, self._peeker.consumer_group_metadata(), REQUEST_S)
        elif owner != self._own_id():
            log.info("aborting the last owner's open transaction", transactional_id=owner)
            abort(self._cluster, owner, SETTLE_S)
