"""A partition's side of `list` and `show`."""

from collections.abc import Iterator
from heapq import nsmallest
from itertools import takewhile
from typing import Final

from delay_plugin.core.checkpoint import offset_of
from delay_plugin.ops.job import Job, Steps
from delay_plugin.ops.messages import MOST_TIMERS, AskIdentity, AskList, Ended, Place, TimerInfo
from delay_plugin.ops.pages import end_ms, gone, position_of, positions_left
from delay_plugin.protocol.durations import format_duration
from delay_plugin.protocol.instants import format_instant
from delay_plugin.protocol.repeats import Repeat
from delay_plugin.wheel.identity import identity_of
from delay_plugin.wheel.page import Spot
from delay_plugin.wheel.timer import DUE_MS, NEVER, SEQUENCE, Extra, Timer, due_ms, unpack_timer

NAME_BYTES: Final = 256
HEADER_BYTES: Final = 64
MOST_HEADERS: Final = 10


def listing(job: Job, question: AskList) -> Steps:
    selection, partition = question.selection, job.partition
    pages, most = job.open(selection), max(1, min(question.most, MOST_TIMERS))
    after = question.after or (-1, 0, 0)
    # By sequence, so that a timer that is met again in a new page is listed once.
    best: dict[int, TimerInfo] = {}
    bound: Place = (NEVER, 0, 0)

    def may_be_sooner(spot: Spot) -> bool:
        return (spot.first_ms, partition.number, spot.first_sequence) < bound

    def spots() -> Iterator[Spot | None]:
        for number in pages.queues():
            yield None
            yield from takewhile(may_be_sooner, pages.stored(number))
        yield from filter(may_be_sooner, pages.written_since())

    for spot in spots():
        if spot and end_ms(spot) > after[0] and (packed := pages.packed_timers(spot)):
            target, found = partition.book.queues[spot.queue].target, 0
            too_soon = (1 << position_of(packed, max(after[0], selection.due_from_ms))) - 1
            for position in positions_left(spot, gone(partition.book, spot) | too_soon):
                timer = unpack_timer(packed[position])
                place = timer[DUE_MS], partition.number, timer[SEQUENCE]
                if place >= bound or found == most:
                    break
                if place > after and selection.has_timer(timer):
                    best[timer[SEQUENCE]], found = _info(target, partition.number, timer), found + 1
            if found and len(best) >= most:
                kept = nsmallest(most, best.values(), key=lambda info: info.place)
                best, bound = {info.place[2]: info for info in kept}, kept[-1].place
        yield None
    job.answer.timers = list(best.values())


def identity(job: Job, question: AskIdentity) -> Steps:
    book = job.partition.book
    row = book.mirror.rows.get(identity_of(question.target, question.key, question.id))
    if row and (found := book.ids.locate(row)):
        queue, spot, position = found
        job.answer.timers = [_info(queue.target, job.partition.number, book.shelf.timers(spot)[position])]
    elif ending := book.ids.ending(row, job.partition.confirmed_ms()):
        job.answer.ended = Ended(ending[0].name.lower(), ending[1], ending[1] + book.ids.window_ms)
    book.ids.forget_pages()
    yield None


def _info(target: str, partition: int, timer: Timer) -> TimerInfo:
    at_ms, sequence, sent_ms, key, value, own_headers, extra, _ = timer
    extra, headers = extra or Extra(), own_headers or []
    short_key, short_id = key and key[:NAME_BYTES], extra.id and extra.id[:NAME_BYTES]
    short_headers = [(name[:HEADER_BYTES], data and data[:HEADER_BYTES]) for name, data in headers[:MOST_HEADERS]]
    return TimerInfo(
        target=target,
        key=short_key,
        id=short_id,
        due_ms=due_ms(timer),
        sent_ms=sent_ms,
        partition=partition,
        offset=offset_of(sequence),
        value_bytes=None if value is None else len(value),
        headers=short_headers,
        repeat=_describe(extra.repeat) if extra.repeat else None,
        delivered=extra.delivered,
        is_cut=(short_key, short_id, short_headers) != (key, extra.id, headers),
        place=(at_ms, partition, sequence),
    )


def _describe(repeat: Repeat) -> str:
    parts = [
        f"every {format_duration(repeat.every_ms)}" if repeat.every_ms else f"cron {(repeat.cron or '')[:NAME_BYTES]}",
        repeat.zone and f"in {repeat.zone}",
        repeat.count and f"{repeat.count} times",
        repeat.end_ms and f"until {format_instant(repeat.end_ms)}",
    ]
    return ", ".join(str(part) for part in parts if part)
