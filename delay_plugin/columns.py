"""Helpers for records that are held as columns, which lets one call into C handle a field of them all."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any

# Takes some rows of a column.
Picker = Callable[[Sequence[Any]], Sequence[Any]]


def picker(indexes: list[int]) -> Picker:
    # With one index, the getter would return the item itself.
    return itemgetter(*indexes) if len(indexes) > 1 else itemgetter(slice(indexes[0], indexes[0] + 1))


def pickers[H: Hashable](marks: Sequence[H]) -> dict[H, Picker]:
    """For each distinct mark, what picks the rows that have it."""
    if is_constant(marks):
        return {marks[0]: lambda column: column}
    indexes: defaultdict[H, list[int]] = defaultdict(list)
    for index, mark in enumerate(marks):
        indexes[mark].append(index)
    return {mark: picker(rows) for mark, rows in indexes.items()}


def is_constant(column: Sequence[object]) -> bool:
    """For a column that is not empty."""
    return column[0] == column[-1] and column.count(column[0]) == len(column)
