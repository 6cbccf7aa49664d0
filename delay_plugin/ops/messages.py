"""Requests and replies on partition 0 of the control topic. None carries a record's value.

A command says its request again every second, for the partitions that have not finished. That keeps their work alive,
and starts it afresh on the next owner after a handover. So work ends with its command, and no clock decides what is
stale.
"""

from typing import Final

import msgspec

from delay_plugin.ops.selection import Selection
from delay_plugin.protocol.names import Header

REQUEST: Final = b"request"
REPLY: Final = b"reply"

# These keep a reply within the control topic's default size limit.
MOST_TIMERS: Final = 200
MOST_TARGETS: Final = 1000
MOST_EDGES: Final = 2000
OTHER_TARGETS: Final = "(others)"

# Where a timer stands in a listing: the time it is filed under, its partition and its sequence.
Place = tuple[int, int, int]


class _Tagged(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    """A worker must not act on a request that it understands in part."""


class Ping(_Tagged):
    pass


class AskStats(_Tagged):
    pass


class AskHistogram(_Tagged):
    edges_ms: list[int]
    targets: tuple[str, ...] = ()


class AskList(_Tagged):
    selection: Selection
    most: int
    after: Place | None = None


class AskIdentity(_Tagged):
    target: str
    key: bytes
    id: bytes


class AskCount(_Tagged):
    selection: Selection
    # By partition: where the input ended when the command began. Later timers are left alone.
    input_ends: dict[int, int]


class AskPurge(AskCount):
    erase: bool = False


Question = Ping | AskStats | AskHistogram | AskList | AskIdentity | AskCount | AskPurge


class Request(msgspec.Struct):
    id: str
    partitions: list[int]
    question: Question


class TargetStats(msgspec.Struct):
    target: str
    waiting: int = 0
    overdue: int = 0
    # No timer is due before this. The one that would be due then may have been cancelled.
    next_due_ms: int | None = None
    paused: bool = False
    # Why timers are overdue, as values of `gates.Wait`, and what is wrong with the topic, if anything.
    reasons: list[str] = []
    detail: str = ""


class TimerInfo(msgspec.Struct):
    """A waiting timer. Long keys, ids and headers are cut short, and then `is_cut` is set."""

    target: str
    key: bytes | None
    id: bytes | None
    due_ms: int
    sent_ms: int
    partition: int
    offset: int
    value_bytes: int | None
    headers: list[Header]
    repeat: str | None
    delivered: int
    is_cut: bool
    place: Place


class Ended(msgspec.Struct):
    # "delivered" or "cancelled"
    how: str
    at_ms: int
    remembered_until_ms: int


class Answer(msgspec.Struct, omit_defaults=True):
    """What one partition has found so far. Each question fills its own fields."""

    targets: list[TargetStats] = []
    next_offset: int = 0
    clock_ms: int = 0
    buckets: list[int] = []
    is_estimate: bool = False
    timers: list[TimerInfo] = []
    ended: Ended | None = None
    # By target: how many timers match, or were removed.
    counts: dict[str, int] = {}


class Reply(msgspec.Struct):
    request_id: str
    partition: int
    worker: str
    # Tells one attempt at the request from another.
    job: str = ""
    is_done: bool = False
    # What the partition is waiting for, if it cannot work on the request yet.
    obstacle: str = ""
    answer: Answer = msgspec.field(default_factory=Answer)
    # The worker's options that all workers of a deployment must share, by name.
    rules: dict[str, str] = {}
