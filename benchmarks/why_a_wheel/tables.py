"""Runs the comparison, and draws it if asked."""

import statistics
from collections import Counter
from collections.abc import Iterator

from benchmarks.harness.lab import Lab
from benchmarks.harness.table import Row
from benchmarks.why_a_wheel import compare, pacing, plots
from benchmarks.why_a_wheel.designs import DESIGNS
from benchmarks.why_a_wheel.workload import SAMPLE
from delay_plugin.protocol.durations import format_duration


def run(lab: Lab) -> Iterator[Row]:
    sample = min(SAMPLE, lab.count)
    if lab.wants("error"):
        yield from (compare.precision(name, sample) for name in DESIGNS)
    if lab.wants("tick"):
        yield from _ticks(lab, sample)
    if lab.wants("spike"):
        yield from _spikes(lab, sample)
    if lab.wants("cost"):
        yield from _costs(lab, sample)


def _ticks(lab: Lab, count: int) -> Iterator[Row]:
    by_tick = {}
    for tick_ms in pacing.TICKS_MS:
        label, delivered = format_duration(tick_ms), pacing.with_tick(tick_ms, count)
        errors_s = by_tick[label] = [(at_ms - due_ms) / 1000 for due_ms, at_ms in delivered]
        yield {
            "Tick": label,
            "Slots in the hour": 3_600_000 // tick_ms,
            "Slots that deliver": len({at_ms for _, at_ms in delivered}),
            "Mean error, s": statistics.fmean(errors_s),
            "Largest error, s": f"{max(errors_s):.3f}",
        }
    if lab.plots:
        plots.errors(by_tick, lab.plots / "tick-error.png")


def _spikes(lab: Lab, count: int) -> Iterator[Row]:
    by_remedy = pacing.spikes(count)
    for label, seconds in by_remedy.items():
        busiest = max(Counter(map(int, seconds)).values())
        yield {"Spike": label, "Busiest second": busiest, "Last delivery, s": max(seconds)}
    if lab.plots:
        plots.spikes(by_remedy, lab.plots / "spike.png")


def _costs(lab: Lab, count: int) -> Iterator[Row]:
    rows = []
    while count <= lab.count:
        for name in DESIGNS:
            rows.append(compare.cost(name, count))
            yield rows[-1]
        if lab.plots:
            plots.costs(rows, lab.plots / "design-costs.png")
        count *= 10
