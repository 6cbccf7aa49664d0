"""Four ways to hold timers. None syncs to disk; SQLite and RocksDB get the same cache."""

import heapq
import sqlite3
import struct
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Final, Protocol

import msgspec

from delay_plugin.core.book import Book
from delay_plugin.core.layout import Layout
from delay_plugin.core.mirror import Mirror
from delay_plugin.core.scheduler import BATCH_WEIGHT, OPEN_WEIGHT
from delay_plugin.store.rocks import CACHE_BYTES, Database
from delay_plugin.wheel.bundle import Bundle
from delay_plugin.wheel.timer import DUE_MS, NEVER

VALUE_BYTES: Final = 100
POLL_MS: Final = 1000
LEVELS_MS: Final = [
    1000 * seconds for seconds in (1, 5, 10, 30, *range(60, 601, 60), 20 * 60, 30 * 60, 60 * 60, 2 * 60 * 60)
]

# Due time, sequence number, value.
Entry = tuple[int, int, bytes]


class Design(Protocol):
    """Opened on a folder, where it finds whatever it left there."""

    def add(self, entries: list[Entry], now_ms: int) -> None: ...

    def take(self, now_ms: int) -> list[int]:
        """Read and remove what the design holds to be due. Returns the due times that were asked for."""

    def wake_ms(self, now_ms: int) -> int: ...

    def close(self) -> None: ...


class Polling:
    """A table that is clustered on the due time, so that expiry reads and deletes one range."""

    def __init__(self, folder: Path) -> None:
        self._db = sqlite3.connect(folder / "timers.db")
        self._db.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; PRAGMA cache_size = {-CACHE_BYTES // 1024};"
            "CREATE TABLE IF NOT EXISTS timers (due, sequence, value, PRIMARY KEY (due, sequence)) WITHOUT ROWID"
        )

    def add(self, entries: list[Entry], now_ms: int) -> None:
        with self._db:
            self._db.executemany("INSERT INTO timers VALUES (?, ?, ?)", sorted(entries))

    def take(self, now_ms: int) -> list[int]:
        with self._db:
            rows = self._db.execute("SELECT due, value FROM timers WHERE due <= ? ORDER BY due", [now_ms]).fetchall()
            self._db.execute("DELETE FROM timers WHERE due <= ?", [now_ms])
        return [due_ms for due_ms, _ in rows]

    def wake_ms(self, now_ms: int) -> int:
        return now_ms + POLL_MS

    def close(self) -> None:
        self._db.close()


class Heap:
    def __init__(self, folder: Path) -> None:
        self._heap: list[Entry] = []

    def add(self, entries: list[Entry], now_ms: int) -> None:
        for entry in entries:
            heapq.heappush(self._heap, entry)

    def take(self, now_ms: int) -> list[int]:
        heap, taken = self._heap, []
        while heap and heap[0][0] <= now_ms:
            taken.append(heapq.heappop(heap)[0])
        return taken

    def wake_ms(self, now_ms: int) -> int:
        return self._heap[0][0] if self._heap else NEVER

    def close(self) -> None:
        self._heap.clear()


class Levels:
    """One append-only file for each of RocketMQ's 18 delays. A delay is rounded up, so that nothing is early."""

    _RECORD: Final = struct.Struct(f">QQ{VALUE_BYTES}s")

    def __init__(self, folder: Path) -> None:
        self._files = [(folder / str(level)).open("a+b") for level in range(len(LEVELS_MS))]
        self._cursor_file = folder / "cursors"
        stored = self._cursor_file.read_bytes() if self._cursor_file.exists() else None
        self._cursors = msgspec.json.decode(stored, type=list[int]) if stored else [0] * len(LEVELS_MS)
        self._heads_ms = [0] * len(LEVELS_MS)

    def add(self, entries: list[Entry], now_ms: int) -> None:
        by_level = defaultdict(list)
        for due_ms, _, value in entries:
            level = bisect_left(LEVELS_MS, due_ms - now_ms)
            by_level[level].append(self._RECORD.pack(now_ms + LEVELS_MS[level], due_ms, value))
        for level, records in by_level.items():
            self._files[level].write(b"".join(records))
            self._files[level].flush()
            self._heads_ms[level] = min(self._heads_ms[level], now_ms + LEVELS_MS[level])

    def take(self, now_ms: int) -> list[int]:
        taken = []
        for level, file in enumerate(self._files):
            if self._heads_ms[level] <= now_ms:
                file.seek(self._cursors[level])
                self._heads_ms[level] = NEVER
                records = self._RECORD.iter_unpack(file.read(self._RECORD.size * 10_000))
                for release_ms, due_ms, _ in records:
                    self._heads_ms[level] = release_ms
                    if release_ms > now_ms:
                        break
                    taken.append(due_ms)
                    self._cursors[level] += self._RECORD.size
        return taken

    def wake_ms(self, now_ms: int) -> int:
        return min(self._heads_ms)

    def close(self) -> None:
        self._cursor_file.write_bytes(msgspec.json.encode(self._cursors))
        for file in self._files:
            file.close()


class Wheel:
    """The worker's own queue, pages and RocksDB. The changelog records are made, but go to no broker."""

    _TARGET: Final = "target"
    _LAYOUT: Final = Layout(1, "in", "changelog", "control", *[2 << 20] * 4)

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder)
        self._book = Book(Mirror(self._database.rows(0)), self._LAYOUT, 0)

    def add(self, entries: list[Entry], now_ms: int) -> None:
        timers = [(due_ms, sequence, now_ms, None, value, None, None, None) for due_ms, sequence, value in entries]
        self._book.queue_for(self._TARGET).file(Bundle.of(self._TARGET, timers), now_ms)
        self._commit(now_ms)

    def take(self, now_ms: int) -> list[int]:
        queue = self._book.queue_for(self._TARGET)
        queue.cascade(now_ms, BATCH_WEIGHT)
        timers = queue.take(now_ms, now_ms, NEVER, BATCH_WEIGHT, OPEN_WEIGHT, now_ms)
        self._commit(now_ms)
        return [timer[DUE_MS] for timer in timers]

    def wake_ms(self, now_ms: int) -> int:
        return min(self._book.due_alarms.next_ms(), self._book.cascade_alarms.next_ms())

    def close(self) -> None:
        self._database.flush()
        self._database.close()

    def _commit(self, now_ms: int) -> None:
        book = self._book
        records, index_rows = book.seal({}, now_ms)
        book.shelf.codec.compress_pages([records])
        book.mirror.write(book.stage(records, index_rows), self._LAYOUT.changelog_id, 0)
        book.trim()


DESIGNS: Final[dict[str, Callable[[Path], Design]]] = {
    "SQLite, polled": Polling,
    "Min-heap": Heap,
    "Delay levels": Levels,
    "Wheel": Wheel,
}
