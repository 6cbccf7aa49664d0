"""How late one target's timers are while another target, which also has timers falling due, is broken."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Final

from confluent_kafka.cimpl import NewTopic

from benchmarks.harness.lab import Lab, sleep_until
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


def _stop(lab: Lab, _: str) -> None:
    lab.kafka.brokers[1].stop()


def _freeze(lab: Lab, _: str) -> None:
    lab.kafka.brokers[1].freeze()


@dataclass(frozen=True)
class Case:
    label: str
    # The brokers that hold the bad target, its leader first.
    replicas: list[int]
    fault: Callable[[Lab, str], None]
    # When its timers begin to fall due, from the fault.
    start_s: float = -_LEAD_S


_CASES: Final = (
    Case("deleted", [1], _delete),
    Case("leaderless: its only broker is killed", [2], _kill),
    Case("leaderless: its only broker hangs", [2], _freeze),
    Case("below min ISR: a follower stops cleanly", [1, 2], _stop),
    Case("below min ISR: a follower is killed, just before deliveries", [1, 2], _kill, start_s=0.5),
    Case("below min ISR: a follower is killed, amid deliveries", [1, 2], _kill),
)


def run(lab: Lab) -> Iterator[Row]:
    for number, case in enumerate(_CASES):
        if lab.wants(case.label):
            with closing(lab.with_brokers(f"bad-target-{number}", 2, _ALONE)) as own:
                yield {"The other target is": case.label} | _measure(own, case)


def _measure(lab: Lab, case: Case) -> Row:
    spare, replicas = lab.kafka.brokers[1], case.replicas
    spare.stop()
    with Rig(lab) as rig:
        probes = Probes(rig)
        spare.start()
        target = f"to-{rig.cluster.name}-bad"
        topic = NewTopic(target, 1, replica_assignment=[replicas], config={"min.insync.replicas": str(len(replicas))})
        lab.broker.admin.create_topics([topic])[target].result()
        seconds = _LEAD_S + lab.seconds
        from_ms, shape = clock.now_ms() + _LEAD_S * 1000, Shape(spread_ms=int(seconds * 1000))
        rig.send(shape.timers([target], range(int(seconds * PER_S)), from_ms + int(case.start_s * 1000)))
        sleep_until(from_ms)
        case.fault(lab, target)
        time.sleep(lab.seconds)
        probes.stop()
        spare.kill()
    percentiles = {"p50 lateness, ms": 50, "p90, ms": 90, "Most, ms": 100}
    return {heading: probes.lateness_ms(percentile, from_ms) for heading, percentile in percentiles.items()}
