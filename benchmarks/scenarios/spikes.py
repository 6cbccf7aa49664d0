"""What a spike on one target does to the worker's memory, and to another target."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Final

from benchmarks.harness import arrivals
from benchmarks.harness.lab import Lab, require, sleep_until
from benchmarks.harness.probes import Probes
from benchmarks.harness.rig import Rig
from benchmarks.harness.table import Row
from benchmarks.harness.timers import MINUTE_MS, NAMED, Shape, cron
from benchmarks.harness.wave import rehearse, wave
from delay_plugin import clock

_LIMIT_PER_S: Final = 1000
_PARTS: Final = 4


def run(lab: Lab) -> Iterator[Row]:
    cases = [case for label, case in (("limit", _limited), ("cron", _cron)) if lab.wants(label)]
    # Cron goes first if its minute is about as far away as its load takes.
    if -clock.now_ms() % MINUTE_MS > MINUTE_MS // 2:
        cases.reverse()
    for case in cases:
        yield case(lab)


def _cron(lab: Lab) -> Row:
    shape = Shape(cron, headers=NAMED)
    with Rig(lab) as rig:
        load_ms = rehearse(rig, shape, lab.count)
        probes = Probes(rig)
        done = wave(rig, shape, lab.count, load_ms)
        return _row("cron, all in one minute", rig, probes, lab.count, done.due_ms, done.done_ms)


def _limited(lab: Lab) -> Row:
    """Watches the first seconds: the whole would take a quarter of an hour."""
    with Rig(lab, "--rate-limit", f"to-*-0={_LIMIT_PER_S}/s") as rig:
        load_ms = rehearse(rig, Shape(), lab.count)
        probes, starts = Probes(rig), rig.ends(rig.targets)
        due_ms = clock.now_ms() + load_ms + 1000
        rig.reveal(Shape().timers(rig.targets, range(lab.count), due_ms))
        from_ms = max(due_ms, clock.now_ms())
        sleep_until(to_ms := from_ms + int(lab.seconds * 1000))
        appended_ms, _ = arrivals.read(rig.broker, starts, None)
        allowed = ((appended_ms.max() - due_ms) / 1000 + 1) * _LIMIT_PER_S
        require(len(appended_ms) <= allowed, f"{len(appended_ms)} timers passed a limit of {allowed:.0f}")
        delivered = int(((from_ms <= appended_ms) & (appended_ms < to_ms)).sum())
        return _row(f"behind a limit of {_LIMIT_PER_S:,}/s", rig, probes, delivered, from_ms, to_ms)


def _row(label: str, rig: Rig, probes: Probes, delivered: int, from_ms: int, to_ms: int) -> Row:
    probes.stop()
    cuts = [from_ms + (to_ms - from_ms) * part // _PARTS for part in range(_PARTS + 1)]
    peaks = (rig.meter.peak_mb(*part) for part in pairwise(cuts))
    return {
        "Spike": label,
        "Watched, s": (to_ms - from_ms) / 1000,
        "Delivered/s": delivered * 1000 / max(1, to_ms - from_ms),
        "Peak memory before, MB": rig.meter.peak_mb(0, from_ms),
        "In each quarter, MB": ", ".join(f"{peak:.0f}" for peak in peaks if peak),
        "Other target's p50, ms": probes.lateness_ms(50, from_ms, to_ms),
        "Its p99, ms": probes.lateness_ms(99, from_ms, to_ms),
    }
