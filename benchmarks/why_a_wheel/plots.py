"""The pictures in docs/why-a-wheel.md."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Final

import numpy as np

from benchmarks.harness.table import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Distinct to colour-blind readers too.
_COLOURS: Final = ("#E69F00", "#009E73", "#CC79A7", "#0072B2")
_MARKERS: Final = "s^Do"


def costs(rows: Sequence[Row], file: Path) -> None:
    figure = _figure()
    columns = {"Insert, CPU µs": "Insert, CPU µs a timer", "Expiry, CPU µs": "Expiry, CPU µs a timer"}
    for axes, (column, title) in zip(
        figure.subplots(1, 3), (columns | {"Memory, MB": "Memory, MB"}).items(), strict=True
    ):
        for name, colour, marker in zip(dict.fromkeys(row["Design"] for row in rows), _COLOURS, _MARKERS, strict=False):
            points = np.array([(row["Timers"], row[column]) for row in rows if row["Design"] == name])
            axes.loglog(*points.clip(0.01).T, color=colour, marker=marker, label=name)
        axes.set(title=title, xlabel="Timers")
        axes.minorticks_off()
        low, high = np.log10(axes.dataLim.intervaly)
        axes.set_ylim(10 ** np.floor(low), 10 ** np.ceil(high))
        axes.xaxis.set_major_formatter(lambda x, _: f"{x / 1e6:g}M" if x >= 1e6 else f"{x / 1e3:g}k")
        axes.yaxis.set_major_formatter("{x:,g}")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    _save(figure, file)


def errors(by_tick: Mapping[str, Sequence[float]], file: Path) -> None:
    figure = _figure()
    axes = figure.subplots()
    for (label, errors_s), colour in zip(by_tick.items(), _COLOURS, strict=False):
        axes.plot(sorted(errors_s), np.linspace(0, 100, len(errors_s)), color=colour, label=f"--tick {label}", lw=2)
    axes.set(xlabel="Seconds after the due time", ylabel="Timers delivered, %")
    axes.legend(frameon=False, loc="lower right")
    _save(figure, file)


def spikes(by_remedy: Mapping[str, Sequence[float]], file: Path) -> None:
    figure = _figure()
    panels = figure.subplots(1, len(by_remedy), sharey=True)
    for axes, (label, seconds) in zip(panels, by_remedy.items(), strict=True):
        axes.hist(seconds, bins=range(-2, 34), color=_COLOURS[-1], log=True, rwidth=0.85)
        axes.set(title=label, xlabel="Seconds after the due time", ylim=(10, 2 * len(seconds)))
        axes.yaxis.set_major_formatter("{x:,g}")
    panels[0].set(ylabel="Deliveries a second")
    _save(figure, file)


def _figure() -> Figure:
    # Slow to import, and few runs draw.
    from matplotlib.figure import Figure

    return Figure(figsize=(10, 3.4), layout="constrained")


def _save(figure: Figure, file: Path) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=100, metadata={"Software": None})
