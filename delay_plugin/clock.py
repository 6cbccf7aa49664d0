"""The wall clock, which due times are measured by."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000
