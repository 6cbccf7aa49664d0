"""The record that ends each transaction in a changelog partition."""

from typing import Final, Self

import msgspec

from delay_plugin.core.placement import Placement
from delay_plugin.errors import InvariantError, SetupError

FORMAT: Final = 1
# A timer's sequence is its input offset, plus this many bits up how often the input topic began anew.
OFFSET_BITS: Final = 48


class Checkpoint(msgspec.Struct, array_like=True):
    """Stored by position, after one byte that gives the format of the whole partition. Add fields at the end."""

    # The id of the first input topic, which makes delivery ids unique beyond this deployment.
    origin: str
    input_id: str
    control_id: str
    epoch: int = 0
    commits: int = 0
    next_offset: int = 0
    control_offset: int = 0
    next_number: int = 0
    # The append time of the last record read. Behind a backlog, dedup windows end by this and not by the clock.
    input_ms: int = 0
    # By target: the control offset of the latest pause or resume, and whether that was a pause.
    holds: dict[str, tuple[int, bool]] = {}
    # How many other live keys the changelog partition has, and the sum of their CRCs.
    key_count: int = 0
    key_sum: int = 0
    placement: Placement = Placement()

    def to_bytes(self) -> bytes:
        return bytes([FORMAT]) + msgspec.msgpack.encode(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if data and data[0] > FORMAT:
            raise SetupError(
                f"The changelog is in format {data[0]}, and this release reads up to format {FORMAT}. "
                "Run the release that wrote it, or a later one."
            )
        return unpack(data[1:], cls)


def unpack[T](data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvariantError(f"a stored {kind.__name__} is damaged: {error}") from error


def offset_of(sequence: int) -> int:
    return sequence & (1 << OFFSET_BITS) - 1
