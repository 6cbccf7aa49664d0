"""The CPU time and resident memory of a worker, with its child processes."""

import threading
import time
from contextlib import suppress
from typing import Final

import psutil

from delay_plugin import clock
from delay_plugin.wheel.timer import NEVER

_EVERY_S: Final = 0.05


class Meter:
    def __init__(self, pid: int) -> None:
        root = psutil.Process(pid)
        self._processes = [root, *root.children(recursive=True)]
        self._samples: list[tuple[int, float]] = []
        self._stopping = threading.Event()
        threading.Thread(target=self._sample, daemon=True).start()

    def cpu_s(self) -> float:
        return sum(times.user + times.system for times in map(psutil.Process.cpu_times, self._processes))

    def cpu_percent(self, seconds: float) -> float:
        """Of one core, over the next `seconds`."""
        before_s = self.cpu_s()
        time.sleep(seconds)
        return (self.cpu_s() - before_s) / seconds * 100

    def peak_mb(self, from_ms: int = 0, to_ms: int = NEVER) -> float | None:
        return max((mb for at_ms, mb in self._samples if from_ms <= at_ms <= to_ms), default=None)

    def stop(self) -> None:
        self._stopping.set()

    def _sample(self) -> None:
        with suppress(psutil.NoSuchProcess):
            while not self._stopping.wait(_EVERY_S):
                self._samples.append((clock.now_ms(), sum(p.memory_info().rss for p in self._processes) / 1e6))
