"""How long deliveries stop when partitions change hands."""

import time
from collections.abc import Callable, Iterator

from benchmarks.harness.lab import PATIENCE_S, Lab, require
from benchmarks.harness.probes import Probes
from benchmarks.harness.rig import Rig
from benchmarks.harness.table import Row
from benchmarks.harness.timers import WAITING
from delay_plugin import clock
from delay_plugin.dev.process import wait_for


def run(lab: Lab) -> Iterator[Row]:
    """Each event starts from what the one before left, so all of them run."""
    with Rig(lab) as rig:
        rig.stock(WAITING, lab.count)
        probes = Probes(rig)
        windows = []
        for label, event in _EVENTS.items():
            from_ms = clock.now_ms()
            time.sleep(0.5)
            event(rig)
            rig.send([])
            time.sleep(lab.seconds)
            windows.append((label, from_ms, clock.now_ms()))
        probes.stop()
        require(not any(end.offset for end in rig.ends(rig.targets)), "a timer arrived early")
    for label, from_ms, to_ms in windows:
        yield {"Event": label, "Longest gap in a partition, s": probes.longest_gap_ms(from_ms, to_ms) / 1000}


def _restart(rig: Rig) -> None:
    require(rig.worker.stop() == 0, "the worker did not stop cleanly")
    rig.worker = rig.launch("a")


def _join(rig: Rig) -> None:
    rig.worker = rig.launch("b")
    group = rig.cluster.group

    def is_shared() -> bool:
        members = rig.broker.admin.describe_consumer_groups([group])[group].result().members
        return sum(bool(member.assignment.topic_partitions) for member in members) == 2

    wait_for("the second worker to get partitions", is_shared, PATIENCE_S, every_s=0.2)


def _leave(rig: Rig) -> None:
    require(rig.processes[-2].stop() == 0, "the worker did not stop cleanly")


def _kill(rig: Rig) -> None:
    rig.worker.kill()
    rig.worker = rig.launch("c")


_EVENTS: dict[str, Callable[[Rig], None]] = {
    "none": lambda _: None,
    "restart on the same disk": _restart,
    "a second worker joins, with an empty disk": _join,
    "clean handover: the first worker stops": _leave,
    "killed, and replaced by one with an empty disk": _kill,
}
