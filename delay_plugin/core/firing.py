"""Decides what becomes of timers that were taken from a queue: delivered, repeated, retried or dead-lettered."""

from bisect import bisect_left
from operator import attrgetter, itemgetter
from typing import Final

from msgspec.structs import replace

from delay_plugin.core.batch import Batch
from delay_plugin.core.gates import Gate
from delay_plugin.core.ids import Ending, Ids
from delay_plugin.core.outgoing import misfit
from delay_plugin.core.target import Target
from delay_plugin.protocol.durations import format_duration
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.wheel.bundle import Bundle
from delay_plugin.wheel.identity import identities_of
from delay_plugin.wheel.queue import Queue
from delay_plugin.wheel.timer import DUE_MS, EXTRA, KEY, NEVER, SEQUENCE, Extra, Timer, due_ms, refiled

SOONEST_RETRY_MS: Final = 1000
LATEST_RETRY_MS: Final = 300_000

_extra = itemgetter(EXTRA)
_repeat, _expire_after = attrgetter("repeat"), attrgetter("expire_after_ms")


class Firing:
    """Lives for one take from one queue."""

    def __init__(self, queue: Queue, ids: Ids, batch: Batch, now_ms: int, until_ms: int, ids_until_ms: int) -> None:
        """`until_ms` and `ids_until_ms` are the limits that the take had."""
        self._queue, self._ids, self._batch, self._now_ms = queue, ids, batch, now_ms
        self._until_ms, self._ids_until_ms = until_ms, ids_until_ms
        self._delivered_row = Ending.DELIVERED.row(now_ms)
        self._again: list[Timer] = []
        # The identities that have ended, and their rows.
        self._keys: list[bytes | None] = []
        self._timer_ids: list[bytes] = []
        self._rows: list[bytes | None] = []
        # Whether timers that caught up went back to the queue, to be taken again.
        self.has_put_back = False

    def deliver(self, timers: list[Timer], gate: Gate, target: Target, retry_for_ms: int) -> int:
        """Returns how many went to the target."""
        extras = list(filter(None, map(_extra, timers)))
        if any(map(_repeat, extras)):
            timers = self._catch_up(timers)
        if any(map(_expire_after, extras)):
            timers = list(filter(self._is_fresh, timers))
        if gate.caution is not None:
            timers = [timer for timer in timers if self._fits(timer, gate, target, retry_for_ms)]
        if extras:
            self._finish(timers, delivered=True)
        self._batch.deliver(self._queue.target, timers)
        self._close()
        return len(timers)

    def drop(self, timers: list[Timer], refusal: Refusal) -> None:
        for timer in self._catch_up(timers):
            self._refuse(timer, refusal)
        self._close()

    def _catch_up(self, timers: list[Timer]) -> list[Timer]:
        """Move each repeating timer that has missed several occurrences on to the latest."""
        kept: list[Timer] = []
        moved, stop = False, (NEVER, 0)
        for timer in timers:
            extra = timer[EXTRA]
            if extra is not None and extra.repeat is not None:
                occurrence_ms = due_ms(timer) - extra.shift_ms
                latest_ms = extra.repeat.latest(occurrence_ms, self._until_ms - extra.shift_ms)
                if latest_ms != occurrence_ms:
                    timer, moved = refiled(timer, latest_ms + extra.shift_ms, replace(extra, was_due_ms=None)), True
                    # Before its new time, there may be timers that are still in the queue, or a cancel not yet read.
                    if timer[:2] > timers[-1][:2] or timer[DUE_MS] > self._ids_until_ms:
                        stop = min(stop, timer[:2])
            kept.append(timer)
        if moved:
            kept.sort()
            # What comes after a timer that must wait goes back with it, to keep the order.
            length = bisect_left(kept, stop)
            self._again += kept[length:]
            self.has_put_back = length < len(kept)
            del kept[length:]
        return kept

    def _is_fresh(self, timer: Timer) -> bool:
        extra = timer[EXTRA]
        if extra is None or extra.expire_after_ms is None or self._now_ms - due_ms(timer) <= extra.expire_after_ms:
            return True
        message = (
            f"It would have arrived {format_duration(self._now_ms - due_ms(timer))} late, and its delay-expire-after "
            f"is {format_duration(extra.expire_after_ms)}. Send it again without that header if it is still wanted."
        )
        self._refuse(timer, Refusal(Code.EXPIRED, message))
        return False

    def _fits(self, timer: Timer, gate: Gate, target: Target, retry_for_ms: int) -> bool:
        refusal = misfit(timer, self._queue.target, target, self._batch.id_prefix)
        if refused := gate.culprits.get((self._batch.partition, timer[SEQUENCE])):
            refusal = refusal or refused
            self._batch.set_aside.append((self._queue.target, timer[SEQUENCE]))
        if refusal is None:
            return True
        extra = timer[EXTRA] or Extra()
        tried_ms = self._now_ms - (refused_ms := extra.refused_ms or self._now_ms)
        if refusal.code is Code.TOO_LARGE or tried_ms >= retry_for_ms:
            self._refuse(timer, refusal)
        else:
            # It steps aside, so that the target's other timers need not wait for it.
            wait_ms = min(max(SOONEST_RETRY_MS, tried_ms), LATEST_RETRY_MS, retry_for_ms - tried_ms)
            extra = replace(extra, was_due_ms=due_ms(timer), refused_ms=refused_ms)
            self._again.append(refiled(timer, max(self._now_ms, timer[DUE_MS]) + wait_ms, extra))
        return False

    def _refuse(self, timer: Timer, refusal: Refusal) -> None:
        self._batch.refuse(self._queue.target, timer, refusal)
        self._finish([timer], delivered=False)

    def _finish(self, timers: list[Timer], *, delivered: bool) -> None:
        """File each repeating timer's next occurrence, or note how the timer's identity ended."""
        last_repeat, last_ms, next_ms = None, NEVER, None
        for timer in timers:
            extra = timer[EXTRA]
            if extra is None or extra.id is None:
                continue
            if (repeat := extra.repeat) is not None and (count := extra.delivered + delivered) != repeat.count:
                # Those that are due together mostly have one schedule.
                if (at_ms := due_ms(timer) - extra.shift_ms) != last_ms or repeat != last_repeat:
                    last_repeat, last_ms, next_ms = repeat, at_ms, repeat.after(at_ms)
                if next_ms is not None:
                    following = Extra(extra.id, extra.partition, extra.expire_after_ms, repeat, extra.shift_ms, count)
                    self._again.append(refiled(timer, next_ms + extra.shift_ms, following))
                    continue
            self._keys.append(timer[KEY])
            self._timer_ids.append(extra.id)
        self._rows += [self._delivered_row if delivered else None] * (len(self._keys) - len(self._rows))

    def _close(self) -> None:
        if self._rows:
            identities = identities_of([self._queue.target] * len(self._keys), self._keys, self._timer_ids)
            self._ids.endings.update(zip(identities, self._rows, strict=True))
        if self._again:
            self._queue.file(Bundle.of(self._queue.target, self._again), self._now_ms)
