"""Keeps what viewers cost the workers the same, however many viewers there are."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final

from delay_plugin.errors import SetupError

# A slow answer means busy workers, so the rest after it is longer.
REST_FACTOR: Final = 5
LONGEST_REST_S: Final = 15.0


class Pace:
    """Gives one caller a turn at a time, with a rest after each. The others never wait, so they cannot pile up."""

    def __init__(self, rest_s: float) -> None:
        self._rest_s, self._free_at = rest_s, 0.0
        self._lock = threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[bool]:
        began_at = time.monotonic()
        with self._lock:
            if is_free := began_at >= self._free_at:
                self._free_at = float("inf")
        try:
            yield is_free
        finally:
            if is_free:
                now = time.monotonic()
                self._free_at = now + max(self._rest_s, min(LONGEST_REST_S, (now - began_at) * REST_FACTOR))


class Cached:
    """One part of the page. It is fetched only while someone looks, and is empty until the first answer."""

    def __init__(self, ask: Callable[[], dict[str, object]], rest_s: float) -> None:
        self._ask, self._pace = ask, Pace(rest_s)
        self._latest: dict[str, object] = {}

    def get(self) -> dict[str, object]:
        with self._pace.turn() as is_mine:
            if is_mine:
                self._latest = or_error(self._ask)
        return self._latest


def or_error(ask: Callable[[], dict[str, object]]) -> dict[str, object]:
    try:
        return ask()
    except SetupError as error:
        return {"error": str(error)}
