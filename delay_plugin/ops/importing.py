"""Schedules the timers of an export. The whole file is checked first, and a rerun goes on where the last stopped."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Final

import msgspec

from delay_plugin.errors import SetupError
from delay_plugin.ops import archive
from delay_plugin.ops.archive import Closing, Heading, Saved, to_bytes
from delay_plugin.ops.client import Operator
from delay_plugin.ops.letters import Progress
from delay_plugin.ops.outbox import Entry, Notes, Outbox, Rank, sorted_on_disk
from delay_plugin.protocol.refusal import Refusal
from delay_plugin.protocol.request import parse

# As many as fit in the metadata of one offset.
IMPORTS_REMEMBERED: Final = 20


class Imported(msgspec.Struct):
    timers: int
    already_imported: int
    paused: list[str]


class _Mark(msgspec.Struct, array_like=True):
    export_id: str
    digest: str
    last_rank: Rank


class Import:
    def __init__(self, operator: Operator, *, force: bool = False) -> None:
        self._operator, self._force = operator, force
        self._outbox = Outbox(operator.link, "import", operator.cluster.control_topic)
        self._digest = blake2b(digest_size=12)

    def run(self, lines: Iterable[str], sending: Progress | None = None) -> Imported:
        parsed = _parse(lines)
        heading = self._heading(parsed)
        with sorted_on_disk(self._entries(parsed, heading)) as queued:
            self._outbox.claim()
            marks, digest, export_id = self._marks(), self._digest.hexdigest(), heading.id[:32]
            mine = next((mark for mark in marks if mark.digest == digest), None)
            if not mine and not self._force and any(mark.export_id == export_id for mark in marks):
                raise _refusal(
                    "Another version of this export was imported already, so timers in both would be delivered twice. "
                    "If the two have none in common, add --force."
                )
            if heading.paused and not mine:
                self._operator.hold(heading.paused, paused=True)
            before = queued.drop_through(mine.last_rank) if mine else 0
            others = [mark for mark in marks if mark is not mine][1 - IMPORTS_REMEMBERED :]

            def notes_after(rank: Rank) -> Notes:
                return {0: msgspec.json.encode([*others, _Mark(export_id, digest, rank)]).decode()}

            self._outbox.send(queued, notes_after, sending)
            return Imported(queued.length, before, [] if mine else heading.paused)

    def _marks(self) -> list[_Mark]:
        try:
            return msgspec.json.decode(self._outbox.notes().get(0) or "[]", type=list[_Mark])
        except msgspec.DecodeError:
            raise _refusal("The redrive group holds progress that this release did not write.") from None

    def _heading(self, parsed: Iterator[tuple[int, Heading | Saved | Closing]]) -> Heading:
        _, heading = next(parsed, (0, None))
        if not isinstance(heading, Heading):
            raise _refusal('The file does not begin with the {"type":"export",...} line that `export` writes.')
        if heading.format > archive.FORMAT:
            raise _refusal(f"The file is in format {heading.format}. Import it with the release that wrote it.")
        link = self._operator.link
        if heading.changelog_id == str(link.topic(link.cluster.changelog_topic).topic_id) and not self._force:
            raise _refusal(
                "The file was exported from this same deployment, so timers that still wait would be delivered twice. "
                "Check --bootstrap-servers and --name. If they were purged, add --force."
            )
        self._digest.update(heading.id.encode())
        return heading

    def _entries(
        self, parsed: Iterator[tuple[int, Heading | Saved | Closing]], heading: Heading
    ) -> Iterator[tuple[Rank, Entry]]:
        partitions, is_closed = self._outbox.partitions, False
        for index, (number, line) in enumerate(parsed):
            if is_closed or isinstance(line, Heading):
                raise _refusal(f"Line {number} follows the end of an export. Import each file on its own.")
            if isinstance(line, Closing):
                is_closed = True
                continue
            key, headers = to_bytes(line.key), [(name, to_bytes(value)) for name, value in line.headers]
            # With another partition count, a key goes where producers will send its cancel.
            partition = line.partition % partitions if key is None or partitions == heading.partitions else -1
            entry = Entry(partition, key, to_bytes(line.value), headers, line.due_ms)
            try:
                parse(headers, key, 0)
            except Refusal as refusal:
                raise _refusal(f"Line {number}: {refusal.message}.") from None
            if not entry.fits(self._outbox.max_bytes):
                raise _refusal(
                    f"Line {number} is over the {self._outbox.max_bytes:,} bytes that "
                    f"{self._operator.cluster.input_topic} takes. Raise its max.message.bytes."
                )
            self._digest.update(msgspec.msgpack.encode(line))
            yield (line.due_ms, line.sequence, index, 0), entry
        if not is_closed:
            raise _refusal('The file lacks its last line, {"type":"end"}, so it was cut short. Export it again.')


def _parse(lines: Iterable[str]) -> Iterator[tuple[int, Heading | Saved | Closing]]:
    try:
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield number, archive.decode_line(line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _refusal(f"Line {number} is not as `export` writes it, one JSON object a line: {error}.") from None
    except UnicodeError:
        raise _refusal("The file is not UTF-8 text. Decompress it, or save it as UTF-8.") from None


def _refusal(message: str) -> SetupError:
    return SetupError(f"{message} Nothing was imported.")
