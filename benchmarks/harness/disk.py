"""Bytes on disk."""

from contextlib import suppress
from pathlib import Path


def folder_bytes(folder: Path, pattern: str = "**/*") -> int:
    total = 0
    for path in folder.glob(pattern):
        # Compaction removes files meanwhile.
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total
