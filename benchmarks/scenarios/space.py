"""Whether the state folder and the changelog shrink when timers are cancelled."""

import random
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Final

from benchmarks.harness.disk import folder_bytes
from benchmarks.harness.lab import Lab, require
from benchmarks.harness.rig import Rig
from benchmarks.harness.table import Row
from benchmarks.harness.timers import KEY, NAMED, Input
from delay_plugin.protocol import names
from delay_plugin.protocol.names import Header
from delay_plugin.testing.broker import Reader

_DEDUP_WINDOW: Final = "30s"
_KEPT_SHARE: Final = 0.05
_VALUE_BYTES: Final = 200
_EVERY_S: Final = 30
_CHECKED: Final = 20


def run(lab: Lab) -> Iterator[Row]:
    generator = random.Random(0)
    numbers = list(range(lab.count))
    kept = set(generator.sample(numbers, int(lab.count * _KEPT_SHARE)))
    with Rig(lab, "--dedup-window", _DEDUP_WINDOW) as rig:
        named = [(names.TARGET, rig.targets[0].encode()), *NAMED]
        schedule: list[Header] = [*named, (names.FOR, b"30d")]
        timer_bytes = KEY.size + _VALUE_BYTES + sum(len(name) + len(value or b"") for name, value in schedule)

        def timers(chosen: Iterable[int]) -> Iterator[Input]:
            # Random values, so that compression cannot hide what is left over.
            return ((KEY.pack(number, 0), generator.randbytes(_VALUE_BYTES), schedule) for number in chosen)

        def cancels(chosen: Iterable[int]) -> Iterator[Input]:
            cancel = [*named, (names.ACTION, b"cancel")]
            return ((KEY.pack(number, 0), None, cancel) for number in chosen)

        rig.send(timers(numbers))
        yield _row(lab, rig, "all waiting", 0, lab.count * timer_bytes)
        rig.send(cancels(number for number in numbers if number not in kept))
        yield from _watch(lab, rig, f"{1 - _KEPT_SHARE:.0%} cancelled", len(kept) * timer_bytes)

        # None falls due in a run, but a timer that still waits makes a second one with its id a duplicate.
        rig.expects_dead_letters = True
        rig.send(timers(generator.sample(sorted(kept), _CHECKED)))
        rig.send(cancels(kept))
        with closing(Reader(rig.broker, rig.cluster.dlq_topic)) as letters:
            codes = [letter.header(names.DELAYED_ERROR) for letter in letters.take(_CHECKED, then_s=0.2)]
        require(codes == ["duplicate"] * _CHECKED, f"unexpected dead letters: {sorted(set(map(str, codes)))}")
        yield from _watch(lab, rig, "all cancelled", 0)
        require(not any(end.offset for end in rig.ends(rig.targets)), "a timer arrived early")


def _watch(lab: Lab, rig: Rig, label: str, live_bytes: int) -> Iterator[Row]:
    for after_s in range(0, int(lab.seconds) + 1, _EVERY_S):
        time.sleep(min(after_s, _EVERY_S))
        yield _row(lab, rig, label, after_s, live_bytes)


def _row(lab: Lab, rig: Rig, label: str, after_s: int, live_bytes: int) -> Row:
    state_bytes = folder_bytes(rig.folder / "a")
    changelog_bytes = folder_bytes(lab.kafka.brokers[0].folder, f"data/{rig.cluster.changelog_topic}-*/*.log")
    return {
        "State": label,
        "After, s": after_s,
        "Live, MB": live_bytes / 1e6,
        "State folder, MB": state_bytes / 1e6,
        "Changelog, MB": changelog_bytes / 1e6,
        "Folder / live": state_bytes / live_bytes if live_bytes else None,
        "Changelog / live": changelog_bytes / live_bytes if live_bytes else None,
    }
