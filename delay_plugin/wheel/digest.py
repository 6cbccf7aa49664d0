"""A page's digest: a checksum of each timer's key, which spares a search by key from opening the page.

It is on disk only. A page that was restored has none, since making it would slow the restore, and neither has a page
that is too short to be worth a row. Those are searched in full.
"""

import struct
from collections.abc import Sequence
from typing import Any, Final
from zlib import crc32

FEWEST_DIGESTED: Final = 16


def key_sums_of(keys: Sequence[Any]) -> list[int]:
    return list(map(crc32, keys if all(keys) else (key or b"" for key in keys)))


def digest_of(key_sums: Sequence[int]) -> bytes:
    return struct.pack(f">{len(key_sums)}I", *key_sums) if any(key_sums) else b""


def rules_out(digest: bytes | None, key: bytes) -> bool:
    """Whether the page surely has no timer with this key, which is not empty."""
    return digest is not None and crc32(key).to_bytes(4) not in digest
