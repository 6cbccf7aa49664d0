"""Delivery as a share of what Python can produce at all."""

import time
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Final

from benchmarks.harness import arrivals
from benchmarks.harness.lab import Lab
from benchmarks.harness.rig import Rig
from benchmarks.harness.table import Row
from benchmarks.harness.timers import KEY, Shape, values
from benchmarks.harness.wave import Cost, wave
from delay_plugin import clock
from delay_plugin.kafka import clients
from delay_plugin.protocol import names
from delay_plugin.worker.worker import tune_interpreter

_TRANSACTION_RECORDS: Final = 50_000
_SCATTER_PER_MS: Final = 1000
# Time for the worker to sort the scatter's pages.
_NOTICE_MS: Final = 30_000
_PRODUCER: Final = {
    "linger.ms": 20,
    "retry.backoff.ms": 1,
    "queue.buffering.max.messages": 0,
    "delivery.report.only.error": True,
}


def run(lab: Lab) -> Iterator[Row]:
    # Without the worker's settings for memory, the loop would be slower than it need be, and flatter the worker.
    tune_interpreter()
    with Rig(lab) as rig:
        # The first pass warms the broker up.
        bare = min((_bare_loop(rig, lab.count) for _ in range(3)), key=lambda cost: cost.wall_s)
    yield _row("bare produce() loop, best of 3", bare, bare)
    scatter = Shape(spread_ms=lab.count // _SCATTER_PER_MS)
    cases = ("burst", Shape(), 0), ("scatter", scatter, 0), ("scatter, sent ahead", scatter, _NOTICE_MS)
    for label, shape, notice_ms in cases:
        if lab.wants(label):
            with Rig(lab) as rig:
                yield _row(label, wave(rig, shape, lab.count, notice_ms=notice_ms).delivery, bare)


def _bare_loop(rig: Rig, count: int) -> Cost:
    """Keys, values and one list of headers are made beforehand: all that is timed is the client and the broker."""
    [target], now_ms = rig.targets, clock.now_ms()
    records = zip([KEY.pack(number, now_ms) for number in range(count)], cycle(values(200)))
    # As long as a real one: a topic id, a partition and a sequence number.
    delivery_id = b"%s:0:%d" % (b"x" * 22, count)
    headers = [(names.DELAYED_DUE, b"%d" % now_ms), (names.DELAYED_DELIVERY_ID, delivery_id)]
    producer = clients.producer(rig.cluster, _PRODUCER, {"transactional.id": "bare"})
    producer.init_transactions()
    producer.list_topics(target)
    produce, starts = producer.produce, rig.ends(rig.targets)
    began_at, cpu_s = time.monotonic(), time.process_time()
    for _ in range(0, count, _TRANSACTION_RECORDS):
        producer.begin_transaction()
        for key, value in islice(records, _TRANSACTION_RECORDS):
            produce(target, value, key, -1, None, None, 0, headers)  # type: ignore[arg-type]
        producer.commit_transaction()
    cost = Cost(count, time.monotonic() - began_at, time.process_time() - cpu_s)
    arrivals.read(rig.broker, starts, count)
    return cost


def _row(label: str, cost: Cost, bare: Cost) -> Row:
    share = f"{cost.per_s / bare.per_s:.0%}"
    return {"Case": label, "Records/s": cost.per_s, "CPU, µs each": cost.cpu_us, "Share of the loop": share}
