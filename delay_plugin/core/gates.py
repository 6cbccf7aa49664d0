"""Whether a target may be sent to now, and how much. One set of gates serves all of a worker's partitions.

A closed gate costs nothing: the target's timers stay where they are, in their own queue.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from math import ceil
from typing import Final, Protocol

from delay_plugin.core.batch import Batch
from delay_plugin.core.target import Health, Target
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.settings import Settings
from delay_plugin.wheel.timer import NEVER, SEQUENCE, Timer

# A limit may be exceeded by what this much time earns, after a lull.
BURST_MS: Final = 100
# A limited target is served in portions, not with a transaction for each token.
PORTION_MS: Final = 20
FACTS_POLL_MS: Final = 3
HEALTH_POLL_MS: Final = 250
REFUSED_BACKOFF_MS: Final = 1000
# Each try at a silent target holds up the others, and a cluster goes on listing a dead broker for up to 10 s.
SILENT_BACKOFF_MS: Final = 10_000
LONGEST_BACKOFF_MS: Final = 30_000
# A topic that takes only small batches costs a round trip for each, so it gets fewer timers in a transaction.
SMALL_LIMIT_BYTES: Final = 256 * 1024
# Each target costs a transaction some round trips. Without a limit, one with thousands due at once would time out.
MOST_TARGETS: Final = 100
MOST_GATES: Final = 10_000


class Targets(Protocol):
    def get(self, topic: str) -> Target | None: ...

    def refresh(self, topics: Iterable[str]) -> None: ...


class Wait(StrEnum):
    """Why a timer that is due has not gone yet."""

    BACKLOG = "backlog"
    INPUT_BLOCKED = "input-blocked"
    PAUSED = "paused"
    RATE_LIMIT = "rate-limit"
    RESTORING = "restoring"
    TARGET_DOWN = "target-down"


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a transaction could not write to a target. With no refusal, the target did not answer in time."""

    # None if the broker did not say which of the transaction's targets it was.
    target: str | None
    refusal: Refusal | None = None
    # Whether the refusal was of some record, not of the whole topic.
    of_a_record: bool = False


@dataclass(frozen=True, slots=True)
class Closed:
    why: Wait
    retry_ms: int
    # If set, the target has been rejected for long enough: timers that were due by `give_up_ms` get this dead letter.
    refusal: Refusal | None = None
    give_up_ms: int = -1


@dataclass(slots=True)
class Gate:
    rate: float | None
    tokens: float = NEVER
    refilled_ms: int = 0
    closed_until_ms: int = 0
    failures: int = 0
    # After the broker refused a record: how many may go in a transaction. It narrows until the record is found.
    caution: int | None = None
    sent: int = 0
    # The records that were found, by partition and sequence. Each stays until a transaction has set it aside.
    culprits: dict[tuple[int, int], Refusal] = field(default_factory=dict)
    denied: tuple[Refusal, int] | None = None


class Gates:
    def __init__(self, settings: Settings, targets: Targets) -> None:
        self._settings, self.targets = settings, targets
        # This worker's part of each rate limit: its share of the partitions.
        self.share = 1.0
        self._gates: dict[str, Gate] = {}
        self._in_transaction: set[str] = set()
        self._suspects: list[str] = []
        self._on_trial: set[str] = set()
        self.forbidden = lru_cache(MOST_GATES)(self._forbidden)

    def _forbidden(self, name: str) -> Refusal | None:
        if self._settings.allows(name):
            return None
        return Refusal(
            Code.TARGET_NOT_ALLOWED,
            f"The workers may not deliver to {name}. Choose a topic that their --allow-target matches, or add this "
            "one to it. The deployment's own topics and those that begin with __ are never allowed.",
        )

    def facts(self, name: str) -> Target | None:
        """None while a first look is under way. A forbidden topic is never looked at, since that could create it."""
        return Target() if self.forbidden(name) else self.targets.get(name)

    def gate(self, name: str) -> Gate:
        return self._gates.get(name) or self._gates.setdefault(name, Gate(self._settings.rate_limit(name)))

    def passage(self, name: str, now_ms: int) -> int | Closed:
        """How many timers may go to a target now, or why none may."""
        gate, target = self.gate(name), self.facts(name)
        if target is None:
            return Closed(Wait.TARGET_DOWN, now_ms + FACTS_POLL_MS)
        if forbidden := self.forbidden(name):
            gate.denied = gate.denied or (forbidden, now_ms)
            return self._rejected(*gate.denied, now_ms)
        if target.health is Health.REJECTED:
            return self._rejected(Refusal(Code.TARGET_REJECTED, target.reason), target.since_ms, now_ms)
        if gate.denied and now_ms < gate.closed_until_ms:
            return self._rejected(*gate.denied, now_ms)
        if target.health is Health.UNAVAILABLE:
            return Closed(Wait.TARGET_DOWN, now_ms + HEALTH_POLL_MS)
        if name in self._suspects and self._on_trial:
            return Closed(Wait.TARGET_DOWN, now_ms + 1)
        if now_ms < gate.closed_until_ms:
            return Closed(Wait.RATE_LIMIT if gate.tokens < 1 else Wait.TARGET_DOWN, gate.closed_until_ms)
        most = NEVER if gate.caution is None else gate.caution - gate.sent
        if target.max_bytes is not None and target.max_bytes < SMALL_LIMIT_BYTES:
            most = min(most, max(32, target.max_bytes // 16))
        if gate.rate is not None:
            per_ms = gate.rate * self.share / 1000
            earned = max(0, now_ms - gate.refilled_ms) * per_ms
            gate.tokens, gate.refilled_ms = min(gate.tokens + earned, max(per_ms * BURST_MS, 1)), now_ms
            if gate.tokens < 1:
                gate.closed_until_ms = now_ms + max(PORTION_MS, ceil((1 - gate.tokens) / per_ms))
                return Closed(Wait.RATE_LIMIT, gate.closed_until_ms)
            most = min(most, int(gate.tokens))
        return most if most > 0 else Closed(Wait.TARGET_DOWN, now_ms + 1)

    def has_turn(self, name: str) -> bool:
        """Whether the transaction being decided has room for this target. Those left out are first in the next."""
        if len(self._in_transaction) < MOST_TARGETS:
            self._in_transaction.add(name)
        return name in self._in_transaction

    def spend(self, name: str, count: int) -> None:
        gate = self.gate(name)
        gate.tokens -= count
        gate.sent += count

    def begin(self) -> None:
        """Call before deciding a transaction. While a culprit is sought, half of the suspects sit it out."""
        self._in_transaction.clear()
        half = len(self._suspects) // 2
        self._suspects, self._on_trial = self._suspects[:half], set(self._suspects[half:])
        if len(self._gates) > MOST_GATES:
            self._gates = {name: gate for name, gate in self._gates.items() if gate.rate or gate.failures}

    def committed(self, batches: list[Batch]) -> None:
        for batch in batches:
            for name, sequence in batch.set_aside:
                self.gate(name).culprits.pop((batch.partition, sequence), None)
        for name in _deliveries(batches):
            gate = self.gate(name)
            gate.failures, gate.sent, gate.denied = 0, 0, None
            gate.caution = gate.caution * 2 if gate.caution and gate.caution < 2**16 else None
            if gate.caution is None:
                gate.culprits.clear()

    def aborted(self, batches: list[Batch], failures: Iterable[Failure], now_ms: int) -> None:
        sent = _deliveries(batches)
        for name in sent:
            self.gate(name).sent = 0
        for failure in failures:
            blamed = [failure.target] if failure.target else sorted(sent.keys() & self._on_trial or sent)
            self.targets.refresh(blamed if failure.target else sent)
            if failure == Failure(None):
                # Most likely the cluster is down. If it was one target, the fresh facts will say so before a new try.
                for name in sent:
                    self.gate(name).closed_until_ms = now_ms + 1000
            elif len(blamed) > 1:
                self._suspects = blamed
            elif blamed and blamed[0] in sent:
                self._blame(self.gate(blamed[0]), failure, sent[blamed[0]], now_ms)

    def clock_went_back(self) -> None:
        self._gates.clear()

    def _blame(self, gate: Gate, failure: Failure, sent: list[tuple[int, list[Timer]]], now_ms: int) -> None:
        gate.failures += 1
        if failure.refusal and failure.of_a_record:
            # Long enough for the other targets to get a transaction without this one.
            gate.closed_until_ms = now_ms + 50
            count = sum(len(timers) for _, timers in sent)
            gate.caution = max(1, count // 8)
            if count == 1:
                gate.culprits[sent[0][0], sent[0][1][0][SEQUENCE]] = failure.refusal
            return
        first_ms = REFUSED_BACKOFF_MS if failure.refusal else SILENT_BACKOFF_MS
        gate.closed_until_ms = now_ms + min(LONGEST_BACKOFF_MS, first_ms << min(gate.failures - 1, 8))
        if failure.refusal:
            gate.denied = gate.denied or (failure.refusal, now_ms)

    def _rejected(self, refusal: Refusal, since_ms: int, now_ms: int) -> Closed:
        give_up_ms = now_ms - self._settings.retry_for_ms
        if since_ms > give_up_ms:
            return Closed(Wait.TARGET_DOWN, now_ms + HEALTH_POLL_MS)
        return Closed(Wait.TARGET_DOWN, now_ms + HEALTH_POLL_MS, refusal, give_up_ms)


def _deliveries(batches: list[Batch]) -> dict[str, list[tuple[int, list[Timer]]]]:
    """By target: each partition that sent to it, and what."""
    sent: dict[str, list[tuple[int, list[Timer]]]] = {}
    for batch in batches:
        for delivery in batch.deliveries:
            sent.setdefault(delivery.target, []).append((batch.partition, delivery.timers))
    return sent
