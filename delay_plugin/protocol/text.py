"""Header values as text and numbers, and users' text inside messages."""

import re
from decimal import ROUND_CEILING, Context, Decimal
from typing import Any

# Room for a cron line that lists every minute and hour, or for an id made of a URL.
MAX_VALUE_BYTES = 1024
# Larger numbers are cut to this. It lies past any horizon, yet sums of a few still fit in 64 bits.
HUGE = 2**53

# Every step rounds up, so nothing is early; overflow gives infinity, which `whole` cuts to HUGE.
UPWARD = Context(prec=50, rounding=ROUND_CEILING, traps=[])
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_QUOTE = ord('"')
_QUOTED_CHARACTERS = 60
_HUGE = Decimal(HUGE)


def quote(text: str | bytes) -> str:
    """Text for a message: escaped, so that it cannot drive a terminal or forge a log line, and cut short."""
    return repr(text[:_QUOTED_CHARACTERS]).removeprefix("b") + ("..." if len(text) > _QUOTED_CHARACTERS else "")


def clean(text: str) -> str:
    """Without the space, or one pair of quotes, around it."""
    _check_length(text)
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        return text[1:-1].strip()
    return text


def unquoted(values: list[Any]) -> list[bytes | None]:
    """A column that reads the same, and faster if its values were in quotes, as Spring sends all but strings."""
    if not (values[0] or b"").startswith(b'"') or not all(values):
        return values
    inner = [value[1:-1] for value in values if value[0] == value[-1] == _QUOTE and 2 < len(value) <= MAX_VALUE_BYTES]
    joined = b"".join(inner)
    return inner if len(inner) == len(values) and b'"' not in joined and b"'" not in joined else values


def decode(value: bytes | None) -> str:
    """The cleaned text of a header value, which must have some."""
    if value is None:
        raise ValueError("the value is null; give it one, as text, or leave the header out")
    _check_length(value)
    try:
        text = clean(value.decode())
    except UnicodeDecodeError:
        raise ValueError(f"{quote(value)} is not UTF-8; write header values as text, numbers too") from None
    if not text:
        raise ValueError("the value is empty; give it one or leave the header out")
    return text


def number(text: str) -> Decimal | None:
    """The decimal number that the text is, if it is one. Java and JavaScript print large ones with an exponent."""
    return UPWARD.create_decimal(text) if _NUMBER.fullmatch(text) else None


def whole(amount: Decimal) -> int:
    """Rounded up, and no further from zero than HUGE."""
    return int(UPWARD.to_integral_value(max(min(amount, _HUGE), _HUGE.copy_negate())))


def integer(text: str, lowest: int, highest: int = HUGE) -> int:
    amount = number(text)
    if amount is None or amount != UPWARD.to_integral_value(amount) or not lowest <= whole(amount) <= highest:
        span = f"of {lowest} or more" if highest == HUGE else f"from {lowest} to {highest}"
        raise ValueError(f"{quote(text)} is not a whole number {span}")
    return whole(amount)


def _check_length(text: str | bytes) -> None:
    if len(text) > MAX_VALUE_BYTES:
        raise ValueError(f"{quote(text)} is {len(text)} long; the limit is {MAX_VALUE_BYTES} bytes")
