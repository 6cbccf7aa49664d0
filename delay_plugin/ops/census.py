"""A partition's side of `stats` and of the histogram: counts by due time, mostly from the names of pages."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Generator
from itertools import accumulate, pairwise
from math import ceil
from typing import Final

from delay_plugin import clock
from delay_plugin.ops.job import Job, Steps
from delay_plugin.ops.messages import MOST_TARGETS, OTHER_TARGETS, AskHistogram, TargetStats
from delay_plugin.ops.pages import Pages, end_ms, gone, position_of
from delay_plugin.ops.results import add_up
from delay_plugin.ops.selection import Selection
from delay_plugin.wheel.page import Spot
from delay_plugin.wheel.timer import filed_ms

# Of the pages that may reach across an edge, this many are read, or one for each edge, and stand for the rest.
SAMPLE_PAGES: Final = 48
# A timer that is less late than this is on its way.
OVERDUE_AFTER_MS: Final = 1000


def stats(job: Job) -> Steps:
    partition, pages = job.partition, job.open(Selection())
    job.answer.next_offset = partition.book.checkpoint.next_offset
    paused = {target for target, (_, is_paused) in partition.holds.items() if is_paused}
    found = [TargetStats(target, paused=True) for target in paused]
    for number in pages.queues():
        if (queue := partition.book.queues.get(number)) is None:
            continue
        now_ms = clock.now_ms()
        entry = TargetStats(queue.target, queue.state.waiting, next_due_ms=queue.next_due_ms())
        found.append(entry)
        if queue.next_due_ms() < (edge_ms := now_ms - OVERDUE_AFTER_MS):
            why, facts = partition.why_waiting(queue, now_ms), job.gates.facts(queue.target)
            entry.overdue = min(entry.waiting, (yield from _buckets(job, pages, [number], [edge_ms]))[0])
            if entry.overdue:
                entry.reasons, entry.detail = [why.value], facts.reason[:400] if facts else ""
        yield None
    found.sort(key=lambda entry: (entry.paused, entry.overdue, entry.waiting), reverse=True)
    for entry in found[MOST_TARGETS:]:
        entry.target = OTHER_TARGETS
    job.answer.targets = add_up(found)


def histogram(job: Job, question: AskHistogram) -> Steps:
    pages = job.open(Selection(question.targets))
    numbers = pages.queues()
    waiting = sum(job.partition.book.queues[number].state.waiting for number in numbers)
    buckets = yield from _buckets(job, pages, numbers, question.edges_ms)
    job.answer.buckets = [*buckets, max(0, waiting - sum(buckets))]


def _buckets(job: Job, pages: Pages, numbers: list[int], edges_ms: list[int]) -> Generator[None, None, list[int]]:
    """How many timers are due before each edge and not before the one before it."""
    buckets = [0.0] * len(edges_ms)
    # By the bucket that they begin in, so that no bucket is left out of the sample.
    across: defaultdict[int, list[tuple[Spot, int]]] = defaultdict(list)
    for number in numbers:
        yield None
        for spot in pages.stored(number):
            index = bisect_right(edges_ms, spot.first_ms)
            if index == len(edges_ms) or number not in job.partition.book.queues:
                break
            left = spot.length - gone(job.partition.book, spot).bit_count()
            if end_ms(spot) <= edges_ms[index]:
                buckets[index] += left
            else:
                across[index].append((spot, left))
            yield None
    count = sum(map(len, across.values()))
    sample = [page for some in across.values() for page in _sample(some, ceil(SAMPLE_PAGES * len(some) / count))]
    job.answer.is_estimate |= len(sample) < count
    for spot, stands_for in sample:
        if timers := pages.packed_timers(spot):
            waiting = ~gone(job.partition.book, spot) & (1 << spot.length) - 1
            ends, last_ms = [0], filed_ms(timers[-1])
            first, last = bisect_right(edges_ms, spot.first_ms), bisect_right(edges_ms, last_ms)
            for edge_ms in edges_ms[first : last + 1]:
                ends.append(position_of(timers, edge_ms))
            for index, (start, end) in enumerate(pairwise(ends), first):
                buckets[index] += ((waiting & (1 << end) - 1) >> start).bit_count() * stands_for / waiting.bit_count()
        yield None
    return [round(count) for count in buckets]


def _sample(pages: list[tuple[Spot, int]], most: int) -> list[tuple[Spot, float]]:
    """Pages at even steps through all their timers, each with the number of timers that it stands for."""
    if len(pages) <= most:
        return list(pages)
    totals = list(accumulate(left for _, left in pages))
    step = totals[-1] / most
    return [(pages[bisect_left(totals, (index + 0.5) * step)][0], step) for index in range(most)]
