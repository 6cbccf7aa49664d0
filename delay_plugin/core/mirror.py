"""One partition's changelog, copied to rows. Records that were just committed and ones being restored both go here."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final
from zlib import crc32

import msgspec

from delay_plugin.core.checkpoint import Checkpoint, unpack
from delay_plugin.core.ids import ENDINGS_KEY, endings_decoder, waiting_rows
from delay_plugin.errors import invariant
from delay_plugin.wheel.bundle import labels_of
from delay_plugin.wheel.digest import FEWEST_DIGESTED
from delay_plugin.wheel.page import SPOT_BYTES, Codec, Marks, Spot
from delay_plugin.wheel.rows import (
    BOOKMARK,
    CHECKPOINT,
    DIGEST,
    ENDINGS,
    MARKS,
    PAGE,
    QUEUE,
    THIN,
    WHEEL,
    Changes,
    Rows,
    Write,
)

_KEY_BYTES: Final = {CHECKPOINT: 1, ENDINGS: ENDINGS_KEY.size, MARKS: 1 + SPOT_BYTES, PAGE: 1 + SPOT_BYTES, QUEUE: 5}


class Bookmark(msgspec.Struct, array_like=True):
    """How far a copy goes. It is written together with the rows that it speaks of."""

    changelog_id: str = ""
    # Every record before this offset is in the copy. A few later ones may be too; applying them again does no harm.
    next_offset: int = 0
    key_count: int = 0
    key_sum: int = 0
    # Whether the id index may have void rows.
    needs_sweep: bool = False


@dataclass(slots=True)
class Staged:
    """Changelog records, a write of the rows that follow from them, and the bookmark that will hold after both."""

    records: Changes
    write: Write
    bookmark: Bookmark


class Mirror:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        stored = rows.get(BOOKMARK)
        self.bookmark = unpack(stored, Bookmark) if stored else Bookmark()

    def checkpoint(self) -> Checkpoint | None:
        stored = self.rows.get(CHECKPOINT)
        return None if stored is None else Checkpoint.from_bytes(stored)

    def is_whole(self) -> bool:
        """Whether the copy has exactly the keys that its checkpoint counted. Meaningful at the changelog's end."""
        checkpoint = self.checkpoint()
        expected = (checkpoint.key_count, checkpoint.key_sum) if checkpoint else (0, 0)
        return expected == (self.bookmark.key_count, self.bookmark.key_sum)

    def clear(self) -> None:
        self.rows.clear()
        self.bookmark = Bookmark()

    def stage(self, records: Changes, index_rows: Changes) -> Staged:
        """Work out what changelog records mean for the rows, and change nothing yet. Takes `index_rows` over."""
        rows, bookmark = index_rows, msgspec.structs.replace(self.bookmark)
        keys = [key for key in records if key != CHECKPOINT]
        before = self.rows.get_many([WHEEL + key[1:] if key[:1] == PAGE else key for key in keys])
        for key, old in zip(keys, before, strict=True):
            kind, value = key[:1], records[key]
            added = (value is not None) - (old is not None)
            bookmark.key_count += added
            bookmark.key_sum += added * crc32(key)
            if kind == PAGE:
                rows[WHEEL + key[1:]] = None if value is None else b""
                if value is None and Spot.from_bytes(key, 1).length >= FEWEST_DIGESTED:
                    rows[DIGEST + key[1:]] = None
            elif kind == MARKS and (value is None or Marks.from_bytes(value).is_thin(Spot.from_bytes(key, 1))):
                rows[THIN + key[1:]] = None if value is None else b""
        return Staged(records, self.rows.prepare(rows), bookmark)

    def write(self, staged: Staged, changelog_id: str, next_offset: int) -> None:
        staged.bookmark.changelog_id, staged.bookmark.next_offset = changelog_id, next_offset
        staged.write(staged.records | {BOOKMARK: msgspec.msgpack.encode(staged.bookmark)})
        self.bookmark = staged.bookmark

    def replay(self, log: Iterable[tuple[bytes, bytes | None]], changelog_id: str, next_offset: int) -> None:
        """Apply committed changelog records, which end before `next_offset`."""
        records = dict(log)
        if checkpoint := records.get(CHECKPOINT):
            Checkpoint.from_bytes(checkpoint)  # Refuses a later format before any of it is applied.
        for key in records:
            invariant(_KEY_BYTES.get(key[:1]) == len(key), "a changelog record is not ours", key=key[:40])
        codec = Codec()
        index_rows: Changes = {}
        # Pages and endings are written once, so those that have a value here are still in the order of the log.
        for key, value in records.items():
            if value and key[:1] == PAGE and (spot := Spot.from_bytes(key, 1)).has_ids:
                page = codec.page(value)
                index_rows.update(waiting_rows(spot, *labels_of(page.target, page.timers)))
            elif value and key[:1] == ENDINGS:
                index_rows.update(codec.unpack(value, endings_decoder))
            elif key[:1] == ENDINGS and (stored := self.rows.get(key)):
                # The sweep would keep these rows if the worker that dropped them had a clock that ran ahead.
                ended = codec.unpack(stored, endings_decoder)
                for identity, row in zip(ended, self.rows.get_many(list(ended)), strict=True):
                    if row == ended[identity]:
                        index_rows.setdefault(identity, None)
        staged = self.stage(records, index_rows)
        staged.bookmark.needs_sweep |= bool(records.keys() - {CHECKPOINT})
        self.write(staged, changelog_id, next_offset)

    def swept(self) -> None:
        self.bookmark.needs_sweep = False
        self.write(Staged({}, self.rows.write, self.bookmark), self.bookmark.changelog_id, self.bookmark.next_offset)
