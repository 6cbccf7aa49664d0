"""Puts a second core, or a wait for the broker, to use. Each job here must be one call that needs no interpreter.

A thread that wants the interpreter back waits a millisecond for it, so a job of many short calls would only be slower.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Final

_helpers: Final = ThreadPoolExecutor(thread_name_prefix="overlap")


def nothing() -> bool:
    """A `meanwhile` that has no work."""
    return False


def overlapped[A](job: Callable[[], A], meanwhile: Callable[[], bool]) -> A:
    """Calls `meanwhile` until the job is done, or until it returns False for having found nothing to do."""
    if not meanwhile():
        return job()
    result = _helpers.submit(job)
    try:
        while not result.done() and meanwhile():
            pass
    finally:
        wait([result])
    return result.result()


def in_halves[A, B](job: Callable[[list[A]], list[B]], items: list[A]) -> list[B]:
    half = len(items) // 2
    rest = _helpers.submit(job, items[half:])
    return job(items[:half]) + rest.result()
