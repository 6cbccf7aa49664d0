"""A trickle of timers to a target of their own, to measure lateness as a committed reader sees it.

They are sent and read by a process of their own, which the benchmark's loops cannot hold up.
"""

import random
import signal
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import Final

import numpy as np
from confluent_kafka import TopicPartition
from numpy.typing import NDArray

from benchmarks.harness import arrivals
from benchmarks.harness.lab import PATIENCE_S, require, sleep_until
from benchmarks.harness.rig import Rig
from benchmarks.harness.timers import KEY, Shape
from delay_plugin import clock
from delay_plugin.dev.process import wait_for
from delay_plugin.testing.broker import Broker
from delay_plugin.wheel.timer import NEVER

PER_S: Final = 50
DELAY_MS: Final = 1000


class Probes:
    """From when this returns until `stop`, probes fall due in every partition."""

    def __init__(self, rig: Rig) -> None:
        [target] = rig.create_targets([uuid.uuid4().hex[:8]], 1)
        self._file = rig.folder / f"{target}.npy"
        places = [rig.broker.address, rig.cluster.input_topic, str(rig.partitions), target, str(self._file)]
        self._process = rig.spawn(sys.executable, "-m", __name__, *places)
        wait_for("the first probe", lambda: "arriving" in self._process.output or not self._process.alive)
        self._partitions = rig.partitions

    def stop(self) -> None:
        """Wait for those on their way, and check them all."""
        require(self._process.stop(PATIENCE_S) == 0, f"the probes failed:\n{self._process.output}")
        self._numbers, self._due_ms, self._seen_ms = np.load(self._file).T

    def lateness_ms(self, percentile: float, from_ms: int = 0, to_ms: int = NEVER) -> float | None:
        late_ms = (self._seen_ms - self._due_ms)[self._due_in(from_ms, to_ms)]
        return float(np.percentile(late_ms, percentile)) if len(late_ms) else None

    def longest_gap_ms(self, from_ms: int, to_ms: int) -> float:
        """The longest that any one input partition delivered nothing."""
        chosen, partitions = self._due_in(from_ms, to_ms), self._numbers % self._partitions
        return max(float(np.diff(self._seen_ms[chosen & (partitions == n)]).max()) for n in range(self._partitions))

    def _due_in(self, from_ms: int, to_ms: int) -> NDArray[np.bool_]:
        return np.logical_and(from_ms <= self._due_ms, self._due_ms <= to_ms)


def watch(rig: Rig, seconds: float) -> Probes:
    probes = Probes(rig)
    sleep_until(clock.now_ms() + int(seconds * 1000) - DELAY_MS)
    probes.stop()
    return probes


def _probe(broker: Broker, input_topic: str, partitions: int, target: str, file: Path) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    producer, consumer = broker.producer(), arrivals.reader(broker, [TopicPartition(target, 0, 0)])
    keys: list[bytes] = []
    seen_ms: list[int] = []
    sent, send_at, pace = 0, time.monotonic(), random.Random(0)
    while not stopping.is_set() or (len(keys) < sent and time.monotonic() < send_at + PATIENCE_S / 2):
        if not stopping.is_set() and time.monotonic() >= send_at:
            [(key, value, headers)] = Shape().timers([target], range(sent, sent + 1), clock.now_ms() + DELAY_MS)
            producer.produce(input_topic, value, key, sent % partitions, headers=headers)  # type: ignore[arg-type]
            producer.poll(0)
            # An even pace could fall in step with the worker's own.
            sent, send_at = sent + 1, send_at + pace.uniform(0.5, 1.5) / PER_S
        if (message := consumer.poll(0.005)) and not message.error():
            seen_ms.append(clock.now_ms())
            keys.append(message.key() or b"")
            if len(keys) == partitions:
                print("arriving", flush=True)
    consumer.close()
    arrivals.check(b"".join(keys), np.array(seen_ms), sent)
    np.save(file, [(*KEY.unpack(key), at_ms) for key, at_ms in zip(keys, seen_ms, strict=True)])


if __name__ == "__main__":
    _probe(Broker(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4], Path(sys.argv[5]))
