"""Aborts a transaction from outside, by taking its id."""

import threading
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any, Final

from confluent_kafka import Producer, TopicPartition

from delay_plugin.core.gates import Targets
from delay_plugin.kafka import clients
from delay_plugin.kafka.failures import PRODUCER_FAILURES
from delay_plugin.settings import Cluster

# A cluster takes up to 10 s to drop a dead broker.
PATIENCE_S: Final = 12.0
LOOK_EVERY_S: Final = 0.25


def abort(cluster: Cluster, transactional_id: str, timeout_s: float) -> None:
    """If it fails, the transaction's own timeout does the same."""
    with suppress(*PRODUCER_FAILURES):
        _take_id(cluster, transactional_id, timeout_s)


def abort_offsets(cluster: Cluster, transactional_id: str, partition: int, group: Any, timeout_s: float) -> None:
    """Settle group offsets that a finished transaction has left pending.

    A broker that crashes during a commit can finish it without the marker for the offsets, and no timeout ends that.
    The id's next marker there does, so this aborts a transaction that has nothing but an offset.
    """
    with suppress(*PRODUCER_FAILURES):
        producer = _take_id(cluster, transactional_id, timeout_s)
        producer.begin_transaction()
        with suppress(*PRODUCER_FAILURES):
            producer.send_offsets_to_transaction([TopicPartition(cluster.input_topic, partition, 0)], group, timeout_s)
        producer.abort_transaction(timeout_s)


def abort_later(cluster: Cluster, transactional_id: str, targets: Targets, stuck: Collection[str]) -> None:
    """On a thread: at once, unless a stuck target may be about to fall below its minimum of in-sync replicas.

    A marker written to it before then is never acknowledged, and for 30 s its broker gets no other transaction's.
    """

    def run() -> None:
        give_up_at = time.monotonic() + PATIENCE_S
        while time.monotonic() < give_up_at and (falling := list(filter(may_fall, stuck))):
            targets.refresh(falling)
            time.sleep(LOOK_EVERY_S)
        abort(cluster, transactional_id, PATIENCE_S)

    def may_fall(name: str) -> bool:
        return (target := targets.get(name)) is not None and target.needs_every_follower

    threading.Thread(target=run, name="abort", daemon=True).start()


def _take_id(cluster: Cluster, transactional_id: str, timeout_s: float) -> Producer:
    tuning = {"transaction.timeout.ms": 10_000, "retry.backoff.ms": 10}
    producer = clients.producer(cluster, tuning, {"transactional.id": transactional_id})
    producer.init_transactions(timeout_s)
    return producer
