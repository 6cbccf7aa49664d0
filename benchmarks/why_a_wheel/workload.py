"""The timers that every part of the comparison uses: delays of 1 to 3,600 s, at random."""

import random
from typing import Final

from delay_plugin.protocol.instants import parse_instant

# Halfway through a 70-minute slot of the wheel, so that many timers pay for two cascades.
START_MS: Final = parse_instant("2030-01-01T00:28:00Z")
SAMPLE: Final = 10_000


def due_times_ms(generator: random.Random, count: int) -> list[int]:
    return [START_MS + 1000 + int(generator.random() * 3_599_000) for _ in range(count)]
