"""One RocksDB for all of a worker's partitions, which so share one budget of memory.

There is no write-ahead log, since the changelog is one. Rows and the bookmark that describes them go in one batch to
one column family, so whatever a crash leaves is a state that the partition once had.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final, cast

from rocksdict import (
    BlockBasedIndexType,
    BlockBasedOptions,
    BottommostLevelCompaction,
    Cache,
    CompactOptions,
    DBCompressionType,
    Options,
    Rdict,
    ReadOptions,
    WriteBatch,
    WriteOptions,
)

from delay_plugin.errors import InvariantError, SetupError
from delay_plugin.overlap import in_halves
from delay_plugin.wheel.rows import Changes, Write

MEMTABLE_BYTES: Final = 16 << 20
CACHE_BYTES: Final = 32 << 20
# Larger values, which is to say full pages, are kept in blob files, where compaction does not copy them about.
SMALLEST_BLOB_BYTES: Final = 4096
SHARED_FROM_KEYS: Final = 2000
MOST_SKIPPED: Final = 1000
_CANNOT_WRITE: Final = ("No space left", "Permission denied", "Read-only", "too large", "quota")


def _options() -> Options:
    table = BlockBasedOptions()
    table.set_block_cache(Cache(CACHE_BYTES))
    table.set_bloom_filter(10, False)
    # Indexes and filters live in the cache, in pieces, so that their memory does not grow with the number of ids.
    table.set_cache_index_and_filter_blocks(True)
    table.set_index_type(BlockBasedIndexType.two_level_index_search())
    table.set_partition_filters(True)
    table.set_pin_top_level_index_and_filter(True)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(DBCompressionType.lz4())
    options.set_write_buffer_size(MEMTABLE_BYTES)
    options.set_max_write_buffer_number(3)
    # Pages fill most of a memtable, so a flush has few rows. By default, every fourth would rewrite 256 MB of index.
    options.set_max_bytes_for_level_base(MEMTABLE_BYTES)
    options.set_target_file_size_base(MEMTABLE_BYTES // 4)
    options.set_target_file_size_multiplier(4)
    options.set_memtable_prefix_bloom_ratio(0.05)
    options.set_memtable_whole_key_filtering(True)
    options.set_enable_blob_files(True)
    options.set_min_blob_size(SMALLEST_BLOB_BYTES)
    options.set_max_open_files(512)
    options.set_max_manifest_file_size(1 << 20)
    options.set_manifest_preallocation_size(1 << 16)
    options.set_max_log_file_size(1 << 18)
    options.set_keep_log_file_num(1)
    options.set_stats_dump_period_sec(0)
    return options


class _Errors:
    """rocksdict raises plain `Exception` for everything. Not a generator, which would cost half as much as a read."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if not isinstance(error, Exception):
            return
        if any(sign in str(error) for sign in _CANNOT_WRITE):
            raise SetupError(
                f"Cannot write to the state folder: {error}. Make room, or give another --state-dir. "
                "No timer is lost: the changelog has them all."
            ) from error
        raise InvariantError(f"the state folder is damaged: {error}") from error


_explained: Final = _Errors()


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Since they were last reset: whether anything was written, and whether anything was deleted.
        self.has_unflushed = False
        self.has_garbage = True
        options = _options()
        with _explained:
            # Naming the family keeps rocksdict from loading the stored options, which have no shared cache.
            self.db = Rdict(str(path), options, column_families={"default": options})
        self._write_options = WriteOptions()
        self._write_options.disable_wal = True  # type: ignore[method-assign, assignment]

    def rows(self, partition: int) -> PartitionRows:
        return PartitionRows(self, partition)

    def write(self, batch: WriteBatch) -> None:
        with _explained:
            self.db.write(batch, self._write_options)
        self.has_unflushed = True

    def flush(self) -> None:
        self.has_unflushed = False
        with _explained:
            self.db.flush()

    def compact(self, *, rewrite_blobs: bool) -> None:
        options = CompactOptions()
        options.set_bottommost_level_compaction(BottommostLevelCompaction.force_optimized())
        with _explained:
            if rewrite_blobs:
                self.db.set_options(
                    {"enable_blob_garbage_collection": "true", "blob_garbage_collection_age_cutoff": "1"}
                )
            self.db.compact_range(None, None, options)
            if rewrite_blobs:
                self.db.set_options({"enable_blob_garbage_collection": "false"})

    def size_bytes(self) -> int:
        return self._property("total-sst-files-size") + self._property("total-blob-file-size")

    def blob_garbage_bytes(self) -> int:
        return self._property("live-blob-file-garbage-size")

    def interrupt(self) -> None:
        """End a compaction that is under way. Only closing may follow."""
        self.db.cancel_all_background(False)

    def close(self) -> None:
        # Closing flushes once more, and complains that background work has stopped.
        with suppress(Exception):
            self.db.close()

    def _property(self, name: str) -> int:
        return self.db.property_int_value(f"rocksdb.{name}") or 0


class PartitionRows:
    def __init__(self, database: Database, partition: int) -> None:
        self._database, self._db = database, database.db
        self._prefix = partition.to_bytes(2)

    def get(self, key: bytes) -> bytes | None:
        with _explained:
            return cast("bytes | None", self._db.get(self._prefix + key))

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        if not keys:
            return []
        get, keys = cast("Callable[[list[bytes]], list[bytes | None]]", self._db.get), [self._prefix + k for k in keys]
        with _explained:
            return get(keys) if len(keys) < SHARED_FROM_KEYS else in_halves(get, keys)

    def keys(self, start: bytes, stop: bytes, most: int) -> list[bytes]:
        # The iterator points into this object without holding it, so it must live for as long as the iterator does.
        bound = self._prefix + stop
        options = ReadOptions()
        options.set_iterate_upper_bound(bound)
        keys: list[bytes] = []
        with _explained:
            cursor = self._db.iter(options)
            cursor.seek(self._prefix + start)
            while cursor.valid():
                keys.append(cursor.key()[2:])
                if len(keys) == most:
                    break
                cursor.next()
            cursor.status()
            del cursor
        return keys

    def floor(self, key: bytes) -> bytes:
        options = ReadOptions()
        # The way back may lead over millions of deletion markers.
        options.set_max_skippable_internal_keys(MOST_SKIPPED)
        with _explained:
            cursor = self._db.iter(options)
            cursor.seek_for_prev(self._prefix + key)
            found: bytes = cursor.key() if cursor.valid() else self._prefix + key
        return found[2:] if found.startswith(self._prefix) else b""

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        self._write(WriteBatch(raw_mode=True), False, changes)

    def prepare(self, changes: Changes) -> Write:
        # Thousands of index rows are cheaper to copy, and to free, now than once they have left the processor's cache.
        batch = WriteBatch(raw_mode=True)
        return partial(self._write, batch, self._add(batch, changes))

    def _write(self, batch: WriteBatch, has_deletions: bool, more: Mapping[bytes, bytes | None]) -> None:
        if self._add(batch, more) or has_deletions:
            self._database.has_garbage = True
        self._database.write(batch)

    def _add(self, batch: WriteBatch, changes: Mapping[bytes, bytes | None]) -> bool:
        """Returns whether any row is to be deleted."""
        prefix, has_deletions = self._prefix, False
        # In order, each key goes into the memtable next to the last one, which is several times faster.
        for key in sorted(changes):
            if (value := changes[key]) is None:
                del batch[prefix + key]
                has_deletions = True
            else:
                batch[prefix + key] = value
        return has_deletions

    def clear(self) -> None:
        if self.keys(b"", b"\xff", 1):
            batch = WriteBatch(raw_mode=True)
            batch.delete_range(self._prefix, self._prefix + b"\xff")
            self._database.write(batch)
            self._database.has_garbage = True
