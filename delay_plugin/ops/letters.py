"""Reads the dead-letter topic."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Final

import msgspec
from confluent_kafka import Message

from delay_plugin.kafka.reading import read_headers
from delay_plugin.ops.link import STALL_S, Link
from delay_plugin.ops.selection import Selection
from delay_plugin.protocol import names
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.text import decode
from delay_plugin.wheel.timer import NEVER

RECENT_LETTERS: Final = 2000

# Takes how much is done, and of how much.
Progress = Callable[[int, int], None]


class Letter(msgspec.Struct, gc=False):
    reason: str
    message: str
    target: str
    key: bytes | None
    id: bytes | None
    due_ms: int | None
    written_ms: int
    # The input record, as topic:partition:offset.
    source: str
    # Where the letter itself is.
    partition: int
    offset: int
    headers: list[Header]
    value: bytes | None


class LetterFilter(msgspec.Struct, frozen=True, omit_defaults=True):
    selection: Selection = Selection()
    reasons: tuple[str, ...] = ()

    def has(self, letter: Letter) -> bool:
        due_ms = NEVER if letter.due_ms is None else letter.due_ms
        return (
            (not self.reasons or letter.reason in self.reasons)
            and self.selection.has_target(letter.target)
            and self.selection.has(letter.key, letter.id, letter.headers, due_ms, letter.written_ms)
        )


class LetterGroup(msgspec.Struct):
    reason: str
    target: str
    count: int
    latest_ms: int
    latest_message: str


class LetterSummary(msgspec.Struct):
    groups: list[LetterGroup]
    # The newest first, and without their values.
    latest: list[Letter]
    # Whether the whole topic was read.
    is_complete: bool


def read_letters(
    link: Link, starts: Mapping[int, int], ends: Mapping[int, int], progress: Progress | None, stall_s: float = STALL_S
) -> Iterator[Letter]:
    done, total = 0, sum(ends[number] - start for number, start in starts.items())
    for messages in link.read(link.cluster.dlq_topic, starts, ends, stall_s):
        yield from map(_letter, messages, read_headers(messages), strict=True)
        if progress:
            progress(done := done + len(messages), total)


def summarize(
    link: Link, wanted: LetterFilter, most: int, recent: int | None = None, progress: Progress | None = None
) -> LetterSummary:
    """With `recent`, looks at no more than that many of each partition's last offsets."""
    lows, ends = link.offsets(link.cluster.dlq_topic, earliest=True), link.offsets(link.cluster.dlq_topic)
    starts = {number: max(low, ends[number] - recent) for number, low in lows.items()} if recent else lows
    groups: dict[tuple[str, str], LetterGroup] = {}
    latest: list[Letter] = []
    for letter in filter(wanted.has, read_letters(link, starts, ends, progress, 5 if recent else STALL_S)):
        name = letter.reason, letter.target
        group = groups.get(name) or groups.setdefault(name, LetterGroup(*name, 0, -NEVER, ""))
        group.count += 1
        if letter.written_ms >= group.latest_ms:
            group.latest_ms, group.latest_message = letter.written_ms, letter.message
        letter.value = None
        latest.append(letter)
        if len(latest) > 2 * most + 100:
            latest = _newest(latest, most)
    return LetterSummary(sorted(groups.values(), key=lambda g: -g.count), _newest(latest, most), starts == lows)


def _newest(letters: list[Letter], most: int) -> list[Letter]:
    return sorted(letters, key=lambda letter: (letter.written_ms, letter.offset), reverse=True)[:most]


def _letter(message: Message, headers: list[Header] | None) -> Letter:
    get = {name.lower(): value for name, value in headers or ()}.get
    due, timer_id = get(names.DELAYED_DUE) or b"", get(names.ID)
    return Letter(
        _cleaned(get(names.DELAYED_ERROR)),
        (get(names.DELAYED_ERROR_MESSAGE) or b"").decode(errors="replace"),
        _cleaned(get(names.TARGET)),
        message.key(),
        timer_id and _cleaned(timer_id).encode(),
        int(due) if due.isdigit() and len(due) < 19 else None,
        message.timestamp()[1],
        (get(names.DELAYED_SOURCE) or b"").decode(errors="replace"),
        message.partition() or 0,
        message.offset() or 0,
        headers or [],
        message.value(),
    )


@lru_cache(256)
def _cleaned(value: bytes | None) -> str:
    """Empty for a value that cannot be read, which may be why the letter was written."""
    try:
        return decode(value)
    except ValueError:
        return ""
