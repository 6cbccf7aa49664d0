"""A deployment's topics as `topics/topics.toml` defines them."""

import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Definition:
    essential: dict[str, str]
    preferred: dict[str, str]
    rights: dict[str, list[str]]
    # None: as many as the input.
    partitions: int | None = None

    def config(self, replicas: int) -> dict[str, str]:
        # With two replicas, demanding both would stop all writes whenever one broker restarts.
        return {**self.essential, **self.preferred, "min.insync.replicas": "2" if replicas >= 3 else "1"}


@functools.cache
def definitions(name: str) -> dict[str, Definition]:
    """By topic, in the order of creation."""
    # A wheel carries the folder inside the package; a checkout has it beside the package.
    folder = _PACKAGE / "topics" if (_PACKAGE / "topics").is_dir() else _PACKAGE.parent / "topics"
    tables = tomllib.loads((folder / "topics.toml").read_text(encoding="utf-8"))
    return {f"{name}-{suffix}": Definition(**table) for suffix, table in tables.items()}
