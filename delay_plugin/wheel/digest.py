"""A page's digest: a checksum of each timer's key, which spares a search by key from opening the page.

It is on disk only. A page that was restored has none, since making it would slow the restore, and neither has a page
that is too short to be worth a row. Those are searched in full.
"""

import struct
from operator import itemgetter
from typing import Final
from zlib import crc32

from delay_plugin.wheel.timer import KEY, Timer

FEWEST_DIGESTED: Final = 16

_key = itemgetter(KEY)


def digest_of(timers: list[Timer]) -> bytes:
    sums = list(map(crc32, filter(None, map(_key, timers))))
    return struct.pack(f">{len(sums)}I", *sums)


def rules_out(digest: bytes | None, key: bytes) -> bool:
    """Whether the page surely has no timer with this key, which is not empty."""
    return digest is not None and crc32(key).to_bytes(4) not in digest
