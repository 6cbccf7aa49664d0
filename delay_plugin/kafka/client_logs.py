"""librdkafka's log. In an outage every client reports every failed connection, so repeats are thinned out."""

import logging
import time
from collections import Counter

QUIET_S = 30.0

_log = logging.getLogger("librdkafka")
# Silent until the program sets up logging: a short command explains a failure in its own words.
_log.addHandler(logging.NullHandler())


class ClientLog:
    """Stands in for a Logger. Passes on one line of each facility and level in `QUIET_S`, and counts the rest."""

    def __init__(self) -> None:
        self._quiet_until: dict[tuple[int, str], float] = {}
        self._skipped: Counter[tuple[int, str]] = Counter()

    def log(self, level: int, _format: str, facility: str, client: str, message: str) -> None:
        sort, now = (level, facility), time.monotonic()
        if level > logging.DEBUG and now < self._quiet_until.get(sort, 0):
            self._skipped[sort] += 1
            return
        self._quiet_until[sort] = now + QUIET_S
        details: dict[str, object] = {"facility": facility, "client": client}
        if skipped := self._skipped.pop(sort, 0):
            details["similar_skipped"] = skipped
        _log.log(level, "%s", message, extra=details)


# Shared, so that ten clients do not say the same thing ten times.
CLIENT_LOG = ClientLog()
