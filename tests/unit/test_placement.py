"""Partitions spare each other's cancels and replaces a look-up only when that could find nothing."""

from dataclasses import replace
from random import Random
from zlib import crc32

import pytest
from aiokafka.partitioner import murmur2
from core_rig import DAY, HOUR, SECOND, Rig

from delay_plugin.columns import pickers
from delay_plugin.core import placement, survey
from delay_plugin.core.admission import Admission
from delay_plugin.core.placement import LONGEST_HASHED, Placement, murmur2_places

PARTITIONERS = {"murmur2": lambda key: murmur2(key) & 0x7FFFFFFF, "crc32": crc32}
KEYS = [b"order-%d" % 7**n for n in range(30)]


@pytest.fixture
def searches(monkeypatch):
    """The forwards for which a partition searched its index. A few are enough to start a survey."""
    monkeypatch.setattr(survey, "SMALLEST_STEP", 1)
    monkeypatch.setattr(survey, "RETRY_AFTER", 100)
    seen, apply = [], Admission.apply_forward
    monkeypatch.setattr(Admission, "apply_forward", lambda self, forward: (seen.append(forward), apply(self, forward)))
    return seen


def send_all(rig, value, partitioner, keys=KEYS, **delay):
    rig.now_ms += 1
    for key in keys:
        rig.send(value, on=PARTITIONERS[partitioner](key) % rig.layout.partitions, key=key, **delay)
    rig.settle()
    rig.run(SECOND)


def is_spared(rig, partitioner, searches):
    """Whether cancels that find nothing cost no search, once they have gone on for a while."""
    for _ in range(12):
        searches.clear()
        send_all(rig, "", partitioner, id="unknown", action="cancel")
    return not searches


@pytest.mark.parametrize("length", [*range(18), 36, LONGEST_HASHED])
def test_keys_are_placed_together_as_each_is_alone(length):
    rng = Random(length)
    keys = [b"\xff" * length, bytes(length), *(rng.randbytes(length) for _ in range(100))]
    hashes = list(map(PARTITIONERS["murmur2"], keys))
    for count in (1, 2, 3, 7, 12, 48, 64, 65, 1000, 2**31 - 1):
        for partition, pick in pickers([each % count for each in hashes]).items():
            at_home = list(pick(keys))
            assert murmur2_places(at_home, partition, count)
            other = rng.choice(keys)
            is_at_home = other in at_home
            at_home.insert(rng.randint(0, len(at_home)), other)
            assert murmur2_places(at_home, partition, count) == is_at_home


@pytest.mark.parametrize("partitioner", PARTITIONERS)
def test_one_partitioner_needs_no_search_even_after_a_restore(partitioner, searches):
    rig = Rig(partitions=3)
    send_all(rig, "first", partitioner, id="a", ms=HOUR)
    assert is_spared(rig, partitioner, searches)
    rig.restart()
    send_all(rig, "second", partitioner, id="b", action="replace", ms=HOUR)
    assert not searches
    assert sorted(rig.run(DAY)) == ["first"] * len(KEYS) + ["second"] * len(KEYS)


def test_no_key_is_hashed_while_nothing_is_forwarded(monkeypatch, searches):
    monkeypatch.setattr(placement, "murmur2_places", None)
    rig = Rig(partitions=3)
    send_all(rig, "", "murmur2", id="x", ms=HOUR)
    send_all(rig, "", "murmur2", id="x", action="cancel")
    assert rig.run(DAY) == searches == []


@pytest.mark.parametrize("timer_id", ["x", "hashed" * 30])
@pytest.mark.parametrize("when", ["before the survey", "as it begins", "after it"])
@pytest.mark.parametrize(("usual", "odd"), [("murmur2", "crc32"), ("crc32", "murmur2")])
@pytest.mark.parametrize("stray", ["timer", "cancel"])
def test_a_cancel_by_another_partitioner_finds_its_timer(stray, usual, odd, when, timer_id, searches):
    key = next(key for key in reversed(KEYS) if PARTITIONERS[usual](key) % 3 != PARTITIONERS[odd](key) % 3)
    first, second = (odd, usual) if stray == "timer" else (usual, odd)
    rig = Rig(partitions=3)
    if when == "after it":
        assert is_spared(rig, usual, searches)
    rig.send("old", on=PARTITIONERS[first](key) % 3, key=key, id=timer_id, ms=HOUR)
    if when != "as it begins":
        rig.settle()
    is_spared(rig, usual, searches)
    rig.restart()
    send_all(rig, "", second, [key], id=timer_id, action="cancel")
    assert rig.run(DAY) == []


def test_a_survey_that_is_under_way_claims_nothing(searches):
    rig = Rig(partitions=3)
    key = next(key for key in KEYS if PARTITIONERS["murmur2"](key) % 3)
    send_all(rig, "", "murmur2", id="x", ms=2 * DAY)
    # Its row is the last in the index.
    rig.send("old", on=0, key=key, id="x", target="zzz", ms=HOUR)
    send_all(rig, "", "murmur2", KEYS[:1], id="y", action="cancel")
    assert not rig.scheduler.partitions[0].inbox.survey.placement.says_something(3)
    send_all(rig, "", "murmur2", [key], id="x", target="zzz", action="cancel")
    assert rig.run(DAY) == []


def test_a_cancel_finds_a_timer_from_before_partitions_were_added(searches):
    for key in KEYS[:10]:
        rig = Rig(partitions=3)
        rig.layout = replace(rig.layout, partitions=2)
        rig.restart()
        send_all(rig, "old", "murmur2", [key], id="x", ms=HOUR)
        assert is_spared(rig, "murmur2", searches)
        rig.layout = replace(rig.layout, partitions=3)
        rig.restart()
        send_all(rig, "", "murmur2", [key], id="x", action="cancel")
        assert rig.run(DAY) == []


def test_placements_for_different_partition_counts_exclude_nothing():
    assert Placement(3, by_murmur2=True).excludes(Placement(3, by_murmur2=True))
    assert not Placement(2, by_murmur2=True).excludes(Placement(3, by_murmur2=True))


def test_a_key_too_long_to_hash_counts_as_misplaced():
    key = bytes(LONGEST_HASHED + 1)
    assert not Placement(1, by_murmur2=True).with_keys([key], [crc32(key)], 0).says_something(1)
    assert Placement(1, by_murmur2=True).with_keys([key[1:]], [crc32(key[1:])], 0).says_something(1)


def test_searches_end_once_the_misplaced_keys_are_forgotten(searches):
    rig = Rig(partitions=3)
    send_all(rig, "stray", "crc32", id="x", ms=HOUR)
    assert not is_spared(rig, "murmur2", searches)
    rig.run(DAY)
    rig.run(2 * DAY)
    assert is_spared(rig, "murmur2", searches)
