"""A steady, seeded flow of every kind of input record."""

import heapq
import time
from itertools import count
from random import Random

from helpers import now_ms

KEYS = 20_000
# Once the last first delivery is out, every series ends within this time.
LONGEST_SERIES_MS = 6000


class Load:
    """Sends `timers` new timers in `seconds`, and on top of them cancels, replaces, resends and bad records."""

    def __init__(self, deployment, targets, seed, timers, seconds):
        self._deployment, self._targets, self._timers, self._seconds = deployment, targets, timers, seconds
        self._random, self._serials = Random(seed), count()
        # Records to send later: (when, tie-break, key, headers).
        self._later = []
        self.acked_ms, self.errors = {}, []
        # Nothing is first due after this.
        self.last_due_ms = now_ms() + seconds * 1000 + 5000

    def run(self):
        began_at, sent = time.monotonic(), 0
        while sent < self._timers or self._later:
            goal = min(self._timers, int((time.monotonic() - began_at) / self._seconds * self._timers))
            for number in range(sent, goal):
                self._new_timer(number)
            sent = goal
            while self._later and self._later[0][0] <= now_ms():
                self.send(*heapq.heappop(self._later)[2:])
            self._deployment.producer.poll(0)
            time.sleep(0.03)
        self._deployment.flush()

    def send(self, key, headers, partition=-1):
        """Returns the record's value, which no other has."""
        random, serial = self._random, next(self._serials)
        value = b"%d " % serial + random.randbytes(20_000 if random.random() < 0.001 else random.randrange(40))
        is_withdrawal = "action" in headers

        def note(error, _):
            if error:
                self.errors.append(error)
            elif is_withdrawal:
                self.acked_ms[value] = now_ms()

        named = [(f"delay-{name}", str(text)) for name, text in headers.items()]
        own = [("trace", str(serial))] * (serial % 2)
        self._deployment.producer.produce(self._deployment.input, value, key, partition, note, headers=named + own)
        return value

    def _delay_ms(self):
        """Mostly seconds. Some are minutes, and so pass through the wheel's upper levels and many faults."""
        most_ms = self._random.choice((300, 3000, 10_000, 30_000, 90_000, 900_000))
        return self._random.randrange(max(1, min(most_ms, self.last_due_ms - now_ms() - 2000)))

    def _new_timer(self, number):
        random, delay_ms = self._random, self._delay_ms()
        key, target = b"k%d" % random.randrange(KEYS), {"target": random.choice(self._targets)}
        named, roll = target | {"id": number}, random.random() * 100

        def later(headers, within_ms=delay_ms + 1500):
            heapq.heappush(self._later, (now_ms() + random.randrange(within_ms), random.random(), key, named | headers))

        if roll < 35:
            self.send(key if roll < 30 else None, target | {"ms": delay_ms})
        elif roll < 45:
            # Few keys and whole seconds, some of them past, so that many tie.
            self.send(b"hot%d" % random.randrange(200), target | {"until": (now_ms() + delay_ms) // 1000 * 1000})
        elif roll < 52:
            self.send(key, target | {"for": f"{delay_ms}ms", "jitter": "2000ms"})
        elif roll < 55:
            self.send(key, target | {"level": random.choice((1, 2))})
        elif roll < 60:
            self.send(key, target | {"ms": delay_ms, "expire-after": "3000ms"})
        elif roll < 97:
            self.send(key, named | {"ms": delay_ms})
            if roll < 75:
                later({"action": "cancel"})
            elif roll < 84:
                later({"action": "replace", "ms": random.randrange(2000)})
            if random.random() < 0.15:
                later({"ms": 0})
        elif roll < 98:
            self.send(key, named | {"every": f"{LONGEST_SERIES_MS // 3}ms", "count": 3})
        elif roll < 99 or now_ms() > self.last_due_ms - 65_000:
            self.send(key, named | {"every": "1000ms"})
            later({"action": "cancel"}, 5000)
        else:
            self.send(key, named | {"cron": "* * * * *", "count": 1})
        if random.random() < 0.005:
            self.send(key, random.choice((target | {"for": "soon"}, {"target": "forbidden", "ms": 1})))
