"""Carries readings from the workers' processes to their parent, which serves them all at one address."""

import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Final

from delay_plugin.watch.reading import Reading

if TYPE_CHECKING:
    from delay_plugin.watch.meter import Meter

SEND_EVERY_S: Final = 0.5


def send_readings(meter: Meter, pipe: Connection) -> None:
    def send() -> None:
        with suppress(BrokenPipeError):
            while True:
                pipe.send(meter.read())
                time.sleep(SEND_EVERY_S)

    threading.Thread(target=send, name="readings", daemon=True).start()


class Receiver(threading.Thread):
    """Holds one process's latest reading. If the process falls silent, that reading grows old and counts as stuck."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__(name="readings", daemon=True)
        self._pipe = pipe
        self.latest = Reading()
        self.start()

    def run(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self.latest = self._pipe.recv()
