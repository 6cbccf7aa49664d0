"""What `Operator` returns: the partitions' answers, put together."""

from collections.abc import Iterable

import msgspec

from delay_plugin.ops.messages import Ended, Place, TargetStats, TimerInfo


class Result(msgspec.Struct, kw_only=True):
    # The partitions that the result leaves out, and why.
    missing: dict[int, str]


class PartitionStats(msgspec.Struct):
    partition: int
    # Host name and process id. These three are None for a partition that is missing.
    worker: str | None
    waiting: int | None
    # Input offsets that are not committed yet. Transaction markers take offsets too.
    lag: int | None
    rules: dict[str, str] = {}


class Stats(Result):
    targets: list[TargetStats]
    partitions: list[PartitionStats]
    # Whether an overdue count comes from a sample. Waiting counts never do.
    is_estimate: bool


class Histogram(Result):
    edges_ms: list[int]
    # One more than there are edges: before the first edge, from each edge to the next, and from the last one on.
    counts: list[int]
    is_estimate: bool


class Listing(Result):
    timers: list[TimerInfo]
    # Where the next page begins, if there may be one.
    next: Place | None


class Fate(Result):
    """What became of an identity. With neither field set, it is unknown."""

    timer: TimerInfo | None
    ended: Ended | None


class Tally(Result):
    by_target: dict[str, int]

    @property
    def total(self) -> int:
        return sum(self.by_target.values())


class Skews(msgspec.Struct):
    # Whose clock the workers' are compared with.
    reference: str
    # How far each is ahead, at the least. The time that a reply takes could hide more.
    by_worker: dict[str, int]


def add_up(parts: Iterable[TargetStats]) -> list[TargetStats]:
    totals: dict[str, TargetStats] = {}
    for part in parts:
        total = totals.setdefault(part.target, TargetStats(part.target))
        total.waiting += part.waiting
        total.overdue += part.overdue
        total.next_due_ms = min((ms for ms in (total.next_due_ms, part.next_due_ms) if ms is not None), default=None)
        total.paused |= part.paused
        total.reasons = sorted({*total.reasons, *part.reasons})
        total.detail = total.detail or part.detail
    return [totals[name] for name in sorted(totals)]


def by_cause(missing: dict[int, str]) -> list[str]:
    """Such as "partitions 0, 3: no worker is running"."""
    numbers: dict[str, list[str]] = {}
    for number, cause in sorted(missing.items()):
        numbers.setdefault(cause, []).append(str(number))
    return [f"partition{'s' * (len(found) > 1)} {', '.join(found)}: {cause}" for cause, found in numbers.items()]
