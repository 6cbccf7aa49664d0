"""Accounts for every input record, from what the topics hold. It shares no code with the worker.

It knows the headers as load.py writes them, and relies on each input value being unique and on no id being forgotten
during a run.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

CANCEL_MARGIN_MS = 1000
LEVELS_MS = {"1": 1000, "2": 5000, "3": 10_000}


class Entry(NamedTuple):
    """A record of any topic. `at_ms` is when the broker appended it."""

    topic: str
    partition: int
    offset: int
    at_ms: int
    key: bytes | None
    value: bytes
    headers: dict[str, str]


@dataclass
class History:
    targets: list[str]
    sent: list[Entry] = field(default_factory=list)
    delivered: list[Entry] = field(default_factory=list)
    letters: list[Entry] = field(default_factory=list)
    # Deliveries in aborted transactions, which only `read_uncommitted` shows.
    aborted: list[Entry] = field(default_factory=list)
    # By value, for cancels and replaces: when the producer heard that Kafka had committed it.
    acked_ms: dict[bytes, int] = field(default_factory=dict)


def due_of(delivery):
    return int(delivery.headers["delayed-due"])


class Audit:
    """`problems` lists (kind, what was seen); `outcomes` counts what became of the input records."""

    def __init__(self, history):
        self.problems, self.outcomes = [], Counter()
        self._history = history
        self._sources = {record.value: record for record in history.sent}
        self._deliveries, self._codes = defaultdict(list), defaultdict(list)
        for delivery in history.delivered:
            self._deliveries[delivery.value].append(delivery)
        for letter in history.letters:
            self._codes[letter.value].append(letter.headers["delayed-error"])
        for value in (self._deliveries.keys() | self._codes.keys()) - self._sources.keys():
            self.problems.append(("invented", value))
        self._account()
        self._check_deliveries()
        self._check_order()

    def _expect(self, record, outcome, deliveries=0, code=None):
        self.outcomes[outcome] += 1
        found, codes = self._deliveries.get(record.value, []), self._codes.get(record.value, [])
        if len(found) != deliveries or codes != [code] * bool(code):
            surplus = len(found) + len(codes) - deliveries - bool(code)
            kind = "lost" if surplus < 0 else "repeated" if surplus else "wrong outcome"
            self.problems.append((kind, (f"expected {outcome}", record, found, codes)))

    def _account(self):
        identities = defaultdict(list)
        for record in self._history.sent:
            headers = record.headers
            if headers.get("delay-for") == "soon":
                self._expect(record, "refused", code="bad-header")
            elif headers["delay-target"] not in self._history.targets:
                self._expect(record, "refused", code="target-not-allowed")
            elif "delay-id" in headers:
                identities[headers["delay-target"], record.key, headers["delay-id"]].append(record)
            elif "delay-expire-after" in headers and record.value not in self._deliveries:
                self._expect(record, "expired", code="expired")
            else:
                self._expect(record, "delivered", 1)
        for records in identities.values():
            self._follow(records)
        for letter in self._history.letters:
            if letter.headers["delayed-error"] == "expired" and (record := self._sources.get(letter.value)):
                limit_ms = _ms(record.headers.get("delay-expire-after", "0ms"))
                if letter.at_ms <= _due_range(record)[0] + limit_ms:
                    self.problems.append(("early", letter))

    def _follow(self, records):
        """One identity's records, in the order sent."""
        waiting, is_known = None, False
        for record in records:
            action = record.headers.get("delay-action", "schedule")
            if action == "schedule" and is_known:
                self._expect(record, "duplicate", code="duplicate")
                continue
            had_ended = waiting is not None and self._interrupt(waiting, record)
            waiting, is_known = None if action == "cancel" else record, True
            if action == "cancel":
                self._expect(record, "cancel", code="already-delivered" if had_ended else None)
        if waiting:
            self._expect(waiting, "delivered", _count(waiting))

    def _interrupt(self, timer, by):
        """A cancel or replace met this timer. Returns whether it had run its course by then."""
        found = self._deliveries.get(timer.value, [])
        has_ended = len(found) >= _count(timer)
        self._expect(timer, "delivered" if has_ended else "withdrawn", min(len(found), _count(timer)))
        acked_ms = self._history.acked_ms.get(by.value)
        if acked_ms is not None and any(due_of(delivery) >= acked_ms + CANCEL_MARGIN_MS for delivery in found):
            self.problems.append(("delivered after a timely cancel", (timer, by, acked_ms, found)))
        return has_ended

    def _check_deliveries(self):
        history = self._history
        for delivery in history.delivered + history.aborted:
            if (record := self._sources.get(delivery.value)) is None:
                continue
            due_ms, (first_ms, last_ms), period_ms = due_of(delivery), _due_range(record), _period_ms(record)
            if delivery.at_ms < max(due_ms, first_ms):
                self.problems.append(("early", delivery))
            elif not first_ms <= (first_ms + (due_ms - first_ms) % period_ms if period_ms else due_ms) <= last_ms:
                self.problems.append(("wrong due time", (record, delivery)))
            sent, got = record.headers, delivery.headers
            expected = sent["delay-target"], record.key, sent.get("trace"), sent.get("delay-id")
            if (delivery.topic, delivery.key, got.get("trace"), got.get("delayed-id")) != expected:
                self.problems.append(("altered", (record, delivery)))
        ids = Counter(delivery.headers["delayed-delivery-id"] for delivery in history.delivered)
        self.problems += [("repeated", name) for name, count in ids.items() if count > 1]
        for found in self._deliveries.values():
            if len(found) > 1 and len(set(map(due_of, found))) < len(found):
                self.problems.append(("repeated", found))

    def _check_order(self):
        """By due time, then as sent. A later record with an earlier due time is owed that only if read in time."""
        read_by_ms = self._read_by_ms()
        lanes = defaultdict(list)
        for delivery in self._history.delivered:
            if delivery.key is not None and (record := self._sources.get(delivery.value)):
                lanes[delivery.topic, delivery.key, record.partition].append((due_of(delivery), record.offset, record))
        for lane in lanes.values():
            highest = (0, 0)
            for index, (due_ms, offset, record) in enumerate(lane):
                if (due_ms, offset) < highest and (
                    read_by_ms[record.value] < due_ms
                    or any(other_ms >= due_ms and other > offset for other_ms, other, _ in lane[:index])
                ):
                    self.problems.append(("out of order", (record, due_ms, highest)))
                highest = max(highest, (due_ms, offset))

    def _read_by_ms(self):
        """By value: a time by which a worker had read the record, since it or a later one had been delivered."""
        read_by_ms, soonest_ms = {}, defaultdict(lambda: float("inf"))
        for record in reversed(self._history.sent):
            for delivery in self._deliveries.get(record.value, ()):
                soonest_ms[record.partition] = min(soonest_ms[record.partition], delivery.at_ms)
            read_by_ms[record.value] = soonest_ms[record.partition]
        return read_by_ms


def _ms(text):
    return int(text.removesuffix("ms"))


def _count(record):
    return int(record.headers.get("delay-count", 10**9 if _period_ms(record) else 1))


def _period_ms(record):
    return 60_000 if "delay-cron" in record.headers else _ms(record.headers.get("delay-every", "0"))


def _due_range(record):
    """The earliest and latest due time of a record's first delivery."""
    headers = record.headers
    if "delay-until" in headers:
        due_ms = int(headers["delay-until"])
    elif "delay-cron" in headers:
        due_ms = -(-record.at_ms // 60_000) * 60_000
    elif "delay-level" in headers:
        due_ms = record.at_ms + LEVELS_MS[headers["delay-level"]]
    else:
        due_ms = record.at_ms + _ms(headers.get("delay-ms") or headers.get("delay-for") or headers["delay-every"])
    return due_ms, due_ms + _ms(headers.get("delay-jitter", "0"))
