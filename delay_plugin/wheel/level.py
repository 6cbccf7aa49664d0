"""The unopened pages of one level of one queue, in order, with only the first few in memory."""

from bisect import bisect_left
from collections.abc import Container
from typing import Final

from delay_plugin.wheel.page import Spot
from delay_plugin.wheel.shelf import Shelf

KEPT: Final = 8


class Level:
    __slots__ = ("_known", "_opened", "_shelf", "_stop", "_unread")

    def __init__(self, shelf: Shelf, opened: Container[Spot], spot: Spot, *, on_disk: bool) -> None:
        self._shelf, self._opened = shelf, opened
        self._stop = Spot.prefix(spot.queue, spot.level + 1)
        self._known: list[Spot] = []
        # From here on the disk may have pages that `_known` lacks. Starting a scan here also keeps it from crawling
        # over the deletion markers of all the pages delivered so far.
        self._unread = spot if on_disk else None

    def head(self) -> Spot | None:
        while self._unread is not None and not (self._known and self._known[0] < self._unread):
            spots = self._shelf.stored_spots(self._unread.to_bytes(), self._stop, KEPT + 1)
            self._unread = spots.pop() if len(spots) > KEPT else None
            for spot in spots:
                if spot not in self._opened and spot not in self._shelf.removed:
                    self.add(spot)
        return self._known[0] if self._known else None

    def firsts_ms(self) -> list[int]:
        """When the first few pages begin."""
        return [spot.first_ms for spot in self._known[:KEPT]]

    def add(self, spot: Spot) -> None:
        index = bisect_left(self._known, spot)
        self._known[index : index + (self._known[index : index + 1] == [spot])] = [spot]

    def discard(self, spot: Spot) -> None:
        index = bisect_left(self._known, spot)
        if self._known[index : index + 1] == [spot]:
            del self._known[index]

    def trim(self) -> None:
        """Forget all but the first few. Only for when every page is on disk, where `head` can find it again."""
        if len(self._known) > KEPT:
            self._unread = min(self._known[KEPT], self._unread or self._known[KEPT])
            del self._known[KEPT:]
