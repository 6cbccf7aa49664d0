"""The page's data. Every field of a record that reaches a browser is named here, and a value is never among them."""

from functools import partial
from typing import Final

import msgspec

from delay_plugin import clock
from delay_plugin.ops.client import Operator
from delay_plugin.ops.letters import Letter, LetterFilter, summarize
from delay_plugin.ops.messages import TimerInfo
from delay_plugin.printable import printable
from delay_plugin.settings import DAY_MS, HOUR_MS
from delay_plugin.watch.cache import Cached, Pace, or_error
from delay_plugin.watch.lateness import BOUNDS_MS, combined
from delay_plugin.watch.metrics import FAILURES
from delay_plugin.watch.reading import Readings

View = dict[str, object]

# The due chart's spans: the width of a bar, and how many there are.
SPANS: Final = {
    "hour": (60_000, 60),
    "days": (HOUR_MS // 2, 96),
    "month": (DAY_MS // 2, 62),
    "year": (5 * DAY_MS, 73),
}
MOST_LETTERS: Final = 20
MOST_FOUND: Final = 50
LONGEST_TEXT: Final = 500


class Views:
    def __init__(self, operator: Operator, readings: Readings) -> None:
        self._operator, self._readings = operator, readings
        self._stats = Cached(self._ask_stats, 3)
        self._due = {span: Cached(partial(self._ask_due, *bars), 5) for span, bars in SPANS.items()}
        self._letters = {shown: Cached(partial(self._ask_letters, shown), 5) for shown in (False, True)}
        self._searches = Pace(0.5)

    def overview(self, span: str, shows_keys: bool) -> View:
        readings = self._readings()
        lateness = combined(part for reading in readings for part in reading.lateness.values())
        view: View = {
            "name": self._operator.cluster.name,
            "lateness": {"bounds_ms": BOUNDS_MS, "counts": lateness.counts},
            "stats": {"error": "This worker is waiting for Kafka."},
            "due": {},
            "letters": {},
        }
        if any(reading.is_connected for reading in readings):
            view |= {"stats": self._stats.get(), "due": self._due[span].get()}
            view["letters"] = self._letters[shows_keys].get()
        return view | {"now_ms": clock.now_ms()}

    def search(self, text: str) -> View | None:
        """None if it is too soon after another search."""
        with self._searches.turn() as is_mine:
            return or_error(partial(self._ask_timers, text)) if is_mine else None

    def _ask_stats(self) -> View:
        return msgspec.structs.asdict(self._operator.stats())

    def _ask_due(self, bar_ms: int, bars: int) -> View:
        start_ms = clock.now_ms() // bar_ms * bar_ms
        found = self._operator.histogram(range(start_ms, start_ms + (bars + 1) * bar_ms, bar_ms))
        return {
            "start_ms": start_ms,
            "bar_ms": bar_ms,
            "counts": found.counts[1:-1],
            "later": found.counts[-1],
            "is_estimate": found.is_estimate,
        }

    def _ask_letters(self, shows_keys: bool) -> View:
        # Transaction markers take every other offset when letters come one at a time.
        summary = summarize(self._operator.link, LetterFilter(), MOST_LETTERS, 2 * MOST_LETTERS)
        return {"latest": [_letter(letter, shows_keys) for letter in summary.latest]}

    def _ask_timers(self, text: str) -> View:
        found = self._operator.search(text.encode(), MOST_FOUND)
        # Space around pasted text is seldom meant, but a key may have some.
        if not found.timers and text != text.strip():
            found = self._operator.search(text.strip().encode(), MOST_FOUND)
        timers = [_timer(timer) for timer in found.timers]
        return {"timers": timers, "is_full": len(timers) == MOST_FOUND, "missing": found.missing}


def _letter(letter: Letter, shows_keys: bool) -> View:
    view: View = {
        "written_ms": letter.written_ms,
        "reason": _text(letter.reason),
        "is_failure": letter.reason in FAILURES,
        "target": _text(letter.target),
        "source": _text(letter.source),
    }
    # A message may quote a header.
    private = {"key": _text(letter.key), "id": _text(letter.id), "message": _text(letter.message)}
    return view | private if shows_keys else view


def _timer(timer: TimerInfo) -> View:
    return {
        "target": timer.target,
        "key": _text(timer.key),
        "id": _text(timer.id),
        "due_ms": timer.due_ms,
        "repeat": timer.repeat,
        "value_bytes": timer.value_bytes,
        "headers": [f"{_text(name)}: {_text(value)}" for name, value in timer.headers],
    }


def _text(data: str | bytes | None) -> str:
    head = (data or "")[:LONGEST_TEXT]
    text = head if isinstance(head, str) else head.decode(errors="backslashreplace")
    return printable(text) + ("…" if data and len(data) > LONGEST_TEXT else "")
