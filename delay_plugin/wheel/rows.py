"""The ordered key-value store that one partition lives in, and what the first byte of each key means."""

from collections.abc import Callable, Iterator, Mapping
from typing import Final, Protocol

# A value of None deletes its key.
Changes = dict[bytes, bytes | None]
Write = Callable[[Changes], None]

# These rows are copies of changelog records.
CHECKPOINT: Final = b"c"
ENDINGS: Final = b"e"
MARKS: Final = b"m"
PAGE: Final = b"p"
QUEUE: Final = b"q"

# These are derived from them and exist on disk only.
BOOKMARK: Final = b"b"
DIGEST: Final = b"d"
IDENTITY: Final = b"i"
THIN: Final = b"t"
# An empty row for each page, so that finding the next page reads no payload.
WHEEL: Final = b"w"

SCANNED: Final = 256


class Rows(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def get_many(self, keys: list[bytes]) -> list[bytes | None]: ...

    def keys(self, start: bytes, stop: bytes, most: int) -> list[bytes]:
        """The first `most` keys from `start` up to but not including `stop`."""

    def floor(self, key: bytes) -> bytes:
        """The last key up to and including this one, or empty if there is none. May give up and return `key`."""

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        """All or nothing. A crash may lose the latest writes, but never an earlier one and not a later."""

    def prepare(self, changes: Changes) -> Write:
        """Returns what writes these changes together with more. Until that is called, no row changes."""

    def clear(self) -> None: ...


def after(kind: bytes) -> bytes:
    """The first key beyond all those of one kind."""
    return bytes([kind[0] + 1])


def scan(rows: Rows, start: bytes, stop: bytes) -> Iterator[bytes]:
    """Every key in a range. No iterator stays open between steps, so the rows may change meanwhile."""
    while keys := rows.keys(start, stop, SCANNED):
        yield from keys
        start = keys[-1] + b"\0"
