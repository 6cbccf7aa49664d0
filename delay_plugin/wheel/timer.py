"""A timer, as it is held in memory and in pages.

It is a plain tuple, because a million of them are unpacked and sorted every few seconds, and tuples do both in C.
Its first two fields are unique within a partition, so tuples sort by due time and then in the order sent.
"""

from collections.abc import Iterable
from itertools import repeat
from typing import Any, Final

import msgspec

from delay_plugin.protocol.names import Header
from delay_plugin.protocol.repeats import Repeat


class Extra(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What only some timers have. It is stored by position: add fields at the end, with a default."""

    id: bytes | None = None
    partition: int = -1
    expire_after_ms: int | None = None
    repeat: Repeat | None = None
    # Of a repeating timer: how far jitter shifts the whole series, and how many occurrences were delivered.
    shift_ms: int = 0
    delivered: int = 0
    # Of a timer that its target refused: it is filed under the time of its next try, and these are when it was due
    # and when it was first refused.
    was_due_ms: int | None = None
    refused_ms: int | None = None


class _Start(msgspec.Struct, array_like=True, gc=False):
    due_ms: int
    sequence: int


# Two fields hold headers: the user's own, if any, and last the delay headers as they were sent. Only a dead letter
# needs those, so unpacking leaves them packed.
Timer = tuple[int, int, int, bytes | None, bytes | None, list[Header] | None, Extra | None, Any]
StoredTimer = tuple[int, int, int, bytes | None, bytes | None, list[Header] | None, Extra | None, msgspec.Raw]

DUE_MS: Final = 0
SEQUENCE: Final = 1
SENT_MS: Final = 2
KEY: Final = 3
VALUE: Final = 4
OWN_HEADERS: Final = 5
EXTRA: Final = 6
DELAY_HEADERS: Final = 7

NEVER: Final = 2**62

_encoder: Final = msgspec.msgpack.Encoder()
pack: Final = _encoder.encode
unpack_timer: Final = msgspec.msgpack.Decoder(StoredTimer).decode
_unpack_start: Final = msgspec.msgpack.Decoder(_Start).decode
_unpack_headers: Final = msgspec.msgpack.Decoder(list[Header]).decode


def due_ms(timer: Timer) -> int:
    """When the timer is or was due, which for one that is being retried is not the time it is filed under."""
    extra = timer[EXTRA]
    return timer[DUE_MS] if extra is None or extra.was_due_ms is None else extra.was_due_ms


def pack_each(timers: Iterable[object]) -> list[bytes]:
    """Through one buffer, since `pack` returns objects that are up to half empty."""
    buffer = bytearray()
    return [b"" + buffer for _ in map(_encoder.encode_into, timers, repeat(buffer))]


def filed_ms(packed: bytes | msgspec.Raw) -> int:
    return _unpack_start(packed).due_ms


def place_of(packed: bytes) -> tuple[int, int]:
    """A packed timer's first two fields."""
    return msgspec.structs.astuple(_unpack_start(packed))


def as_list(headers: list[Header] | msgspec.Raw | None) -> list[Header]:
    return _unpack_headers(headers) if isinstance(headers, msgspec.Raw) else headers or []


def sent_headers(timer: Timer) -> list[Header]:
    """The delay headers that the record came with, then the user's own."""
    return as_list(timer[DELAY_HEADERS]) + (timer[OWN_HEADERS] or [])


def refiled(timer: Timer, at_ms: int, extra: Extra) -> Timer:
    _, sequence, sent_ms, key, value, own_headers, _, delay_headers = timer
    return at_ms, sequence, sent_ms, key, value, own_headers, extra, delay_headers
