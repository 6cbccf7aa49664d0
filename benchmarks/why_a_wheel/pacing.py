"""What `--tick`, `delay-jitter` and `--rate-limit` do, on the worker's whole decision core."""

import random
from collections.abc import Sequence
from typing import Any, Final

from benchmarks.harness.lab import require
from benchmarks.harness.timers import KEY, epoch_ms
from benchmarks.why_a_wheel.workload import START_MS, due_times_ms
from delay_plugin.protocol import names
from delay_plugin.protocol.names import Header
from delay_plugin.settings import HOUR_MS, Cluster, Settings
from delay_plugin.testing.memory import MemoryDeployment

TICKS_MS: Final = (1, 1000, 10_000, 60_000)
_TARGET: Final = "target"
_SPIKE_MS: Final = START_MS + 10_000
_JITTER_S: Final = 30


def with_tick(tick_ms: int, count: int) -> list[tuple[int, int]]:
    """When each timer was due, and when it was delivered."""
    return _deliver(due_times_ms(random.Random(0), count), [], tick_ms=tick_ms)


def spikes(count: int) -> dict[str, list[float]]:
    """By remedy: how many seconds after their common due time the timers were delivered."""
    due_ms, per_s = [_SPIKE_MS] * count, count // 20
    runs = {
        "As scheduled": _deliver(due_ms, []),
        f"delay-jitter: {_JITTER_S}s": _deliver(due_ms, [(names.JITTER, b"%ds" % _JITTER_S)]),
        f"--rate-limit {per_s}/s": _deliver(due_ms, [], rate_limits=((_TARGET, per_s),)),
    }
    return {label: [(at_ms - _SPIKE_MS) / 1000 for _, at_ms in run] for label, run in runs.items()}


def _deliver(due_ms: Sequence[int], headers: list[Header], **options: Any) -> list[tuple[int, int]]:
    deployment = MemoryDeployment(Settings(Cluster("memory"), (_TARGET,), **options), START_MS)
    for number, at_ms in enumerate(due_ms):
        when, _ = epoch_ms(at_ms)
        deployment.send(KEY.pack(number, at_ms), b"", [(names.TARGET, _TARGET.encode()), when, *headers])
    deployment.advance(2 * HOUR_MS)
    arrived = sorted((*KEY.unpack(record.key or b""), at_ms) for record, at_ms in deployment.topics[_TARGET])
    require([number for number, _, _ in arrived] == list(range(len(due_ms))), "a timer was lost or repeated")
    require(all(at_ms >= asked_ms for _, asked_ms, at_ms in arrived), "a timer was early")
    return [(asked_ms, at_ms) for _, asked_ms, at_ms in arrived]
