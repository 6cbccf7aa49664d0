"""Runs benchmarks by name and prints Markdown tables."""

import gc
import os
import platform
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Final

import click
import psutil

from benchmarks.harness.lab import PARTITIONS, BenchmarkError, Lab
from benchmarks.harness.table import Row, markdown
from benchmarks.scenarios import bad_target, ceiling, flat, handover, space, spikes, styles, wide
from benchmarks.why_a_wheel import tables
from delay_plugin.dev.jars import kafka_version
from delay_plugin.errors import SetupError

# Each with its usual count and seconds.
BENCHMARKS: Final[dict[str, tuple[Callable[[Lab], Iterator[Row]], int, float]]] = {
    "ceiling": (ceiling.run, 1_000_000, 0),
    "styles": (styles.run, 200_000, 0),
    "wide": (wide.run, 200_000, 0),
    "flat": (flat.run, 10_000_000, 10),
    "spikes": (spikes.run, 1_000_000, 20),
    "space": (space.run, 1_000_000, 360),
    "handover": (handover.run, 1_000_000, 2),
    "bad-target": (bad_target.run, 0, 30),
    "why-a-wheel": (tables.run, 1_000_000, 0),
}


@click.command()
@click.argument("names", nargs=-1, required=True, type=click.Choice(list(BENCHMARKS)))
@click.option("--count", type=click.IntRange(1000, 2**32), help="Timers. Each benchmark has its own default.")
@click.option("--seconds", type=click.FloatRange(0.5), help="How long to watch lateness, memory or disk space.")
@click.option("--only", type=re.compile, default="", metavar="REGEX", help="Run only the cases whose label matches.")
@click.option("--plots", type=click.Path(file_okay=False, path_type=Path), help="A folder for why-a-wheel to draw in.")
def main(
    names: tuple[str, ...], count: int | None, seconds: float | None, only: re.Pattern[str], plots: Path | None
) -> None:
    """Run benchmarks on a Kafka broker of their own, on this machine. benchmarks/README.md describes them."""
    # A collection in the middle of a load would be timed too.
    gc.disable()
    click.echo(
        f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, load {psutil.getloadavg()[0]:.1f}; "
        f"Python {platform.python_version()}; Kafka {kafka_version()}, one broker, {PARTITIONS} partitions."
    )
    with tempfile.TemporaryDirectory(prefix="delay-bench-") as folder, closing(Lab(Path(folder), only, plots)) as lab:
        for name in names:
            run, usual_count, usual_seconds = BENCHMARKS[name]
            lab.count, lab.seconds = count or usual_count, seconds or usual_seconds
            click.echo(f"\n## {name}" + (f", {lab.count:,} timers" if usual_count else ""))
            try:
                for line in markdown(run(lab)):
                    click.echo(line)
            except (BenchmarkError, SetupError, TimeoutError) as error:
                raise click.ClickException(f"{name}: {error}") from error
            gc.collect()


if __name__ == "__main__":
    main()
