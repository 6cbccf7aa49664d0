"""One partition's work on one request."""

import uuid
from collections.abc import Iterator
from enum import Enum, auto

from delay_plugin.core.gates import Gates
from delay_plugin.core.partition import Partition
from delay_plugin.ops.messages import MOST_TARGETS, OTHER_TARGETS, Answer
from delay_plugin.ops.pages import Pages
from delay_plugin.ops.selection import Selection


class Pause(Enum):
    """What a job yields when it cannot go on in this slice."""

    FOR_INPUT = auto()
    FOR_COMMIT = auto()


# Work is a generator that yields about once a page. The partition may change at each yield, and only there.
Steps = Iterator[Pause | None]


class Job:
    def __init__(self, partition: Partition, gates: Gates) -> None:
        self.partition, self.gates = partition, gates
        self.id = uuid.uuid4().hex
        self.answer = Answer()
        self.pages: Pages | None = None

    def open(self, selection: Selection) -> Pages:
        self.pages = Pages(self.partition, selection)
        return self.pages

    def count(self, target: str, timers: int) -> None:
        counts = self.answer.counts
        name = target if target in counts or len(counts) < MOST_TARGETS else OTHER_TARGETS
        counts[name] = counts.get(name, 0) + timers
