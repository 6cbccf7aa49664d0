"""How late one target's timers are while another target, which also has timers falling due, is broken."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Final

from confluent_kafka.cimpl import NewTopic

from benchmarks.harness.lab import Lab
from benchmarks.harness.probes import PER_S, Probes
from benchmarks.harness.rig import Rig
from benchmarks.harness.table import Row
from benchmarks.harness.timers import Shape
from delay_plugin import clock

# The deployment's topics and Kafka's own live on the first broker, which stays.
_ALONE: Final = dict.fromkeys(
    ("default.replication.factor", "offsets.topic.replication.factor", "transaction.state.log.replication.factor"), 1
)
_LEAD_S: Final = 3


def _delete(lab: Lab, target: str) -> None:
    lab.broker.delete_topics([target])


def _kill(lab: Lab, _: str) -> None:
    lab.kafka.brokers[1].kill()


def _freeze(lab: Lab, _: str) -> None:
    lab.kafka.brokers[1].freeze()


# The brokers that hold the bad target, its leader first, and what breaks it.
_CASES: Final[dict[str, tuple[list[int], Callable[[Lab, str], None]]]] = {
    "deleted": ([1], _delete),
    "leaderless: its only broker is killed": ([2], _kill),
    "leaderless: its only broker hangs": ([2], _freeze),
    "below min ISR: a follower is killed": ([1, 2], _kill),
}


def run(lab: Lab) -> Iterator[Row]:
    for number, (label, (replicas, fault)) in enumerate(_CASES.items()):
        if lab.wants(label):
            with closing(lab.with_brokers(f"bad-target-{number}", 2, _ALONE)) as own:
                yield {"The other target is": label} | _measure(own, replicas, fault)


def _measure(lab: Lab, replicas: list[int], fault: Callable[[Lab, str], None]) -> Row:
    spare = lab.kafka.brokers[1]
    spare.stop()
    with Rig(lab) as rig:
        probes = Probes(rig)
        spare.start()
        target = f"to-{rig.cluster.name}-bad"
        topic = NewTopic(target, 1, replica_assignment=[replicas], config={"min.insync.replicas": str(len(replicas))})
        lab.broker.admin.create_topics([topic])[target].result()
        seconds = _LEAD_S + lab.seconds
        rig.send(Shape(spread_ms=int(seconds * 1000)).timers([target], range(int(seconds * PER_S)), clock.now_ms()))
        time.sleep(_LEAD_S)
        from_ms = clock.now_ms()
        fault(lab, target)
        time.sleep(lab.seconds)
        probes.stop()
        if fault is _freeze:
            spare.kill()
    percentiles = {"p50 lateness, ms": 50, "p90, ms": 90, "Most, ms": 100}
    return {heading: probes.lateness_ms(percentile, from_ms) for heading, percentile in percentiles.items()}
