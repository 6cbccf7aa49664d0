"""Pages that would slow a spike down are rewritten ahead of it, and no others."""

import random

import pytest
from core_rig import SECOND, START_MS, Rig

from delay_plugin.core import book, untangling
from delay_plugin.core.untangling import Untangling
from delay_plugin.wheel import tangles
from delay_plugin.wheel.page import Spot
from delay_plugin.wheel.rows import PAGE
from delay_plugin.wheel.shelf import Shelf

# The start of a slot of level 0, and half a minute after the last batch of any load.
DUE_MS = (START_MS + 150 * SECOND) >> 12 << 12


def loaded(batches, length, due_ms, **delay):
    """Returns the rig, and the values in the order in which they must arrive."""
    rig, plan = Rig(), []
    for _ in range(batches):
        for _ in range(length):
            plan.append((due_ms(len(plan)), len(plan)))
            rig.send(str(plan[-1][1]), until=plan[-1][0], **{name: f"{v}{len(plan)}" for name, v in delay.items()})
        rig.settle()
    rig.now_ms = DUE_MS - 30 * SECOND
    return rig, [str(number) for _, number in sorted(plan)]


def trickle(**delay):
    return loaded(400, 1, lambda _: DUE_MS, **delay)


def shuffled(spread_ms):
    rng = random.Random(1)
    return loaded(20, 300, lambda _: DUE_MS + rng.randrange(spread_ms))


def untangle(rig, untangler=None):
    """One pass. Returns how many timers it wrote."""
    untangler, start = untangler or Untangling(rig.scheduler), len(rig.changelog[0])
    rig.run()
    while untangler.step(rig.now_ms) == rig.now_ms:
        rig.run()
    return sum(Spot.from_bytes(key, 1).length for key, value in rig.changelog[0][start:] if value and key[:1] == PAGE)


def pages(rig):
    held = rig.scheduler.partitions[0].book
    return list(held.shelf.level_from(held.by_target["out"].number, 0))


def test_timers_that_trickled_in_for_one_moment_come_to_share_a_page():
    rig, expected = trickle()
    assert len(pages(rig)) == 400

    assert untangle(rig) == 400

    assert len(pages(rig)) == 1
    rig.restart()
    assert rig.run(30 * SECOND - 1) == [] and rig.run(1) == expected


def test_a_shuffled_crowd_is_sorted_once():
    rig, expected = shuffled(40)

    assert [untangle(rig), untangle(rig)] == [6000, 0]

    shelf = rig.scheduler.partitions[0].book.shelf
    assert [timer[4].decode() for spot in pages(rig) for timer in shelf.timers(spot)] == expected
    assert rig.run(31 * SECOND) == expected


def test_a_crowd_that_lies_deeper_than_a_step_reaches_is_sorted_in_two_passes():
    rng = random.Random(3)
    rig, expected = loaded(300, 300, lambda _: DUE_MS + rng.randrange(600))

    written = [untangle(rig) for _ in range(4)]

    assert written[0] > 60_000 and sum(written) <= 180_000 and written[-1] == 0
    assert rig.run(31 * SECOND) == expected


def test_a_pass_does_not_rewrite_what_it_wrote(monkeypatch):
    monkeypatch.setattr(book, "PAGE_BYTES", 8000)
    monkeypatch.setattr(tangles, "MOST_OPEN", 8)
    monkeypatch.setattr(tangles, "LEAST_WORK", 100)
    monkeypatch.setattr("delay_plugin.wheel.rows.SCANNED", 1)
    rng = random.Random(2)
    rig, expected = loaded(100, 300, lambda _: DUE_MS + rng.randrange(8))

    assert 15_000 < untangle(rig) <= 30_000
    assert rig.run(31 * SECOND) == expected


@pytest.mark.parametrize(
    "load",
    [
        lambda: shuffled(4000),
        lambda: loaded(20, 300, lambda _: DUE_MS),
        lambda: loaded(20, 300, lambda number: DUE_MS + number // 200),
        lambda: loaded(400, 1, lambda number: DUE_MS + number * 10),
        lambda: loaded(30, 1, lambda _: DUE_MS),
        lambda: loaded(400, 1, lambda _: DUE_MS + 160 * SECOND),
    ],
    ids=["slow enough", "a burst", "in order", "a slow trickle", "few", "far ahead"],
)
def test_what_would_gain_nothing_is_not_written_again(load):
    rig, _ = load()
    assert untangle(rig) == 0


def test_a_queue_with_nothing_due_soon_is_not_looked_at(monkeypatch):
    rig, _ = loaded(1, 3000, lambda _: DUE_MS + 160 * SECOND)
    monkeypatch.delattr(Shelf, "level_from")
    assert untangle(rig) == 0


def test_a_cancel_works_before_and_after():
    rig, expected = trickle(id="n")
    rig.send("", id="n1", action="cancel")
    rig.settle()
    assert untangle(rig) == 399
    rig.send("", id="n2", action="cancel")
    rig.settle()

    assert rig.run(30 * SECOND) == expected[2:] and not rig.letters


def test_a_backlog_comes_first(monkeypatch):
    monkeypatch.setattr(untangling, "BUSY_WEIGHT", 1000)
    rig, _ = trickle()
    untangler = Untangling(rig.scheduler)
    for _ in range(10):
        rig.send("now", ms=0)
    rig.commit(batches := rig.decide())
    untangler.committed(batches, rig.now_ms)

    assert untangle(rig, untangler) == 0
    rig.now_ms += untangling.AFTER_BUSY_MS
    assert untangle(rig, untangler) == 400


def test_other_timers_get_twice_the_time_that_a_step_took(monkeypatch):
    monkeypatch.setattr(tangles, "MOST_OPEN", 100)
    monkeypatch.setattr(tangles, "LEAST_WORK", 100)
    rig, _ = trickle()
    untangler = Untangling(rig.scheduler)
    untangler.step(rig.now_ms)
    rig.run(30)

    assert untangler.step(rig.now_ms) == rig.now_ms + 60 and untangle(rig, untangler) == 0
    rig.now_ms += 60
    assert untangle(rig, untangler) == 300


def test_after_a_slow_step_the_spike_is_left_as_it_is():
    rig, expected = trickle()
    untangler = Untangling(rig.scheduler)
    untangler.step(rig.now_ms)
    batches = rig.decide()
    rig.now_ms += 2 * SECOND
    rig.scheduler.aborted(batches, rig.now_ms)

    for _ in range(5):
        assert untangle(rig, untangler) == 0
        rig.now_ms += 5 * SECOND
    assert rig.run(3 * SECOND) == expected


def test_a_partition_that_was_given_up_is_left_alone(monkeypatch):
    monkeypatch.setattr(tangles, "MOST_OPEN", 100)
    monkeypatch.setattr(tangles, "LEAST_WORK", 100)
    rig, _ = trickle()
    untangler, partition = Untangling(rig.scheduler), rig.scheduler.partitions[0]
    untangler.step(rig.now_ms)
    assert partition.edits

    rig.scheduler.remove(0)

    untangler.step(rig.now_ms)
    assert not partition.edits
