"""Stored timers that cancels and replaces remove. They are gathered by page, so that each page is marked once."""

from dataclasses import dataclass

from delay_plugin.core.book import Book
from delay_plugin.core.ids import WAITING
from delay_plugin.wheel.page import Spot
from delay_plugin.wheel.queue import Queue


@dataclass(slots=True)
class _Page:
    queue: Queue
    spot: Spot
    # Bits by position: the timers that did not wait any more, and those that were added to them here.
    gone: int
    dead: int = 0
    dead_bytes: int = 0


class Victims:
    """Nothing else may change the book between `add` and `kill`."""

    def __init__(self, book: Book) -> None:
        self._book = book
        self._pages: dict[bytes, _Page | None] = {}

    def add(self, row: bytes) -> bool:
        """Whether an index row pointed to a timer that was still waiting. No row may be added twice."""
        place = row[WAITING.size :]
        try:
            page = self._pages[place]
        except KeyError:
            found = self._book.ids.page_at(place)
            page = self._pages[place] = found and _Page(*found, found[0].gone(found[1]))
        if page is None:
            return False
        position, size_bytes, _ = WAITING.unpack_from(row)
        if page.gone & (bit := 1 << position):
            return False
        page.dead |= bit
        page.dead_bytes += size_bytes
        return True

    def kill(self) -> None:
        for page in self._pages.values():
            if page and page.dead:
                self._book.touch(page.queue).kill(page.spot, page.dead, page.dead_bytes)
        self._pages.clear()
