"""A timer, as it is held in memory and in pages.

It is a plain tuple, because a million of them are built, sorted and packed every few seconds, and tuples do all three
in C. Its first two fields are unique within a partition, so tuples sort by due time and then in the order sent.
"""

from collections.abc import Iterable, Sequence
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


# Two fields hold headers, as a list or still packed: the user's own, if any, and last the delay headers as they were
# sent. Only a dead letter needs those, so pages leave them packed.
Timer = tuple[int, int, int, bytes | None, bytes | None, Any, Extra | None, Any]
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
# The most that a packed timer takes beside its key, value, headers and extra.
FRAMING_BYTES: Final = 40

pack: Final = msgspec.msgpack.Encoder().encode
_cut: Final = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_unpack_headers: Final = msgspec.msgpack.Decoder(list[Header]).decode


def due_ms(timer: Timer) -> int:
    """When the timer is or was due, which for one that is being retried is not the time it is filed under."""
    extra = timer[EXTRA]
    return timer[DUE_MS] if extra is None or extra.was_due_ms is None else extra.was_due_ms


def packed_each(headers: Iterable[Sequence[Header]]) -> list[msgspec.Raw]:
    """Each record's headers as one object, not three for each header. Those would be out of the cache when filed."""
    return _cut(pack(list(headers)))


def as_list(headers: list[Header] | msgspec.Raw | None) -> list[Header]:
    return _unpack_headers(headers) if isinstance(headers, msgspec.Raw) else headers or []


def sent_headers(timer: Timer) -> list[Header]:
    """The delay headers that the record came with, then the user's own."""
    return as_list(timer[DELAY_HEADERS]) + as_list(timer[OWN_HEADERS])


def refiled(timer: Timer, at_ms: int, extra: Extra) -> Timer:
    _, sequence, sent_ms, key, value, own_headers, _, delay_headers = timer
    return at_ms, sequence, sent_ms, key, value, own_headers, extra, delay_headers
