"""Cost, memory, timing error and restarts of each design."""

import gc
import multiprocessing
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Final

import psutil

from benchmarks.harness.lab import require
from benchmarks.harness.table import Row
from benchmarks.why_a_wheel.designs import DESIGNS, VALUE_BYTES, Design, Entry
from benchmarks.why_a_wheel.workload import START_MS, due_times_ms
from delay_plugin.settings import HOUR_MS

_BATCH: Final = 10_000
_VISIT_MS: Final = 1000
_END_MS: Final = START_MS + HOUR_MS


def cost(name: str, count: int) -> Row:
    """In a new process, so that memory left over from one design is not counted for the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_cost, name, count).result()


def precision(name: str, count: int) -> Row:
    """Each design wakes when it asks to, once with a restart after half an hour, and once without."""
    with tempfile.TemporaryDirectory() as folder:
        with closing(DESIGNS[name](Path(folder))) as design:
            _fill(design, count)
            before, _ = _follow(design, START_MS, START_MS + HOUR_MS // 2)
        with closing(DESIGNS[name](Path(folder))) as design:
            after, _ = _follow(design, START_MS + HOUR_MS // 2, _END_MS)
    with tempfile.TemporaryDirectory() as folder, closing(DESIGNS[name](Path(folder))) as design:
        _fill(design, count)
        cpu_s = time.process_time()
        errors_ms, wakes = _follow(design, START_MS, _END_MS)
        cpu_s = time.process_time() - cpu_s
    require(len(errors_ms) == count and min(errors_ms) >= 0, f"{name}: a timer was lost, repeated or early")
    return {
        "Design": name,
        "Mean error, s": statistics.fmean(errors_ms) / 1000,
        "Largest error, s": max(errors_ms) / 1000,
        "Wake-ups": wakes,
        "Expiry, CPU µs": cpu_s / count * 1e6,
        "Survive a restart": f"{len(after) / (count - len(before)):.0%}",
    }


def _batches(count: int) -> Iterator[list[Entry]]:
    generator = random.Random(0)
    for first in range(0, count, _BATCH):
        due_ms = due_times_ms(generator, min(_BATCH, count - first))
        yield [
            (at_ms, first + n, generator.randbytes(VALUE_BYTES // 2).hex().encode()) for n, at_ms in enumerate(due_ms)
        ]


def _fill(design: Design, count: int) -> None:
    for batch in _batches(count):
        design.add(batch, START_MS)


def _follow(design: Design, now_ms: int, end_ms: int) -> tuple[list[int], int]:
    errors_ms, wakes = [], 0
    while (now_ms := max(now_ms, design.wake_ms(now_ms))) <= end_ms:
        errors_ms += [now_ms - due_ms for due_ms in design.take(now_ms)]
        wakes += 1
    return errors_ms, wakes


def _cost(name: str, count: int) -> Row:
    """Every design is visited once a simulated second, so that all expire the same batches."""
    gc.disable()
    process, insert_s, expiry_s, owed, owed_ms = psutil.Process(), 0.0, 0.0, 0, 0
    before_bytes = peak_bytes = process.memory_info().rss
    with tempfile.TemporaryDirectory() as folder, closing(DESIGNS[name](Path(folder))) as design:
        for batch in _batches(count):
            owed, owed_ms = owed + len(batch), owed_ms + sum(entry[0] for entry in batch)
            began_s = time.process_time()
            design.add(batch, START_MS)
            insert_s += time.process_time() - began_s
            peak_bytes = max(peak_bytes, process.memory_info().rss)
        for now_ms in range(START_MS, _END_MS + 1, _VISIT_MS):
            while True:
                began_s = time.process_time()
                taken = design.take(now_ms)
                has_more = design.wake_ms(now_ms) <= now_ms
                expiry_s += time.process_time() - began_s
                require(max(taken, default=0) <= now_ms, f"{name}: a timer was early")
                owed, owed_ms = owed - len(taken), owed_ms - sum(taken)
                peak_bytes = max(peak_bytes, process.memory_info().rss)
                if not has_more:
                    break
    require(owed == owed_ms == 0, f"{name}: a timer was lost or repeated")
    return {
        "Design": name,
        "Timers": count,
        "Insert, CPU µs": insert_s / count * 1e6,
        "Expiry, CPU µs": expiry_s / count * 1e6,
        "Memory, MB": (peak_bytes - before_bytes) / 1e6,
    }
