"""A page: an immutable, sorted run of one target's timers. It is one changelog record and one row on disk."""

import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Final, NamedTuple, Self

import msgspec
import zstandard

from delay_plugin.errors import InvariantError
from delay_plugin.wheel.rows import PAGE, Changes
from delay_plugin.wheel.timer import VALUE, StoredTimer, Timer, pack

# Large enough that the cost of a page vanishes beside that of its timers; small enough to keep a hundred open.
PAGE_BYTES: Final = 128 * 1024
PAGE_TIMERS: Final = 1024
# What a timer takes in memory beyond its packed bytes. Budgets count this "weight", so that they hold for any size.
TIMER_WEIGHT: Final = 300
# No Kafka record is larger, so a frame that claims to be is damaged.
LARGEST_BYTES: Final = 1 << 30


_SPOT: Final = struct.Struct(">IBQQQHI?")
SPOT_BYTES: Final = _SPOT.size
# Pages repeat long runs, such as headers. Looking only for those compresses as well, and unpacks twice as fast.
_COMPRESSION: Final = zstandard.ZstdCompressionParameters.from_level(
    1, hash_log=11, min_match=7, write_checksum=True, write_content_size=True
)


class Page(msgspec.Struct, array_like=True, gc=False):
    target: str
    timers: list[StoredTimer]


page_decoder: Final = msgspec.msgpack.Decoder(Page)


class Spot(NamedTuple):
    """A page's name. Spots sort the same way as tuples and as bytes: by queue, level and first timer."""

    queue: int
    level: int
    first_ms: int
    first_sequence: int
    # Never reused in a partition, so a rewritten page cannot be taken for the original.
    number: int
    length: int
    size_bytes: int
    has_ids: bool

    def to_bytes(self) -> bytes:
        return _SPOT.pack(*self)

    @classmethod
    def from_bytes(cls, data: bytes, offset: int = 0) -> Self:
        return cls._make(_SPOT.unpack_from(data, offset))

    @staticmethod
    def prefix(queue: int, level: int = 0) -> bytes:
        return struct.pack(">IB", queue, level)

    @property
    def first(self) -> tuple[int, int]:
        return self.first_ms, self.first_sequence

    @property
    def weight(self) -> int:
        return self.size_bytes + self.length * TIMER_WEIGHT


@dataclass(slots=True)
class Marks:
    """Which timers of a page were cancelled, replaced or purged: bit n stands for the timer at position n."""

    dead: int = 0
    dead_bytes: int = 0

    def to_bytes(self) -> bytes:
        return self.dead_bytes.to_bytes(4) + self.dead.to_bytes((self.dead.bit_length() + 7) // 8)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(int.from_bytes(data[4:]), int.from_bytes(data[:4]))

    def gone(self, taken: int) -> int:
        """A bit for each timer that is dead, or among those taken from the page's front."""
        return self.dead | (1 << taken) - 1

    def is_thin(self, spot: Spot) -> bool:
        """Whether the page is worth rewriting. At a third dead, pages hold at most 1.5 times the live bytes."""
        return self.dead.bit_count() * 3 >= spot.length or self.dead_bytes * 3 >= spot.size_bytes


def weight_of(timers: list[Timer]) -> int:
    """Roughly, by their values."""
    return sum(len(timer[VALUE] or b"") + TIMER_WEIGHT for timer in timers)


def by_size(target: str, packed: Sequence[bytes], most_bytes: int) -> Iterator[tuple[int, int, bytes]]:
    """Cut packed timers into pages of at most `most_bytes`, or of one timer. Yields each after its start and end."""
    # An empty page less its last byte, then msgpack's mark of an array whose length is in the next two.
    head = pack(Page(target, []))[:-1] + b"\xdc"
    start, sums = 0, list(accumulate(map(len, packed), initial=0))
    while start < len(packed):
        end = bisect_right(sums, sums[start] + most_bytes - len(head) - 2, start + 2) - 1
        end = min(end, start + PAGE_TIMERS)
        yield start, end, b"".join((head, (end - start).to_bytes(2), *packed[start:end]))
        start = end


class Codec:
    """Compresses what goes to the changelog, with a checksum. Not for use by two threads at once."""

    def __init__(self) -> None:
        self._compressor = zstandard.ZstdCompressor(compression_params=_COMPRESSION)
        self.compress = self._compressor.compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    def compress_pages(self, changelogs: Iterable[Changes]) -> None:
        """Compress the pages among changelog records, in place, and in one call that needs no interpreter."""
        places = [(each, key) for each in changelogs for key, value in each.items() if value and key[:1] == PAGE]
        if places:
            frames = self._compressor.multi_compress_to_buffer([changes[key] or b"" for changes, key in places])
            for index, (changes, key) in enumerate(places):
                changes[key] = frames[index].tobytes()

    def unpack[T](self, data: bytes, decoder: msgspec.msgpack.Decoder[T]) -> T:
        try:
            if zstandard.frame_content_size(data) > LARGEST_BYTES:
                raise InvariantError("a stored record is damaged: it claims an impossible size")
            return decoder.decode(self._decompress(data))
        except (zstandard.ZstdError, msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InvariantError(f"a stored record is damaged: {error}") from error

    def page(self, data: bytes) -> Page:
        return self.unpack(data, page_decoder)
