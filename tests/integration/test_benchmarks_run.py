"""The benchmarks run and check what arrives. Their figures mean nothing at this size."""

import subprocess
import sys

import pytest
from helpers import ROOT


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True, check=False)


def first_cells(*arguments):
    done = python("-m", "benchmarks", "--count", 1000, "--seconds", 1, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return {line.split("|")[1].strip() for line in done.stdout.splitlines() if line.startswith("| ")}


def test_benchmarks_on_a_broker_print_their_tables():
    cases = "scatter$|ISO|waiting|ids|limit"
    cells = first_cells("ceiling", "styles", "wide", "flat", "spikes", "space", "--only", cases)
    assert any(cell.startswith("1,000 with ids and random keys") for cell in cells)
    assert cells >= {
        "scatter",
        "Style",
        "Case",
        "delay-until, ISO",
        "empty",
        "behind a limit of 1,000/s",
        "all cancelled",
    }


def test_the_wheel_is_compared_and_drawn(tmp_path):
    cells = first_cells("why-a-wheel", "--plots", tmp_path)
    assert cells >= {"SQLite, polled", "Min-heap", "Delay levels", "Wheel", "10s", "As scheduled"}
    assert {file.name for file in tmp_path.iterdir()} == {"design-costs.png", "spike.png", "tick-error.png"}


@pytest.mark.parametrize(
    ("numbers", "arrived_ms", "complaint"),
    [([0, 0], [5, 5], "arrived twice"), ([0, 1], [5, 4], "arrived early"), ([0], [5], "1 of 2 timers arrived")],
)
def test_a_wrong_delivery_fails_a_benchmark(monkeypatch, numbers, arrived_ms, complaint):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.harness import arrivals, lab, timers

    keys = b"".join(timers.KEY.pack(number, 5) for number in numbers)
    with pytest.raises(lab.BenchmarkError, match=complaint):
        arrivals.check(keys, arrived_ms, 2)
