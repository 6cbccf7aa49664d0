"""Messages on partition 0 of the control topic that change what a partition does. A record's key gives its kind.

Applying one twice does no harm, and neither does applying one from a transaction that aborted, since that is redone.
"""

from collections import deque
from typing import Annotated, Final, NamedTuple, Self

import msgspec

from delay_plugin.core.outgoing import Record
from delay_plugin.core.placement import Placement

FORWARD: Final = b"forward"
HOLD: Final = b"hold"

FORWARD_STEP_BYTES: Final = 1 << 20

# Identity, append time, and whether it is a cancel.
Unmatched = tuple[bytes, int, bool]


class Forward(msgspec.Struct, array_like=True):
    """Cancels and replaces that found no waiting timer in their own partition, for the others to look at."""

    origin: int
    # Left packed, since the placement mostly shows that there is no need to look.
    packed: msgspec.Raw
    placement: Placement = Placement()

    @classmethod
    def of(cls, origin: int, entries: list[Unmatched], placement: Placement) -> Self:
        return cls(origin, msgspec.Raw(msgspec.msgpack.encode(entries)), placement)

    def entries(self) -> list[Unmatched]:
        """Empty if they are damaged, since no worker can have written that."""
        try:
            return msgspec.msgpack.decode(self.packed, type=list[Unmatched])
        except msgspec.DecodeError:
            return []

    def record(self) -> Record:
        return Record(FORWARD, msgspec.msgpack.encode(self), [])


class ReadForward(NamedTuple):
    offset: int
    read_ms: int
    forward: Forward


class Forwards:
    """The forwards that one partition has read and not applied yet, shared with the others."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._waiting: deque[ReadForward] = deque()

    def add(self, read: ReadForward) -> None:
        self._waiting.append(read)
        self.size_bytes += len(read.forward.packed)

    def ready(self, confirmed_ms: int) -> list[Forward]:
        """The next few. Each waits until the input that was sent before it is admitted, as its timer may be there."""
        ready, size_bytes = [], 0
        for _, read_ms, forward in self._waiting:
            if read_ms > confirmed_ms or size_bytes > FORWARD_STEP_BYTES:
                break
            ready.append(forward)
            size_bytes += len(forward.packed)
        return ready

    def offset_after(self, count: int, otherwise: int) -> int:
        return self._waiting[count].offset if count < len(self._waiting) else otherwise

    def drop(self, count: int) -> None:
        for _ in range(count):
            self.size_bytes -= len(self._waiting.popleft().forward.packed)

    def clock_went_back(self, now_ms: int) -> None:
        self._waiting = deque(each._replace(read_ms=min(each.read_ms, now_ms)) for each in self._waiting)


class Hold(msgspec.Struct, array_like=True):
    """Pauses or resumes a target."""

    # It goes into every checkpoint, so it must be no longer than a topic's name.
    target: Annotated[str, msgspec.Meta(max_length=249)]
    paused: bool
    # Pauses are said again every day, so that a partition that is added later finds them. Such a reminder gives the
    # offset of the original, and so cannot undo a resume that came between.
    as_of_offset: int | None = None

    def record(self) -> Record:
        return Record(HOLD, msgspec.msgpack.encode(self), [])
