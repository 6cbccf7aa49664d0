"""Which letters of one dead-letter partition were sent again.

A run sends the letters of its filter in order of rank. So what it has sent is told by the filter, the offsets that it
read, and the last rank that it committed, however many letters those are and however they interleave with others.
"""

import base64
import zlib
from typing import Final, Self

import msgspec

from delay_plugin.errors import SetupError
from delay_plugin.ops.letters import Letter, LetterFilter
from delay_plugin.ops.outbox import NOTE_BYTES, Rank
from delay_plugin.settings import DAY_MS

# Kafka's default for offsets.retention.minutes: a ledger that is not committed for this long is gone.
KEPT_MS: Final = 7 * DAY_MS


class Run(msgspec.Struct, array_like=True):
    wanted: LetterFilter
    # It left out letters that were written by the first time, and the newest that it chose was written at the second.
    after_ms: int
    newest_ms: int
    end_offset: int
    last_rank: Rank
    # It also left out what was too large for the input topic at the time.
    max_bytes: int

    def covers(self, letter: Letter, rank: Rank) -> bool:
        is_in_range = letter.offset < self.end_offset and letter.written_ms > self.after_ms
        return is_in_range and rank <= self.last_rank and self.wanted.has(letter)


class Ledger(msgspec.Struct, array_like=True):
    # Letters that were written by this time may have been sent by a run that is not listed.
    unsure_ms: int
    runs: list[Run] = []

    @classmethod
    def from_note(cls, note: str, now_ms: int) -> Self:
        if not note:
            return cls(now_ms - KEPT_MS)
        try:
            return msgspec.msgpack.decode(zlib.decompress(base64.b85decode(note)), type=cls)
        except ValueError, zlib.error, msgspec.DecodeError:
            raise SetupError(
                "The redrive group holds progress that this release did not write. Use the release that did."
            ) from None

    def note_with(self, run: Run | None) -> str:
        """If there is no room for all runs, the oldest are forgotten."""
        kept = Ledger(self.unsure_ms, [*self.runs, run] if run else list(self.runs))
        while len(note := base64.b85encode(zlib.compress(msgspec.msgpack.encode(kept))).decode()) > NOTE_BYTES:
            if len(kept.runs) == 1:
                raise SetupError("These filters are too long to keep as progress. Use shorter ones.")
            kept.unsure_ms = max(kept.unsure_ms, kept.runs.pop(0).newest_ms)
        return note
