"""Whether memory, lateness and idle CPU depend on how many timers wait, or on how many have been delivered."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from benchmarks.harness.disk import folder_bytes
from benchmarks.harness.lab import Lab, require
from benchmarks.harness.probes import Probes, watch
from benchmarks.harness.rig import Rig
from benchmarks.harness.table import Row
from benchmarks.harness.timers import NAMED, WAITING, Shape
from benchmarks.harness.wave import Cost, rehearse, wave

_SMALL_BYTES: Final = 16
_LARGEST_BURST: Final = 5_000_000
_LONGEST_IDLE_S: Final = 10


def run(lab: Lab) -> Iterator[Row]:
    small = replace(WAITING, value_bytes=_SMALL_BYTES)
    if lab.wants("waiting"):
        yield from _waiting(lab, "waiting", small)
    if lab.wants("ids"):
        yield from _waiting(lab, "with ids and random keys", replace(small, headers=NAMED, has_random_keys=True))
    if lab.wants("burst"):
        yield from _bursts(lab, min(lab.count, _LARGEST_BURST))


def _waiting(lab: Lab, label: str, shape: Shape) -> Iterator[Row]:
    with Rig(lab) as rig:
        # Otherwise the empty store would be measured on a cold broker, and flatter the full one.
        wave(rig, Shape(), min(lab.count, 100_000), load_ms=2000)
        watch(rig, lab.seconds)
    with Rig(lab) as rig:
        yield _at_rest(lab, rig, "empty")
        cpu_s, began_at = rig.meter.cpu_s(), time.monotonic()
        rig.stock(shape, lab.count)
        cost = Cost(lab.count, time.monotonic() - began_at, rig.meter.cpu_s() - cpu_s)
        yield _at_rest(
            lab, rig, f"{lab.count:,} {label}, loaded at {cost.per_s:,.0f}/s and {cost.cpu_us:.1f} µs of CPU"
        )
        require(not any(end.offset for end in rig.ends(rig.targets)), "a timer arrived early")


def _bursts(lab: Lab, count: int) -> Iterator[Row]:
    shape = Shape(value_bytes=_SMALL_BYTES)
    with Rig(lab) as rig:
        yield _at_rest(lab, rig, "before any delivery")
        load_ms = rehearse(rig, shape, count)
        waves = [wave(rig, shape, count, load_ms) for _ in range(2)]
        yield _at_rest(lab, rig, f"after {2 * count:,} deliveries")
        for each in waves:
            yield {
                "Burst": f"{count:,} due in one millisecond",
                "Drained in, s": each.delivery.wall_s,
                "Records/s": each.delivery.per_s,
                "Peak memory, MB": rig.meter.peak_mb(each.due_ms, each.done_ms),
            }


def _at_rest(lab: Lab, rig: Rig, label: str) -> Row:
    # The machine's own delays change from minute to minute. An empty deployment, probed at the same time, shares them.
    with Rig(lab) as empty:
        beside = Probes(empty)
        probes = watch(rig, lab.seconds)
        beside.stop()
    return {
        "State": label,
        "p50 lateness, ms": probes.lateness_ms(50),
        "p99 lateness, ms": probes.lateness_ms(99),
        "p99 of an empty one beside it, ms": beside.lateness_ms(99),
        "Idle CPU, %": rig.meter.cpu_percent(min(lab.seconds / 2, _LONGEST_IDLE_S)),
        "Peak memory so far, MB": rig.meter.peak_mb(),
        "State folder, MB": folder_bytes(rig.folder / "a") / 1e6,
    }
