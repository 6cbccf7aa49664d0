"""Decides what each input record does: it is scheduled, it cancels or replaces a timer, or it is refused."""

from collections.abc import Callable, Iterable
from itertools import chain, compress, count, repeat, starmap
from operator import itemgetter
from typing import Final

from delay_plugin.columns import picker
from delay_plugin.core.batch import Batch
from delay_plugin.core.book import Book, largest_page_bytes
from delay_plugin.core.control import Forward, Unmatched
from delay_plugin.core.gates import Gates
from delay_plugin.core.ids import WAITING, Ending
from delay_plugin.core.inbox import Chunk
from delay_plugin.core.layout import Layout
from delay_plugin.core.outgoing import OVERHEAD_BYTES, Record, misfit, surely_fits, too_large
from delay_plugin.core.parts import Group, Part, by_target
from delay_plugin.core.placement import Placement
from delay_plugin.core.target import Health, Target
from delay_plugin.core.victims import Victims
from delay_plugin.protocol.durations import format_duration
from delay_plugin.protocol.instants import format_instant
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.protocol.request import Action, parse
from delay_plugin.settings import Settings
from delay_plugin.wheel.bundle import Bundle, Entry
from delay_plugin.wheel.identity import LONGEST_IDENTITY
from delay_plugin.wheel.rows import IDENTITY, Changes
from delay_plugin.wheel.timer import KEY, NEVER, VALUE, Timer, sent_headers, unpack_timer

_TO_REUSE: Final = "To use the id again, send it with delay-action: replace."
_STILL_WAITING: Final = Refusal(Code.DUPLICATE, f"A timer with this target, key and id is waiting. {_TO_REUSE}")

# A record with an id: its sequence, what to do, and the record as a timer.
Step = tuple[int, Action, Entry]
# What a target takes without a closer look, as the arguments of `Group.surely_fits`. Many targets have the same.
Limits = tuple[int, bool, int]


class Admission:
    """Lives for one batch of one partition."""

    def __init__(
        self, book: Book, batch: Batch, gates: Gates, settings: Settings, layout: Layout, meanwhile: Callable[[], bool]
    ) -> None:
        self._book, self._batch, self._gates, self._settings, self._layout = book, batch, gates, settings, layout
        self._meanwhile, self._victims = meanwhile, Victims(book)
        self._limits: dict[str, Limits] = {}
        self._unmatched: list[Unmatched] = []
        # How many identities were searched for on behalf of other partitions, or were passed on to them.
        self.forwarded = 0

    def apply_forward(self, forward: Forward) -> None:
        """Remove the timers here that a cancel or replace in another partition was meant for."""
        ids, entries = self._book.ids, forward.entries()
        self.forwarded += len(entries)
        rows = ids.look_up(map(itemgetter(0), entries))
        if not any(rows.values()):
            return
        for identity, sent_ms, is_cancel in entries:
            if (row := rows[identity]) is None or not identity.startswith(IDENTITY):
                continue
            # Only older timers. Of two replaces in one millisecond, the one in the higher partition counts as newer.
            newest = sent_ms, NEVER if is_cancel else forward.origin
            if (found := ids.locate(row)) and (WAITING.unpack_from(row)[2], self._batch.partition) < newest:
                self._victims.add(row)
                self._victims.kill()
                self._batch.outcomes[found[0].target, "cancelled" if is_cancel else "replaced"] += 1
                self._batch.strays += 1
                ids.endings[identity] = Ending.CANCELLED.row(sent_ms)
            elif not is_cancel:
                self._answer_stray_replace(identity, row, sent_ms)

    def admit(self, chunks: Iterable[Chunk], now_ms: int) -> None:
        parts: list[Part] = []
        for chunk in chunks:
            for timer, refusal in chunk.refused:
                self._batch.refuse("", timer, refusal)
            for group in chunk.groups:
                parts += self._screen(group, chunk.read_ms)
        for target, accepted in by_target(parts).items():
            new = [part.timers for part in accepted if not part.has_ids]
            if new:
                self._batch.outcomes[target, "scheduled"] += sum(len(timers.packed) for timers in new)
            if len(new) < len(accepted):
                new += self._resolve(target, [part for part in accepted if part.has_ids])
            if new:
                self._book.queue_for(target).file(Bundle.joined(new), now_ms)

    def forward_unmatched(self, placement: Placement) -> None:
        if self._layout.partitions > 1:
            self.forwarded += len(self._unmatched)
            length = max(1, min(4096, (self._layout.control_max_bytes - OVERHEAD_BYTES) // (LONGEST_IDENTITY + 16)))
            for start in range(0, len(self._unmatched), length):
                forward = Forward.of(self._batch.partition, self._unmatched[start : start + length], placement)
                self._batch.control.append(forward.record())

    def _screen(self, group: Group, read_ms: int) -> list[Part]:
        """Refuse the records that could never be delivered, and return the others."""
        for name in group.targets.keys() - self._limits.keys():
            self._limits[name] = self._limits_of(name)
        if all(starmap(group.surely_fits, set(map(self._limits.__getitem__, group.targets)))):
            return [group.part]
        if len(group.targets) == 1:
            return self._sift(group.part, read_ms)
        return [part for name in group.targets for part in self._screen(group.only(name), read_ms)]

    def _limits_of(self, name: str) -> Limits:
        target = self._gates.facts(name) or Target()
        is_closed = self._gates.forbidden(name) or target.health is Health.REJECTED
        return 0 if is_closed else self._most_bytes(target), target.compacted, target.partitions or NEVER

    def _most_bytes(self, target: Target) -> int:
        return min(self._layout.input_max_bytes, largest_page_bytes(self._layout), target.max_bytes or NEVER)

    def _sift(self, part: Part, read_ms: int) -> list[Part]:
        """Takes the records of one target."""
        name = part.targets[0]
        target, forbidden = self._gates.facts(name) or Target(), self._gates.forbidden(name)
        # What was seen of a topic before the record was read may be out of date, so it gets the benefit of the doubt.
        rejected = target.health is Health.REJECTED and target.checked_ms >= read_ms
        for_all = forbidden or (Refusal(Code.TARGET_REJECTED, target.reason) if rejected else None)
        is_known, limit = name in self._book.by_target, self._most_bytes(target)

        def accepts(packed: bytes, action: Action, identity: bytes) -> bool:
            timer = unpack_timer(packed)
            if action is Action.CANCEL:
                refusal = None if is_known else for_all
            elif action is Action.REPLACE and rejected and not forbidden and self._is_waiting(identity):
                # If it were refused, the old timer would go once the target is back. It waits as that one would have.
                refusal = self._misfit(timer, len(packed), name, target, limit)
            else:
                refusal = for_all or self._misfit(timer, len(packed), name, target, limit)
            if refusal:
                self._batch.refuse(name if is_known or not for_all else "", timer, refusal)
            return refusal is None

        kept = list(compress(count(), map(accepts, part.timers.packed, repeat(part.action), part.timers.identities)))
        return [part.pick(picker(kept))] if kept else []

    def _is_waiting(self, identity: bytes) -> bool:
        row = self._book.ids.look_up([identity])[identity]
        return bool(row and self._book.ids.locate(row))

    def _misfit(self, timer: Timer, size_bytes: int, name: str, target: Target, limit: int) -> Refusal | None:
        cluster = self._settings.cluster
        if surely_fits(size_bytes, limit):
            return misfit(timer, name, target, self._batch.id_prefix, check_size=False)
        as_sent = Record(timer[KEY], timer[VALUE], sent_headers(timer))
        return (
            too_large(as_sent.wire_bytes(), cluster.input_topic, self._layout.input_max_bytes)
            or too_large(size_bytes, cluster.changelog_topic, largest_page_bytes(self._layout))
            or misfit(timer, name, target, self._batch.id_prefix)
        )

    def _resolve(self, target: str, parts: list[Part]) -> list[Bundle]:
        """Apply one target's records with an id. Returns the new timers that are left."""
        identities = list(chain.from_iterable(part.timers.identities for part in parts))
        rows = self._book.ids.look_up(identities, self._meanwhile)
        are_distinct, are_new = len(rows) == len(identities), not any(rows.values())
        new: list[Bundle] = []
        steps: list[Step] = []
        for part in parts:
            action, _, sequences, timers = part
            # A timer with a new identity that no other record names needs no closer look.
            if action is not Action.CANCEL and are_distinct and (are_new or not any(map(rows.get, timers.identities))):
                new.append(timers)
                self._batch.outcomes[target, "scheduled"] += len(sequences)
                if action is Action.REPLACE:
                    self._unmatched += zip(timers.identities, timers.sents_ms, repeat(False))
            else:
                steps += zip(sequences, repeat(action), timers.entries())
        steps.sort(key=itemgetter(0))
        if steps and (fresh := self._step_through(target, steps, rows)):
            new.append(Bundle.of_entries(fresh))
        return new

    def _step_through(self, target: str, steps: list[Step], rows: Changes) -> list[Entry]:
        """Takes the steps in the order sent."""
        ids, batch, unmatched, endings = self._book.ids, self._batch, self._unmatched, self._book.ids.endings
        fresh: dict[bytes, Entry] = {}
        doom, scheduled, cancelled, replaced = self._victims.add, 0, 0, 0
        schedule, cancel, cancelled_ms, cancelled_row = Action.SCHEDULE, Action.CANCEL, -1, b""
        for _, action, entry in steps:
            packed, _, identity, _, sent_ms = entry
            row = rows[identity]
            if action is schedule:
                if identity in fresh or (row and ids.locate(row)):
                    batch.refuse(target, unpack_timer(packed), _STILL_WAITING)
                    continue
                if row and (ending := ids.ending(row, sent_ms)):
                    batch.refuse(target, unpack_timer(packed), self._ended(Code.DUPLICATE, *ending))
                    continue
            else:
                found = fresh.pop(identity, None) or (row and doom(row))
                if not found:
                    unmatched.append((identity, sent_ms, action is cancel))
                if action is cancel:
                    if found or not (ending := ids.ending(row, sent_ms)):
                        if sent_ms != cancelled_ms:
                            cancelled_ms, cancelled_row = sent_ms, Ending.CANCELLED.row(sent_ms)
                        rows[identity] = endings[identity] = cancelled_row
                        cancelled += 1 if found else 0
                    elif ending[0] is Ending.DELIVERED:
                        batch.refuse(target, unpack_timer(packed), self._ended(Code.ALREADY_DELIVERED, *ending))
                    continue
                replaced += bool(found)
            fresh[identity] = entry
            scheduled += 1
            if row:
                endings.pop(identity, None)
                rows[identity] = None
        self._victims.kill()
        for outcome, number in (("scheduled", scheduled), ("cancelled", cancelled), ("replaced", replaced)):
            batch.outcomes[target, outcome] += number
        return list(fresh.values())

    def _answer_stray_replace(self, identity: bytes, row: bytes, sent_ms: int) -> None:
        """A later cancel or replace that found the old timer here was not forwarded. Now it must be."""
        if found := self._book.ids.locate(row):
            if (later_ms := WAITING.unpack_from(row)[2]) > sent_ms:
                timer = self._book.shelf.timers(found[1])[found[2]]
                if parse(sent_headers(timer), timer[KEY], later_ms)[0].action is Action.REPLACE:
                    self._unmatched.append((identity, later_ms, False))
        elif (ending := self._book.ids.ending(row, sent_ms)) and ending[0] is Ending.CANCELLED and ending[1] > sent_ms:
            # A millisecond less spares the new timer, if it was a replace in a third partition that ended this one.
            self._unmatched.append((identity, ending[1] - 1, True))

    def _ended(self, code: Code, ending: Ending, at_ms: int) -> Refusal:
        what = f"The timer with this target, key and id was {ending.name.lower()} at {format_instant(at_ms)}."
        if code is Code.ALREADY_DELIVERED:
            return Refusal(code, f"{what} A cancel is sure to work if it is sent a second or more before the due time.")
        return Refusal(code, f"{what} It is remembered for {format_duration(self._book.ids.window_ms)}. {_TO_REUSE}")
