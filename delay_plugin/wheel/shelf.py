"""One partition's pages: those on disk, as changed by the batch that is being decided."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from delay_plugin.errors import invariant
from delay_plugin.wheel.bundle import Bundle
from delay_plugin.wheel.page import Codec, Marks, Spot, page_decoder
from delay_plugin.wheel.rows import MARKS, PAGE, WHEEL, Changes, Rows, scan
from delay_plugin.wheel.timer import Timer


@dataclass(slots=True)
class NewPage:
    timers: Bundle
    packed: bytes


class Shelf:
    def __init__(self, rows: Rows, next_number: int, page_bytes: int) -> None:
        self.rows = rows
        self.next_number = next_number
        self.page_bytes = page_bytes
        self.codec = Codec()
        # The weight of the pages that this partition's queues hold in memory.
        self.open_weight = 0
        self.added: dict[Spot, NewPage] = {}
        self.removed: set[Spot] = set()
        self._marks: dict[Spot, Marks] = {}
        self._marked: set[Spot] = set()
        # Stored pages that the next batch is likely to open, and those of them that were unpacked meanwhile.
        self.foreseen: deque[Spot] = deque()
        self._unpacked: dict[Spot, list[Timer]] = {}

    @property
    def has_new_marks(self) -> bool:
        return bool(self._marked)

    def take_number(self) -> int:
        self.next_number += 1
        return self.next_number - 1

    def stored_spots(self, start: bytes, stop: bytes, most: int) -> list[Spot]:
        return [Spot.from_bytes(key, 1) for key in self.rows.keys(WHEEL + start, WHEEL + stop, most)]

    def level_from(self, queue: int, level: int, first_ms: int = 0) -> Iterator[Spot]:
        """A level's stored pages that begin at this time or later. Any may be gone by the time it is yielded."""
        start, stop = Spot.prefix(queue, level) + first_ms.to_bytes(8), Spot.prefix(queue, level + 1)
        return (Spot.from_bytes(key, 1) for key in scan(self.rows, WHEEL + start, WHEEL + stop))

    def holds(self, spot: Spot) -> bool:
        return spot in self.added or (spot not in self.removed and self.rows.get(WHEEL + spot.to_bytes()) is not None)

    def timers(self, spot: Spot) -> list[Timer]:
        if new := self.added.get(spot):
            return page_decoder.decode(new.packed).timers
        if spot in self._unpacked:
            return self._unpacked.pop(spot)
        timers: list[Timer] = self.codec.page(self.rows.get(PAGE + spot.to_bytes()) or b"").timers
        invariant(len(timers) == spot.length and timers[0][:2] == spot.first, "a page belies its name", spot=spot)
        return timers

    def unpack_ahead(self) -> bool:
        """Unpack one foreseen page, if any is left. For use while a batch is on its way to Kafka."""
        if not self.foreseen:
            return False
        spot = self.foreseen.popleft()
        self._unpacked[spot] = self.timers(spot)
        return True

    def marks(self, spot: Spot) -> Marks:
        marks = self._marks.get(spot)
        if marks is None:
            stored = None if spot in self.added else self.rows.get(MARKS + spot.to_bytes())
            marks = self._marks[spot] = Marks.from_bytes(stored or b"")
        return marks

    def marks_to_change(self, spot: Spot) -> Marks:
        self._marked.add(spot)
        return self.marks(spot)

    def forget_marks(self) -> None:
        """Empty the cache that reading marks fills. For use between batches."""
        self._marks = {}

    def remove(self, spot: Spot) -> None:
        # A page that comes and goes in one batch, as one of overdue timers does, is never written.
        if self.added.pop(spot, None) is None:
            self.removed.add(spot)
        else:
            self._marked.discard(spot)

    def seal(self) -> Changes:
        """What changed, as changelog records. The caller compresses their pages, and stores them before it goes on."""
        changes = dict(self._changes())
        self.added, self.removed, self._marks, self._marked = {}, set(), {}, set()
        self._unpacked = {}
        return changes

    def _changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        for spot, page in self.added.items():
            yield PAGE + spot.to_bytes(), page.packed
        for spot in self._marked - self.removed:
            yield MARKS + spot.to_bytes(), self._marks[spot].to_bytes()
        for spot in self.removed:
            yield PAGE + spot.to_bytes(), None
            if self.marks(spot).dead:
                yield MARKS + spot.to_bytes(), None
