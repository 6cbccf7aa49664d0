"""Timers that wait until a test puts the clock forward, so that no test races a due time."""

from random import Random

from helpers import values
from patched_worker import HOUR_MS

LATER_MS = 2 * HOUR_MS


def send_for_later(deployment, count=20, settle=True):
    """Returns the values, in the order in which they must arrive."""
    random = Random(count)
    sent = [b"%d " % number + random.randbytes(100) for number in range(count)]
    for value in sent:
        deployment.send(value, b"k", ms=HOUR_MS)
    deployment.flush()
    if settle:
        deployment.settle()
    return sent


def all_delivered(deployment):
    """The target's values, up to a timer sent now that is due after those of `send_for_later`."""
    reader = deployment.read()
    deployment.send(b"last", b"k", ms=HOUR_MS)
    deployment.flush()
    *found, last = values(reader.until(lambda: b"last" in values(reader.records), 90)) or [None]
    assert last == b"last"
    return found
