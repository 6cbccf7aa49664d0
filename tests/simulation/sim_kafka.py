"""As much of Kafka, and of a disk, as the core can tell from the real thing."""

from dataclasses import dataclass

from delay_plugin.core.target import Health, Target
from delay_plugin.store.memory import MemoryRows

TARGET_MAX_BYTES = 3000


@dataclass
class Clock:
    """The brokers' time only advances. The workers' is off by `skew_ms`, which may change either way."""

    broker_ms: int
    skew_ms: int = 0
    highest_ms: int = 0

    @property
    def now_ms(self):
        self.highest_ms = max(self.highest_ms, self.broker_ms + self.skew_ms)
        return self.broker_ms + self.skew_ms


class InputLog:
    """One partition. None stands for an offset that no reader is handed: a marker or an aborted record."""

    def __init__(self):
        self.entries = []
        self.open_from = None

    @property
    def stable_end(self):
        return len(self.entries) if self.open_from is None else self.open_from

    def begin(self):
        if self.open_from is None:
            self.open_from = len(self.entries)
            self.entries.append(None)

    def end(self):
        if self.open_from is not None:
            self.open_from = None
            self.entries.append(None)


class Changelog:
    """One partition, as a reader of committed records sees it."""

    def __init__(self):
        self.records = []
        self.end = 0

    def commit(self, changes):
        self.records += [(self.end + n, key, value) for n, (key, value) in enumerate(changes.items())]
        self.end += len(changes) + 1

    def abort(self, written):
        self.end += written + bool(written)

    def read(self, start, stop):
        return [(key, value) for offset, key, value in self.records if start <= offset < stop]

    def compact(self, before, *, drop_tombstones):
        latest = {key: offset for offset, key, _ in self.records if offset < before}
        self.records = [
            (offset, key, value)
            for offset, key, value in self.records
            if offset >= before or (latest[key] == offset and not (drop_tombstones and value is None))
        ]


class Targets:
    def __init__(self, clock):
        self._clock = clock
        # By topic: its health and since when, unless it is ready.
        self.ailing = {}
        self.unseen = set()

    def health(self, topic):
        return self.ailing.get(topic, (Health.READY, 0))[0]

    def get(self, topic):
        if topic in self.unseen:
            return None
        health, since_ms = self.ailing.get(topic, (Health.READY, 0))
        checked_ms = max(self._clock.now_ms, self._clock.highest_ms)
        return Target(health, "It is not there.", checked_ms, since_ms, 4, TARGET_MAX_BYTES)

    def refresh(self, topics):
        """`get` is always fresh."""


class LossyRows(MemoryRows):
    """Rows whose latest writes a crash may lose."""

    def __init__(self):
        super().__init__()
        self._journal = []

    def write(self, changes):
        self._journal.append(dict(changes))
        super().write(changes)

    def clear(self):
        self._journal.append(None)
        super().clear()

    def lose(self, writes):
        del self._journal[max(0, len(self._journal) - writes) :]
        super().clear()
        for changes in self._journal:
            if changes is None:
                super().clear()
            else:
                super().write(changes)
