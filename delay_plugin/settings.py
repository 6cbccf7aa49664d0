"""What a deployment is called, how to reach it, and how a worker runs. Checked on construction."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from delay_plugin.errors import SetupError

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS

# Kafka allows 249 characters in a topic name, and "-changelog" takes ten.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,238}")
_GLOB = re.compile(r"[A-Za-z0-9._*?\[\]!-]{1,249}")
_SERVER = re.compile(r"(\w+://)?([\w.-]+|\[[\w:.%]+\])(:(?P<port>[0-9]{1,5}))?")


def _require(holds: object, message: str) -> None:
    if not holds:
        raise SetupError(message)


def _require_between(option: str, value: int, least: int, most: int, unit: str = "") -> None:
    _require(least <= value <= most, f"{option} is {value}{unit}; it must be from {least}{unit} to {most}{unit}.")


@dataclass(frozen=True)
class Cluster:
    """A Kafka cluster and the name of a deployment on it."""

    bootstrap_servers: str
    name: str = "delay"
    # librdkafka settings. They hold passwords, so they stay out of the repr.
    kafka: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    oauth_callback: Callable[..., Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        servers = [_SERVER.fullmatch(server) for server in self.bootstrap_servers.replace(",", " ").split()]
        # The value is not echoed: a URL pasted here may hold a password.
        _require(
            servers and all(server and 0 < int(server["port"] or 9092) < 65536 for server in servers),
            "--bootstrap-servers must be HOST:PORT, or several with commas between, such as kafka-1:9092,kafka-2:9092.",
        )
        _require(
            _NAME.fullmatch(self.name),
            f"--name {self.name[:250]!r} cannot begin a topic name. Use up to 239 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit.",
        )

    @property
    def input_topic(self) -> str:
        return f"{self.name}-in"

    @property
    def changelog_topic(self) -> str:
        return f"{self.name}-changelog"

    @property
    def control_topic(self) -> str:
        return f"{self.name}-control"

    @property
    def dlq_topic(self) -> str:
        return f"{self.name}-dlq"

    @property
    def own_topics(self) -> tuple[str, ...]:
        return (self.input_topic, self.changelog_topic, self.control_topic, self.dlq_topic)

    @property
    def group(self) -> str:
        return self.name


@dataclass(frozen=True)
class Settings:
    """Everything that `delay-plugin run` can be told."""

    cluster: Cluster
    allow_targets: tuple[str, ...]
    state_dir: Path = Path("state")
    partitions: int = 12
    replication_factor: int | None = None
    processes: int = 1
    tick_ms: int = 1
    # (glob, deliveries a second)
    rate_limits: tuple[tuple[str, float], ...] = ()
    dedup_window_ms: int = HOUR_MS
    max_delay_ms: int = 3650 * DAY_MS
    retry_for_ms: int = HOUR_MS
    http: tuple[str, int] | None = None
    # Create a missing target even if the broker would not. For local development.
    create_targets: bool = False

    def __post_init__(self) -> None:
        # A string would be read letter by letter, and its "*" would allow every topic.
        _require(not isinstance(self.allow_targets, str), "allow_targets must be a tuple of globs, not one string.")
        _require(
            self.allow_targets,
            "Name the topics that timers may be delivered to, such as --allow-target 'orders-*'. There is no default: "
            f"whoever can write to {self.cluster.input_topic} borrows the worker's right to write elsewhere.",
        )
        for glob in self.allow_targets:
            check_glob("--allow-target", glob)
        for glob, per_second in self.rate_limits:
            check_glob("--rate-limit", glob)
            _require(0 < per_second < math.inf, f"--rate-limit for {glob} is {per_second}/s; it must be above zero.")
        _require_between("--partitions", self.partitions, 1, 10_000)
        _require_between("--processes", self.processes, 1, 256)
        if self.replication_factor is not None:
            _require_between("--replication-factor", self.replication_factor, 1, 32_767)
        _require_between("--tick", self.tick_ms, 1, DAY_MS, "ms")
        century_ms = 36_500 * DAY_MS
        _require_between("--dedup-window", self.dedup_window_ms, 0, century_ms, "ms")
        _require_between("--max-delay", self.max_delay_ms, 1, century_ms, "ms")
        _require_between("--retry-for", self.retry_for_ms, 0, century_ms, "ms")
        if self.http:
            _require_between("The port of --http", self.http[1], 0, 65_535)

    def shared_options(self) -> dict[str, str]:
        """Where workers differ in these, a record's fate depends on its partition."""
        return {
            "--allow-target": ",".join(sorted(set(self.allow_targets))),
            "--rate-limit": ",".join(f"{glob}={per_second:g}/s" for glob, per_second in sorted(self.rate_limits)),
            "--dedup-window": f"{self.dedup_window_ms}ms",
            "--max-delay": f"{self.max_delay_ms}ms",
            "--retry-for": f"{self.retry_for_ms}ms",
        }

    def last_tick_ms(self, at_ms: int) -> int:
        """The last tick at or before a time."""
        return at_ms - at_ms % self.tick_ms

    def next_tick_ms(self, at_ms: int) -> int:
        """The first tick at or after a time."""
        return at_ms + -at_ms % self.tick_ms

    def allows(self, target: str) -> bool:
        if target.startswith("__") or target in self.cluster.own_topics:
            return False
        return any(fnmatchcase(target, glob) for glob in self.allow_targets)

    def rate_limit(self, target: str) -> float | None:
        """Deliveries a second over the whole deployment. Of several limits that match, the lowest."""
        return min((per_second for glob, per_second in self.rate_limits if fnmatchcase(target, glob)), default=None)


def check_glob(option: str, glob: str) -> None:
    _require(
        _GLOB.fullmatch(glob),
        f"{option} {glob[:250]!r} can match no topic. Give a topic name or a glob such as 'orders-*', "
        "not a regular expression.",
    )
