"""Sends dead letters to the input again, each once."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from typing import Final

import msgspec

from delay_plugin import clock
from delay_plugin.core.outgoing import LEFT_OUT_MARK
from delay_plugin.ops.ledger import Ledger, Run
from delay_plugin.ops.letters import Letter, LetterFilter, Progress, read_letters
from delay_plugin.ops.link import Link
from delay_plugin.ops.outbox import Entry, Notes, Outbox, Rank, sorted_on_disk
from delay_plugin.ops.resend import without
from delay_plugin.protocol import names
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.protocol.request import Action, parse

_DUPLICATES: Final = (Code.DUPLICATE, Code.ALREADY_DELIVERED)


class Skip(StrEnum):
    ALREADY_SENT = "already-sent"
    DUPLICATE = "duplicate"
    INCOMPLETE = "incomplete"
    OCCURRENCE = "occurrence"
    OLD = "old"
    TOO_LARGE = "too-large"
    UNREADABLE = "unreadable"


class Redriven(msgspec.Struct):
    by_target: dict[str, int]
    skipped: dict[Skip, int]


class Redrive:
    def __init__(self, link: Link, wanted: LetterFilter, *, include_old: bool = False) -> None:
        self._link, self._wanted, self._include_old = link, wanted, include_old
        self._outbox = Outbox(link, "redrive", link.cluster.dlq_topic)
        self._ledgers: dict[int, Ledger] = {}
        self._ends: dict[int, int] = {}
        # By partition: when the newest of the chosen letters was written.
        self._newest_ms: dict[int, int] = {}
        self._chosen: Counter[str] = Counter()
        self._skipped: Counter[Skip] = Counter()

    def count(self, reading: Progress | None = None) -> Redriven:
        for _ in self._entries(reading):
            pass
        return self._result()

    def send(self, reading: Progress | None = None, sending: Progress | None = None) -> Redriven:
        self._outbox.claim()
        with sorted_on_disk(self._entries(reading)) as queued:
            self._outbox.send(queued, self._notes_after, sending)
        return self._result()

    def _result(self) -> Redriven:
        return Redriven(dict(sorted(self._chosen.items())), dict(sorted(self._skipped.items())))

    def _entries(self, progress: Progress | None) -> Iterator[tuple[Rank, Entry]]:
        link, topic, now_ms = self._link, self._link.cluster.dlq_topic, clock.now_ms()
        self._ends = link.offsets(topic)
        notes = self._outbox.notes()
        self._ledgers = {number: Ledger.from_note(notes.get(number, ""), now_ms) for number in self._ends}
        letters = read_letters(link, link.offsets(topic, earliest=True), self._ends, progress)
        for letter in filter(self._wanted.has, letters):
            partition, offset = _source(letter)
            rank = letter.due_ms or 0, offset, letter.partition, letter.offset
            entry = self._entry(letter, rank, partition if partition < self._outbox.partitions else -1)
            if isinstance(entry, Skip):
                self._skipped[entry] += 1
                continue
            self._chosen[letter.target] += 1
            self._newest_ms[letter.partition] = max(letter.written_ms, self._newest_ms.get(letter.partition, 0))
            yield rank, entry

    def _entry(self, letter: Letter, rank: Rank, partition: int) -> Entry | Skip:
        if letter.reason in _DUPLICATES:
            return Skip.DUPLICATE
        if LEFT_OUT_MARK in letter.message:
            return Skip.INCOMPLETE
        headers = without(letter.headers, names.DELAYED_NAMES)
        try:
            # A series that has a due time was accepted once, however near its end is by now.
            plan = parse(headers, letter.key, letter.written_ms if letter.due_ms is None else 0)[0]
        except Refusal:
            return Skip.UNREADABLE
        if letter.reason == Code.EXPIRED:
            if plan.repeat is not None:
                return Skip.OCCURRENCE
            headers = without(headers, {names.EXPIRE_AFTER})
        entry = Entry(
            partition, letter.key, letter.value, headers, None if plan.action is Action.CANCEL else letter.due_ms
        )
        if not entry.fits(self._outbox.max_bytes):
            return Skip.TOO_LARGE
        ledger = self._ledgers[letter.partition]
        if any(run.covers(letter, rank) and entry.fits(run.max_bytes) for run in ledger.runs):
            return Skip.ALREADY_SENT
        return Skip.OLD if letter.written_ms <= ledger.unsure_ms and not self._include_old else entry

    def _notes_after(self, rank: Rank) -> Notes:
        """Every partition's ledger is committed, which keeps Kafka from expiring it."""
        notes, max_bytes = {}, self._outbox.max_bytes
        for number, ledger in self._ledgers.items():
            run = None
            if number in self._newest_ms:
                after_ms = -1 if self._include_old else ledger.unsure_ms
                run = Run(self._wanted, after_ms, self._newest_ms[number], self._ends[number], rank, max_bytes)
            notes[number] = ledger.note_with(run)
        return notes


def _source(letter: Letter) -> tuple[int, int]:
    """The input partition and offset."""
    try:
        _, partition, offset = letter.source.split(":")
        return max(-1, int(partition)), int(offset) % 2**62
    except ValueError:
        return -1, 0
