"""Finds out how a partition's keys were placed, and keeps that up to date.

Hashing each key takes time, so a survey begins only when forwards have cost some, and goes on at their pace.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Final

from delay_plugin.core.placement import Placement
from delay_plugin.wheel.digest import key_sums_of
from delay_plugin.wheel.identity import key_of
from delay_plugin.wheel.rows import IDENTITY, Rows, after

# Both count the identities that the partition forwarded or searched for.
SMALLEST_STEP: Final = 1000
RETRY_AFTER: Final = 200_000
# Above one, so that it gains on an index that replaces are adding to.
_ROWS_FOR_EACH: Final = 2


class Survey:
    def __init__(self, stored: Placement, partition: int) -> None:
        self._partition = partition
        # What holds of the input and of the index up to this row. None stands for the end of the index.
        self._so_far = stored
        self._next_row: bytes | None = None
        self._unspent = self._until_retry = 0

    @property
    def placement(self) -> Placement:
        """What holds of every identity that is stored or was read."""
        return self._so_far if self._next_row is None else Placement()

    def add(self, keys: Sequence[Any], key_sums: Sequence[int]) -> None:
        """Takes the keys of all records with an id, as they are read."""
        self._so_far = self._so_far.with_keys(keys, key_sums, self._partition)

    def advance(self, forwarded: int, partitions: int, rows: Rows, uncommitted: Iterable[bytes]) -> None:
        """`uncommitted` are the identities that were read and are not among the rows yet."""
        self._until_retry -= forwarded
        is_hopeful = self._so_far.says_something(partitions)
        is_complete = is_hopeful and self._next_row is None
        awaits_retry = not is_hopeful and self._until_retry > 0
        if is_complete or awaits_retry:
            return
        self._unspent += forwarded
        if self._unspent < SMALLEST_STEP:
            return
        if not is_hopeful:
            self._so_far, self._next_row = Placement(partitions, by_murmur2=True, by_crc32=True), IDENTITY
            self._until_retry = RETRY_AFTER
            self._add_identities(uncommitted)
        most, self._unspent = self._unspent * _ROWS_FOR_EACH, 0
        identities = rows.keys(self._next_row or IDENTITY, after(IDENTITY), most)
        self._add_identities(identities)
        self._next_row = identities[-1] + b"\0" if len(identities) == most else None

    def _add_identities(self, identities: Iterable[bytes]) -> None:
        keys = list(map(key_of, identities))
        if None in keys:
            self._so_far = Placement()
        elif keys:
            self.add(keys, key_sums_of(keys))
