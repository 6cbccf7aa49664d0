"""Whether the keys of a partition's timers with ids are all where one partitioner would put them.

Two partitions of which that is true share no key. So neither need look for the timers that the other did not find.
"""

from array import array
from collections.abc import Sequence
from typing import Annotated, Any, Final

import msgspec

from delay_plugin.columns import pickers

# Hashing takes a step for every four bytes. A longer key counts as misplaced, which costs only look-ups.
LONGEST_HASHED: Final = 512

_SEED: Final = 0x9747B28C
_MIX: Final = 0x5BD1E995


class Placement(msgspec.Struct, array_like=True, frozen=True):
    """The default claims nothing."""

    partitions: Annotated[int, msgspec.Meta(ge=1, lt=2**31)] = 1
    # The default partitioners of Java and of librdkafka.
    by_murmur2: bool = False
    by_crc32: bool = False

    def with_keys(self, keys: Sequence[Any], crc32s: Sequence[int], partition: int) -> Placement:
        """What still holds once the partition has these keys too."""
        count = self.partitions
        by_murmur2 = self.by_murmur2 and all(
            length <= LONGEST_HASHED and murmur2_places(pick(keys), partition, count)
            for length, pick in pickers(list(map(len, keys))).items()
        )
        by_crc32 = self.by_crc32 and {each % count for each in crc32s} == {partition}
        return Placement(count, by_murmur2, by_crc32)

    def says_something(self, partitions: int) -> bool:
        return self.partitions == partitions and (self.by_murmur2 or self.by_crc32)

    def excludes(self, other: Placement) -> bool:
        """Whether another partition surely has none of this one's keys."""
        is_alike = (self.by_murmur2 and other.by_murmur2) or (self.by_crc32 and other.by_crc32)
        return is_alike and self.partitions == other.partitions


def murmur2_places(keys: Sequence[bytes], partition: int, partitions: int) -> bool:
    """Whether Java's producer would send all of these keys, which have one length, to this partition.

    Each key has 64 bits of one long integer, so that a step of the hash is one operation for them all.
    """
    length = len(keys[0])
    padding = bytes(-length % 8)
    octets = array("Q", padding.join(keys) + padding)
    ones = int.from_bytes((1).to_bytes(8, "little") * len(keys), "little")
    low, hashes, pair = ones * 0xFFFFFFFF, ones * (_SEED ^ length), 0
    for start in range(0, length, 4):
        pair = pair >> 32 if start % 8 else int.from_bytes(octets[start // 8 :: len(octets) // len(keys)], "little")
        if start + 4 <= length:
            word = (pair & low) * _MIX & low
            hashes = (hashes * _MIX ^ ((word ^ word >> 24) & low) * _MIX) & low
        else:
            hashes = (hashes ^ pair & low) * _MIX & low
    hashes = ((hashes ^ hashes >> 13) & low) * _MIX & low
    hashes = (hashes ^ hashes >> 15) & ones * 0x7FFFFFFF
    # Multiplying by a reciprocal that is rounded up at this precision divides any 31-bit number exactly.
    shift = 31 + (partitions - 1).bit_length()
    quotients = hashes * -(-(1 << shift) // partitions) >> shift & ones * ((1 << 64 - shift) - 1)
    return hashes == quotients * partitions + ones * partition
