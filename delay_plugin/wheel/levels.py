"""The wheel's levels and slots.

    level   0     1       2       3      4        5
    slot    4 s   2 min   70 min  37 h   50 days  4.4 years

A timer goes to the coarsest level whose slot for it is still well ahead. Shortly before that slot begins, its pages
are merged and cut into finer slots: the cascade. A slot of level 0 is small enough to merge in memory.

Say it is 12:00, and timers arrive for 12:00:03, 12:10 and 15:00. They go to levels 0, 1 and 2. At about 14:00 the page
with the third cascades to level 1, and a minute or so before 15:00 to level 0. But a page is filed under the finest
level that holds all its timers in one slot, so a page with that timer alone, or with a million due at 15:00 sharp, is
at level 0 from the start and never cascades.

Slots are ranges of absolute time and are stored in order, so no level wraps around and an empty slot costs nothing.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Final

from delay_plugin.wheel.timer import filed_ms

SLOT_BITS: Final = (12, 17, 22, 27, 32, 37)

# Not a level of the wheel: a few far timers of one batch, kept together whatever their slots. Cutting them would give
# pages of one timer each. They wait here until the first is near, and then cascade together with their neighbours.
LOOSE: Final = len(SLOT_BITS)
LOOSE_LEAD_MS: Final = 8_000


def level_of(first_ms: int, last_ms: int) -> int:
    """The finest level that has both times in one slot."""
    differing_bits = (first_ms ^ last_ms).bit_length()
    return bisect_left(SLOT_BITS, differing_bits)


def cascade_ms(level: int, first_ms: int) -> int:
    """When a page above level 0 is cut finer: a quarter of a slot early, so that a crowded slot is done in time."""
    if level == LOOSE:
        return first_ms - LOOSE_LEAD_MS
    bits = SLOT_BITS[level]
    return (first_ms >> bits << bits) - (1 << bits - 2)


def by_slot(packed: Sequence[bytes], now_ms: int) -> Iterator[tuple[int, int]]:
    """Where each slot's timers start and end among these, which are sorted."""
    start, level = 0, 0
    while start < len(packed):
        first_ms = filed_ms(packed[start])
        while level + 1 < LOOSE and cascade_ms(level + 1, first_ms) > now_ms:
            level += 1
        bits = SLOT_BITS[level]
        end = bisect_left(packed, (first_ms >> bits) + 1 << bits, start + 1, key=filed_ms)
        yield start, end
        start = end
