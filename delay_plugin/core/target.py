"""What is known about a target topic."""

from dataclasses import dataclass
from enum import Enum


class Health(Enum):
    READY = "ready"
    # A partition has no leader or too few in-sync replicas. Retried for ever.
    UNAVAILABLE = "unavailable"
    # No such topic, or no right to write to it. Retried for `--retry-for`.
    REJECTED = "rejected"


@dataclass(frozen=True, slots=True)
class Target:
    """A topic as last seen. None stands for what the worker has no right to read, or could not."""

    health: Health = Health.READY
    # Unless ready: what was found and what to do.
    reason: str = ""
    # Wall clock. When the look that gave these facts began, and when the topic was first seen in this health.
    checked_ms: int = 0
    since_ms: int = 0
    partitions: int | None = None
    max_bytes: int | None = None
    compacted: bool = False
    # When the look began that last asked for the topic's settings, which is less often. None: they are always fresh.
    settings_ms: int | None = None
    # Whether a partition has followers, and would have too few in-sync replicas without any one of them.
    needs_every_follower: bool = False
