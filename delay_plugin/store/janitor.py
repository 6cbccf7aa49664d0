"""Flushes and compacts in the background. RocksDB does both only under a steady flow of writes."""

import threading
import time
from contextlib import suppress
from typing import Final

from delay_plugin.errors import InvariantError, SetupError
from delay_plugin.store.rocks import Database

# After a crash, at most this much of the changelog is read again.
FLUSH_EVERY_S: Final = 10.0
# A round of compaction comes once a minute, or, as it may copy the whole folder, at this average rate.
COMPACT_EVERY_S: Final = 60.0
COMPACT_BYTES_PER_S: Final = 2 << 20
# Blob files are rewritten when this part of the folder is garbage; and in any case every so many rounds.
GARBAGE_SHARE: Final = 0.1
MOST_ROUNDS_WITH_GARBAGE: Final = 10


class Janitor(threading.Thread):
    def __init__(self, database: Database) -> None:
        super().__init__(name="janitor", daemon=True)
        self.database = database
        self._stopping = threading.Event()
        self._rounds_with_garbage = 0
        self.error: Exception | None = None

    def close(self) -> None:
        """Stop, and close the database, flushed, so that a restart has no changelog to read."""
        self._stopping.set()
        # A failure costs only that reading, and must not take the place of the reason for stopping.
        with suppress(InvariantError, SetupError):
            self.database.flush()
        self.database.interrupt()
        self.join()
        self.database.close()

    def run(self) -> None:
        database, compacted_at = self.database, time.monotonic()
        try:
            while not self._stopping.wait(FLUSH_EVERY_S):
                if database.has_unflushed:
                    database.flush()
                if time.monotonic() - compacted_at > max(COMPACT_EVERY_S, database.size_bytes() / COMPACT_BYTES_PER_S):
                    self.compact()
                    compacted_at = time.monotonic()
        except Exception as error:
            self.error = error

    def compact(self) -> None:
        database = self.database
        if database.has_garbage:
            database.has_garbage = False
            database.compact(rewrite_blobs=False)
        garbage_bytes = database.blob_garbage_bytes()
        self._rounds_with_garbage = self._rounds_with_garbage + 1 if garbage_bytes else 0
        if (
            garbage_bytes > database.size_bytes() * GARBAGE_SHARE
            or self._rounds_with_garbage >= MOST_ROUNDS_WITH_GARBAGE
        ):
            database.compact(rewrite_blobs=True)
