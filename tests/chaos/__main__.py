"""`make chaos`."""

import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click

from chaos.run import run


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Fixes the load and the faults, but not how they interleave.")
@click.option("--timers", default=1_000_000)
@click.option("--faults", default=300)
@click.option("--seconds", default=1200)
def main(**options):
    """Inflict faults on a cluster under load, then account for every input record."""
    folder = Path(tempfile.mkdtemp(prefix="delay-chaos-"))
    print(f"{options}. Logs are in {folder}, which is removed if all is well.", flush=True)
    report = run(folder, **options)
    for name, figure in report.figures.items():
        print(f"{name}: {figure}")
    shown = Counter()
    for kind, seen in report.problems:
        shown[kind] += 1
        if shown[kind] <= 5:
            print(f"{kind}: {seen!s:.1500}")
    print(f"problems: {dict(shown) or 'none'}")
    if report.problems:
        sys.exit(1)
    shutil.rmtree(folder)


main()
