"""What became of each identity: (target, key, id).

The index has a row for each identity that is remembered. It is on disk only, and follows from two kinds of changelog
record, of which the later wins:

    a page         says that each of its timers with an id waits there, and at which position
    an endings     says that these identities were delivered, cancelled or forgotten, and when

Compaction may remove the later record and leave a page that still names a dead timer. So a row that says "waiting" is
believed only if the page it points to agrees.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import compress, islice, repeat
from typing import Any, Final

import msgspec

from delay_plugin.overlap import nothing, overlapped
from delay_plugin.wheel.identity import LONGEST_IDENTITY
from delay_plugin.wheel.page import SPOT_BYTES, Spot
from delay_plugin.wheel.queue import Queue
from delay_plugin.wheel.rows import ENDINGS, IDENTITY, Changes, after
from delay_plugin.wheel.shelf import Shelf
from delay_plugin.wheel.timer import NEVER, pack

SWEEP_ROWS: Final = 2000
# A seek costs as much as looking up some tens of rows.
FEWEST_TO_SIFT: Final = 500
# Fewer are looked up sooner than another thread could report back.
FEWEST_OVERLAPPED: Final = 2000

# A waiting row is this, then the page's spot: position in the page, bytes of value, append time.
WAITING: Final = struct.Struct(">HIQ")
_WAITING_ROW: Final = struct.Struct(f"{WAITING.format}{SPOT_BYTES}s")
ENDED: Final = struct.Struct(">BQ")
ENDINGS_KEY: Final = struct.Struct(">cQQ")
endings_decoder: Final = msgspec.msgpack.Decoder(Changes)


class Ending(IntEnum):
    DELIVERED = 1
    CANCELLED = 2

    def row(self, at_ms: int) -> bytes:
        return ENDED.pack(self, at_ms)


def waiting_rows(
    spot: Spot, identities: Sequence[Any], value_sizes: Sequence[int], sents_ms: Sequence[int]
) -> Iterator[tuple[bytes, bytes]]:
    """From the labels of a page's timers."""
    rows = map(_WAITING_ROW.pack, range(spot.length), value_sizes, sents_ms, repeat(spot.to_bytes()))
    pairs = zip(identities, rows, strict=True)
    return pairs if all(identities) else compress(pairs, identities)


class Ids:
    def __init__(self, shelf: Shelf, queue_of: Callable[[int], Queue | None], window_ms: int) -> None:
        self._shelf, self._queue_of, self.window_ms = shelf, queue_of, window_ms
        # How identities ended in this batch. None forgets one.
        self.endings: Changes = {}
        self._expired: list[bytes] = []
        self._pages: dict[bytes, tuple[Queue, Spot] | None] = {}
        self._oldest = self._endings_from(ENDINGS)

    def look_up(self, identities: Iterable[bytes], meanwhile: Callable[[], bool] = nothing) -> Changes:
        """The rows as they stand. Timers that were filed in this batch are not among them."""
        rows: Changes = dict.fromkeys(identities)
        keys = list(rows)
        if len(keys) >= FEWEST_TO_SIFT:
            # Where keys count upwards, as order numbers and UUIDv7 do, the new ones lie beyond all that are stored.
            last = self._shelf.rows.floor(max(keys))
            keys = [key for key in keys if key <= last]
        stored = overlapped(
            lambda: self._shelf.rows.get_many(keys), meanwhile if len(keys) >= FEWEST_OVERLAPPED else nothing
        )
        rows.update(compress(zip(keys, stored, strict=True), stored))
        rows.update((identity, self.endings[identity]) for identity in self.endings.keys() & rows.keys())
        return rows

    def page_at(self, place: bytes) -> tuple[Queue, Spot] | None:
        """The page that the tail of a row names, if it exists. An ended row has no such tail."""
        if place and place not in self._pages:
            spot = Spot.from_bytes(place)
            queue = self._queue_of(spot.queue)
            self._pages[place] = (queue, spot) if queue and self._shelf.holds(spot) else None
        page = self._pages.get(place)
        return page if page and page[1] not in self._shelf.removed else None

    def locate(self, row: bytes) -> tuple[Queue, Spot, int] | None:
        """Where the timer that a row points to is, if it still waits."""
        page, position = self.page_at(row[WAITING.size :]), int.from_bytes(row[:2])
        return (*page, position) if page and not page[0].gone(page[1]) >> position & 1 else None

    def ending(self, row: bytes | None, input_ms: int) -> tuple[Ending, int] | None:
        """How and when an identity ended, if that is still remembered at this point of the input."""
        if row is None or len(row) != ENDED.size:
            return None
        ending, at_ms = ENDED.unpack(row)
        return (Ending(ending), at_ms) if input_ms < at_ms + self.window_ms else None

    def next_expiry_ms(self) -> int:
        return ENDINGS_KEY.unpack(self._oldest)[1] + self.window_ms if self._oldest else NEVER

    def expire(self, input_ms: int, most: int) -> Changes:
        """Drop endings whose window is over, for about `most` identities. Returns the index rows to delete."""
        identities: list[bytes] = []
        while self._oldest and len(identities) < most and self.next_expiry_ms() <= input_ms:
            identities += self._shelf.codec.unpack(self._shelf.rows.get(self._oldest) or b"", endings_decoder)
            self._expired.append(self._oldest)
            self._oldest = self._endings_from(self._oldest + b"\0")
        rows = self.look_up(identities).items()
        return {key: None for key, row in rows if row and len(row) == ENDED.size and not self.ending(row, input_ms)}

    def sweep(self, start: bytes, input_ms: int) -> bytes | None:
        """Delete some of the void rows that a restore leaves. Only between batches. Returns where to go on."""
        keys = self._shelf.rows.keys(start, after(IDENTITY), SWEEP_ROWS)
        rows = self.look_up(keys).items()
        self._shelf.rows.write(
            {k: None for k, row in rows if row and not (self.locate(row) or self.ending(row, input_ms))}
        )
        self.forget_pages()
        return keys[-1] + b"\0" if keys else None

    def forget_pages(self) -> None:
        self._pages = {}
        self._shelf.forget_marks()

    def seal(self, now_ms: int) -> Changes:
        """The changelog records for this batch's endings."""
        changes: Changes = dict.fromkeys(self._expired)
        for run in self._runs_of_endings():
            # It must outlast every earlier ending that it overrides, even if it tells of a cancel sent long ago.
            latest_ms = max([now_ms, *(ENDED.unpack(row)[1] for row in set(run.values()) if row)])
            key = ENDINGS_KEY.pack(ENDINGS, latest_ms, self._shelf.take_number())
            changes[key] = self._shelf.codec.compress(pack(run))
            self._oldest = min(key, self._oldest or key)
        self.endings, self._expired, self._pages = {}, [], {}
        return changes

    def _runs_of_endings(self) -> Iterator[Changes]:
        endings, length = iter(self.endings.items()), max(1, self._shelf.page_bytes // (LONGEST_IDENTITY + 16))
        while run := dict(islice(endings, length)):
            yield run

    def _endings_from(self, start: bytes) -> bytes | None:
        return next(iter(self._shelf.rows.keys(start, after(ENDINGS), 1)), None)
