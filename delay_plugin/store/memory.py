"""Rows in memory, for running the core in a test with no disk."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Mapping

from delay_plugin.wheel.rows import Changes, Write


class MemoryRows:
    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._keys: list[bytes] = []

    def get(self, key: bytes) -> bytes | None:
        return self._values.get(key)

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return list(map(self._values.get, keys))

    def keys(self, start: bytes, stop: bytes, most: int) -> list[bytes]:
        first = bisect_left(self._keys, start)
        return self._keys[first : min(first + most, bisect_left(self._keys, stop))]

    def floor(self, key: bytes) -> bytes:
        return self._keys[end - 1] if (end := bisect_right(self._keys, key)) else b""

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        for key, value in changes.items():
            if value is not None:
                if key not in self._values:
                    insort(self._keys, key)
                self._values[key] = value
            elif self._values.pop(key, None) is not None:
                del self._keys[bisect_left(self._keys, key)]

    def prepare(self, changes: Changes) -> Write:
        return lambda more: self.write(changes | more)

    def clear(self) -> None:
        self._values, self._keys = {}, []
