"""Durations as people and programs write them: `1h30m`, `2 days`, `PT30M`, `0:30:00`."""

import re
from decimal import Decimal
from fractions import Fraction

from delay_plugin.protocol.text import UPWARD, clean, number, quote, whole

_SIZES_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_SPELLINGS: dict[str, int | Decimal] = {
    "w wk wks week weeks": 7 * _SIZES_MS["d"],
    "d day days": _SIZES_MS["d"],
    "h hr hrs hour hours": _SIZES_MS["h"],
    "m min mins minute minutes": _SIZES_MS["m"],
    "s sec secs second seconds": 1000,
    "ms msec msecs milli millis millisecond milliseconds": 1,
    "us \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s microsecond microseconds": Decimal("1e-3"),
    "ns nanosecond nanoseconds": Decimal("1e-6"),
}
UNITS_MS = {unit: size_ms for units, size_ms in _SPELLINGS.items() for unit in units.split()}

_AMOUNT = r"(?:[0-9]++(?:\.[0-9]++)?|\.[0-9]++)"
_TERM = re.compile(rf"({_AMOUNT})\s*+([^\W\d_]++)(?:,?\s*+(?:and\s++)?(?=[0-9.])|\Z)")
# Java signs each part of a negative duration: PT-1H-30M.
_PART = r"(?:(-?[0-9]++(?:[.,][0-9]++)?){})?"
_ISO = re.compile("p(?=.)" + "".join(map(_PART.format, "wd")) + "(?:t(?=.)" + "".join(map(_PART.format, "hms")) + ")?")
# How Python and PostgreSQL print an interval.
_CLOCK = re.compile(r"(?:([0-9]++) days?,? )?([0-9]++):([0-5][0-9]):([0-5][0-9](?:\.[0-9]++)?)")
_CALENDAR = re.compile(r"[0-9]\s*+(?:y|yrs?|years?|mos?|mons?|months?)(?![a-z])|^p[^t]*m")


def parse_duration(text: str) -> int:
    """Milliseconds, rounded up; negative if the text is. Raises ValueError."""
    text = clean(text)
    if number(text) is not None:
        raise ValueError(f"{quote(text)} has no unit; add one, as in 500ms, 30s, 15m, 2h or 7d")
    if text.endswith("M") and number(text[:-1].strip()) is not None:
        raise ValueError(f"{quote(text)} could be minutes or months; write m for minutes, or count in days")
    unsigned = (text[1:] if text.startswith(("+", "-")) else text).lower()
    terms = _terms(unsigned)
    if not terms:
        if _CALENDAR.search(unsigned):
            raise ValueError(f"{quote(text)} counts months or years, whose length varies; count in days, as in 30d")
        raise ValueError(f"{quote(text)} is not a duration; write it like 500ms, 30s, 1h30m, 2 days or PT30M")
    sign = -1 if text.startswith("-") else 1
    total_ms = Decimal(0)
    for amount, unit in terms:
        total_ms = UPWARD.fma(Decimal(amount), UPWARD.multiply(sign, UNITS_MS[unit]), total_ms)
    return whole(total_ms)


def digit_worths_ms(text: str) -> list[Fraction]:
    """What one is worth in each of a duration's amounts, read without its decimal point. Empty for a signed one."""
    terms = [] if "-" in text else _terms(text.lower())
    return [Fraction(UNITS_MS[unit]) / 10 ** len(amount.partition(".")[2]) for amount, unit in terms]


def _terms(text: str) -> list[tuple[str, str]]:
    """Amounts with their units; none if the text is not a duration."""
    for pattern, units in ((_ISO, "wdhms"), (_CLOCK, "dhms")):
        if match := pattern.fullmatch(text):
            return [(part.replace(",", "."), unit) for part, unit in zip(match.groups(), units, strict=True) if part]
    terms = []
    position = 0
    while position < len(text):
        match = _TERM.match(text, position)
        if not match or match[2] not in UNITS_MS:
            return []
        terms.append((match[1], match[2]))
        position = match.end()
    return terms


def format_duration(ms: int) -> str:
    """Exactly, in a form that `parse_duration` reads: `1h30m`."""
    parts = []
    rest_ms = abs(ms)
    for unit, size_ms in _SIZES_MS.items():
        amount, rest_ms = divmod(rest_ms, size_ms)
        if amount:
            parts.append(f"{amount}{unit}")
    return ("-" if ms < 0 else "") + ("".join(parts) or "0s")
