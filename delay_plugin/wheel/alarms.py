"""Which of many queues needs attention next."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from delay_plugin.wheel.timer import NEVER


class Alarms:
    """At most one alarm for each queue number."""

    def __init__(self) -> None:
        self._at_ms: dict[int, int] = {}
        # Also holds alarms that were moved since; `_at_ms` tells which are real.
        self._heap: list[tuple[int, int]] = []

    def set(self, queue: int, at_ms: int) -> None:
        if at_ms == NEVER:
            self._at_ms.pop(queue, None)
        elif self._at_ms.get(queue) != at_ms:
            self._at_ms[queue] = at_ms
            heappush(self._heap, (at_ms, queue))
        if len(self._heap) > 2 * len(self._at_ms) + 16:
            self._heap = [(at_ms, queue) for queue, at_ms in self._at_ms.items()]
            heapify(self._heap)

    def next_ms(self) -> int:
        heap = self._heap
        while heap and self._at_ms.get(heap[0][1]) != heap[0][0]:
            heappop(heap)
        return heap[0][0] if heap else NEVER

    def before(self, until_ms: int) -> list[int]:
        return [queue for queue, at_ms in self._at_ms.items() if at_ms < until_ms]

    def ring(self, now_ms: int) -> Iterator[int]:
        """Remove and yield the alarms whose time has come, earliest first."""
        while self.next_ms() <= now_ms:
            _, queue = heappop(self._heap)
            del self._at_ms[queue]
            yield queue
