"""Finds the pages that would slow a spike down: very short ones, and those that lie many deep over each other.

Each batch of input makes its own pages. Timers that trickle in for one moment therefore have a page each, and a crowd
that is sent in no order has to be merged from dozens of pages at once. A cascade would mend both, but such pages are
at level 0 from the start.
"""

from collections.abc import Iterable, Iterator
from typing import Final

from delay_plugin.wheel.page import Spot
from delay_plugin.wheel.queue import FEWEST_MERGED, MOST_OPEN, Queue
from delay_plugin.wheel.shelf import Shelf
from delay_plugin.wheel.timer import DUE_MS

# Work is counted in timers. Opening and dropping a page takes as long as delivering this many.
PAGE_WORK: Final = 8
# Less than this is delivered within some milliseconds, however it is stored.
LEAST_WORK: Final = 2000
# Rewriting pages that lie n deep, w at a time, leaves them about 2n/w deep. This is 14 full ones, and about 30 ms.
STRETCH_WEIGHT: Final = 4 << 20


def may_hold_tangle(queue: Queue) -> bool:
    return queue.state.waiting * (1 + PAGE_WORK) >= LEAST_WORK


def stretches(spots: Iterable[Spot]) -> Iterator[list[Spot]]:
    """Neighbours, as many at a time as one step can rewrite. The last is what is left over, and may be empty."""
    stretch, weight = [], 0
    for spot in spots:
        stretch.append(spot)
        weight += spot.weight
        if weight >= STRETCH_WEIGHT or len(stretch) == MOST_OPEN:
            yield stretch
            stretch, weight = [], 0
    yield stretch


def is_tangle(shelf: Shelf, spots: list[Spot], work_per_ms: float) -> bool:
    """Whether these pages of level 0 fall due faster than `work_per_ms`, and would go faster once rewritten."""
    if (work := _work(spots)) < LEAST_WORK or work < (spots[-1].first_ms - spots[0].first_ms) * work_per_ms:
        return False
    if sum(spot.weight for spot in spots) * FEWEST_MERGED <= len(spots) * shelf.page_bytes:
        return True
    first = spots[0]
    if len(spots) < FEWEST_MERGED or not shelf.holds(first):
        return False
    last = shelf.timers(first)[-1]
    if spots[max(FEWEST_MERGED, len(spots) // 2) - 1].first > last[:2]:
        return False
    # Many more may lie over the first page than are in the stretch.
    following = shelf.stored_spots(first.to_bytes(), Spot.prefix(first.queue, 1), MOST_OPEN)
    return _work(spot for spot in following if spot.first < last[:2]) >= (last[DUE_MS] - first.first_ms) * work_per_ms


def _work(spots: Iterable[Spot]) -> int:
    return sum(spot.length + PAGE_WORK for spot in spots)
