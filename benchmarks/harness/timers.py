"""The records that benchmarks send. A key holds the timer's number and the earliest time at which it may arrive."""

import random
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from typing import Final
from zlib import crc32

from delay_plugin.protocol import names
from delay_plugin.protocol.names import Header
from delay_plugin.settings import DAY_MS

KEY: Final = struct.Struct(">IQ")
MINUTE_MS: Final = 60_000

Input = tuple[bytes, bytes | None, list[Header]]
# Writes a due time as a header. Also returns the earliest time that the header can mean.
Style = Callable[[int], tuple[Header, int]]


def epoch_ms(due_ms: int) -> tuple[Header, int]:
    return (names.UNTIL, b"%d" % due_ms), due_ms


def cron(due_ms: int) -> tuple[Header, int]:
    """Daily, so that it fires once in a run, at the first whole minute."""
    minutes = -(-due_ms // MINUTE_MS)
    return (names.CRON, b"%d %d * * *" % (minutes % 60, minutes // 60 % 24)), minutes * MINUTE_MS


@cache
def values(size_bytes: int) -> list[bytes]:
    """Hex text, which compresses to half, as ids and amounts do. Too many for a page or a batch to hold one twice."""
    generator = random.Random(size_bytes)
    return [generator.randbytes(size_bytes // 2).hex().encode() for _ in range(min(65_537, 2**23 // size_bytes | 1))]


@dataclass(frozen=True)
class Shape:
    """What a load of timers looks like. Due times are spread at random over `spread_ms`."""

    style: Style = epoch_ms
    spread_ms: int = 0
    value_bytes: int = 200
    headers: tuple[Header, ...] = ()
    # Adds a header that is new in each record.
    is_traced: bool = False
    # Keys otherwise count upwards, which makes ids cheaper. These no longer tell their number, but are still distinct.
    has_random_keys: bool = False

    def timers(self, targets: Sequence[str], numbers: range, start_ms: int) -> Iterator[Input]:
        style, spread_ms, pack, chance = self.style, self.spread_ms, KEY.pack, random.Random(numbers.start).random
        bits = random.Random(0).getrandbits
        fixed = [[(names.TARGET, target.encode()), *self.headers] for target in targets]
        serials = (crc32(number.to_bytes(4)) for number in numbers) if self.has_random_keys else numbers
        for number, value, headers in zip(serials, cycle(values(self.value_bytes)), cycle(fixed)):
            when, earliest_ms = style(start_ms + int(chance() * spread_ms))
            if self.is_traced:
                headers = [*headers, ("traceparent", b"00-%032x-%016x-01" % (bits(128), bits(64)))]
            yield pack(number, earliest_ms), value, [*headers, when]


NAMED: Final[tuple[Header, ...]] = ((names.ID, b"timeout"),)
# What a benchmark keeps waiting: it starts these an hour ahead.
WAITING: Final = Shape(spread_ms=30 * DAY_MS)
