"""Keeps facts about target topics fresh, so that the engine never waits for a broker to learn them.

A record for a missing, denied or leaderless topic would hold up, or abort, the transaction of every other target.

A topic is not called rejected on one look, since one created a moment ago may not have reached the broker that
answered. It is first in *doubt*: its old facts stand, and it is looked at often until it appears or the time is up.
"""

import re
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace

import structlog
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import TopicDescription

from delay_plugin import clock
from delay_plugin.core.target import Health, Target
from delay_plugin.errors import SetupError
from delay_plugin.kafka import clients
from delay_plugin.kafka.describe import configs, describe, lacks
from delay_plugin.kafka.target_creation import TargetCreator
from delay_plugin.settings import Settings

log = structlog.get_logger()

LOOK_EVERY_S = 2.0
CONFIG_EVERY_S = 30.0
FORGET_AFTER_S = 300.0
TIMEOUT_S = 3.0
DOUBT_S = 0.7
# For a topic that a broker is known to be creating.
CREATION_S = 10.0
DOUBT_LOOK_S = 0.1

_LEGAL_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")
_DENIED = "The worker may not write to topic {}. Grant its Kafka user Write on that topic."
_REJECTIONS = {
    KafkaError.UNKNOWN_TOPIC_OR_PART: "Topic {} does not exist. Create it, or correct delay-target.",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: _DENIED,
    KafkaError.TOPIC_EXCEPTION: "{!r} is not a legal topic name. Correct delay-target.",
}


@dataclass(slots=True)
class _Watched:
    """Times are monotonic seconds."""

    asked_at: float
    # Asked about since its last verdict. Merely watching a topic must not bring it back after it is deleted.
    wanted: bool = True
    config: dict[str, str] = field(default_factory=dict)
    config_due_at: float = 0.0
    config_ms: int = 0
    doubt_until: float | None = None
    creation: Future[bool] | None = None


class TargetWatch(threading.Thread):
    def __init__(self, settings: Settings) -> None:
        super().__init__(name="target-watch", daemon=True)
        self._admin = clients.admin(settings.cluster, {"socket.timeout.ms": round(TIMEOUT_S * 1000)})
        self._creator = TargetCreator(settings, self._admin)
        self._learn_at = 0.0
        self._wake = threading.Event()
        self._stopping = False
        # Shared with callers, without a lock: every use is one atomic operation on a dict or set.
        self._facts: dict[str, Target] = {}
        self._asked: set[str] = set()
        self._urgent: set[str] = set()
        self._watched: dict[str, _Watched] = {}

    def get(self, topic: str) -> Target | None:
        """The topic as last seen, or None until the first look, which this call starts. Never blocks."""
        self._asked.add(topic)
        target = self._facts.get(topic)
        if target is None and topic not in self._watched:
            self._wake.set()
        return target

    def refresh(self, topics: Iterable[str]) -> None:
        """Look again now. The facts that follow have a `checked_ms` later than this call."""
        self._urgent.update(topics)
        self._wake.set()

    @property
    def is_stranded(self) -> bool:
        return self._admin.is_stranded

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def run(self) -> None:
        sweep_at = 0.0
        pending: set[str] = set()
        while not self._stopping:
            self._wake.clear()
            pending |= self._take_requests()
            if time.monotonic() >= sweep_at:
                sweep_at = time.monotonic() + LOOK_EVERY_S
                self._forget_unused()
                pending = set(self._watched)
            if pending:
                # Puts `checked_ms` past the millisecond of the request, and caps the rate of looks.
                time.sleep(0.002)
                try:
                    pending = self._look(pending)
                except KafkaException, SetupError:
                    # No answer is no news. The worker reports the outage.
                    time.sleep(DOUBT_LOOK_S)
                except Exception:
                    # Without this thread no new target would ever be served.
                    log.exception("could not look at the target topics")
                    time.sleep(LOOK_EVERY_S)
            self._wake.wait(DOUBT_LOOK_S if pending else sweep_at - time.monotonic())
        self._creator.close()

    def _take_requests(self) -> set[str]:
        """Returns the topics to look at at once."""
        now = time.monotonic()
        urgent, asked = _drain(self._urgent), _drain(self._asked)
        new = asked - self._watched.keys()
        for topic in urgent | asked:
            watched = self._watched.setdefault(topic, _Watched(now))
            watched.asked_at, watched.wanted = now, True
            if topic in urgent:
                watched.config_due_at = 0.0
        return urgent | new

    def _forget_unused(self) -> None:
        horizon = time.monotonic() - FORGET_AFTER_S
        for topic in [topic for topic, watched in self._watched.items() if watched.asked_at < horizon]:
            del self._watched[topic]
            self._facts.pop(topic, None)

    def _look(self, topics: set[str]) -> set[str]:
        """Returns the topics that are still in doubt."""
        checked_ms, began_at = clock.now_ms(), time.monotonic()
        # librdkafka would fail the whole request for an empty name.
        legal = {topic for topic in topics if _LEGAL_NAME.fullmatch(topic)}
        seen = describe(self._admin, legal, TIMEOUT_S)
        seen |= dict.fromkeys(topics - legal, KafkaError(KafkaError.TOPIC_EXCEPTION))
        self._read_configs([topic for topic, found in seen.items() if not isinstance(found, KafkaError)], checked_ms)
        doubted = set()
        for topic, found in seen.items():
            watched, old = self._watched[topic], self._facts.get(topic)
            target = judge(topic, found, watched.config)
            if target.health is Health.REJECTED:
                # A topic that comes back may have other settings.
                watched.config_due_at = 0.0
                missing = isinstance(found, KafkaError) and found.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
                if self._in_doubt(topic, missing, began_at):
                    doubted.add(topic)
                    continue
            watched.wanted, watched.doubt_until, watched.creation = False, None, None
            since_ms = old.since_ms if old and old.health is target.health else checked_ms
            self._facts[topic] = replace(
                target, checked_ms=checked_ms, since_ms=since_ms, settings_ms=watched.config_ms
            )
        return doubted

    def _read_configs(self, topics: list[str], checked_ms: int) -> None:
        now = time.monotonic()
        if not (due := [topic for topic in topics if self._watched[topic].config_due_at <= now]):
            return
        for topic, config in configs(self._admin, due, TIMEOUT_S).items():
            watched = self._watched[topic]
            watched.config_ms = checked_ms
            if not isinstance(config, KafkaError):
                watched.config, watched.config_due_at = config, now + CONFIG_EVERY_S
            elif config.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                watched.config, watched.config_due_at = {}, now + CONFIG_EVERY_S

    def _in_doubt(self, topic: str, missing: bool, look_began_at: float) -> bool:
        watched, old = self._watched[topic], self._facts.get(topic)
        if watched.doubt_until is None:
            if missing and watched.wanted and self._may_be_created():
                watched.creation = self._creator.ask(topic)
            elif old and old.health is Health.REJECTED:
                return False
            watched.doubt_until = look_began_at + DOUBT_S
        if creation := watched.creation:
            if creation.done():
                watched.creation = None
                if creation.exception():
                    # The request got no answer, so it proves nothing. Ask again.
                    watched.doubt_until = None
                else:
                    watched.doubt_until = look_began_at + (CREATION_S if creation.result() else DOUBT_S - DOUBT_LOOK_S)
            return True
        return look_began_at < watched.doubt_until

    def _may_be_created(self) -> bool:
        if time.monotonic() >= self._learn_at:
            with suppress(KafkaException):
                self._creator.learn()
            self._learn_at = time.monotonic() + CONFIG_EVERY_S
        return self._creator.creates is not False


def judge(topic: str, found: TopicDescription | KafkaError, config: dict[str, str]) -> Target:
    """What a broker's description of a topic means for deliveries to it."""
    if isinstance(found, KafkaError):
        if reason := _REJECTIONS.get(found.code()):
            return Target(Health.REJECTED, reason.format(topic[:250]))
        return Target(Health.UNAVAILABLE, f"Topic {topic} is unavailable: {found.str()}.")
    target = Target(
        partitions=len(found.partitions),
        max_bytes=int(config["max.message.bytes"]) if "max.message.bytes" in config else None,
        compacted="compact" in config.get("cleanup.policy", ""),
    )
    if lacks(found, "Write"):
        return replace(target, health=Health.REJECTED, reason=_DENIED.format(topic))
    min_in_sync = int(config.get("min.insync.replicas", 1))
    needs_every_follower = False
    for partition in found.partitions:
        # Brokers ask for no more in-sync replicas than the partition has replicas.
        needed = min(min_in_sync, len(partition.replicas))
        if partition.leader is None or partition.leader.id < 0:
            trouble = "no leader"
        elif len(partition.isr) < needed:
            trouble = f"{len(partition.isr)} in-sync replicas and needs {needed}"
        else:
            needs_every_follower |= len(partition.isr) == needed > 1
            continue
        reason = f"Partition {partition.id} of topic {topic} has {trouble}. Bring its brokers back."
        return replace(target, health=Health.UNAVAILABLE, reason=reason)
    return replace(target, needs_every_follower=needs_every_follower)


def _drain(shared: set[str]) -> set[str]:
    return {shared.pop() for _ in range(len(shared))}
