"""When a transaction sends, given when its timers are due."""

import pytest
from core_rig import HOUR, SECOND, START_MS, Rig

from delay_plugin.core.scheduler import LINGER_MS, LONGEST_LINGER_MS
from delay_plugin.worker.pace import GATHER_MS, LEAD_MS, MOST_HURRIED, SPACED_MS, Pace


def alone(at_ms, within_ms):
    return at_ms


def next_transaction(rig):
    """When it sends, counted from the start, and what."""
    wake_ms = rig.scheduler.wake_ms(rig.now_ms)
    rig.now_ms = Pace().send_ms(wake_ms, wake_ms - LEAD_MS, rig.scheduler.gather_ms)
    return rig.now_ms - START_MS, sorted(rig.run())


def test_a_transaction_that_begins_in_time_sends_at_the_due_time():
    assert Pace().send_ms(1000, 1000 - LEAD_MS, alone) == 1000


def test_a_few_transactions_in_a_row_hurry_and_a_steady_flow_is_spaced_out():
    pace = Pace()
    for _ in range(2):
        leads_ms = [pace.send_ms(998, 1000, alone) - 1000 for _ in range(MOST_HURRIED + 3)]
        assert leads_ms == [1] * MOST_HURRIED + [SPACED_MS] * 3
        pace.send_ms(1000 + LEAD_MS, 1000, alone)


def test_a_steady_flow_hurries_after_a_slow_transaction():
    pace = Pace()
    for _ in range(MOST_HURRIED + 1):
        pace.send_ms(998, 1000, alone)
    pace.note(took_s=0.15, cpu_s=0.1)
    assert pace.send_ms(998, 1000, alone) == 1001


@pytest.mark.parametrize("where", [{}, {"on": 1}, {"target": "other"}])
def test_a_transaction_waits_for_the_timers_just_behind_its_first_and_no_longer(where):
    rig = Rig(partitions=2)
    rig.send("first", until=START_MS + SECOND)
    rig.settle()
    for name, behind_ms in (("close", 2), ("far", GATHER_MS + 1)):
        rig.send(name, until=START_MS + SECOND + behind_ms, **where)
        rig.settle()
    assert next_transaction(rig) == (SECOND + 2, ["close", "first"])
    assert next_transaction(rig) == (SECOND + GATHER_MS + 1, ["far"])


def test_it_sees_those_in_a_page_that_is_partly_delivered():
    rig = Rig()
    for due_ms in (1000, 2000, 2003, 2100):
        rig.send(str(due_ms), ms=due_ms)
    rig.settle()
    assert [next_transaction(rig) for _ in range(3)] == [(1000, ["1000"]), (2003, ["2000", "2003"]), (2100, ["2100"])]


@pytest.mark.parametrize(("tick_ms", "expected"), [(4, (1004, ["first", "second"])), (10, (1000, ["first"]))])
def test_it_keeps_to_the_tick(tick_ms, expected):
    rig = Rig(partitions=2, tick_ms=tick_ms)
    rig.send("first", ms=999)
    rig.send("second", on=1, ms=1001)
    rig.settle()
    assert next_transaction(rig) == expected


def test_input_joins_a_delivery_rather_than_take_a_transaction_just_before_it():
    rig = Rig(partitions=2)
    rig.send("due", ms=2 * LINGER_MS + 3)
    rig.settle()
    rig.send("later", on=1, ms=HOUR)
    rig.run()
    assert next_transaction(rig) == (2 * LINGER_MS + 3, ["due"])
    assert rig.scheduler.partitions[1].book.checkpoint.next_offset == 1


def test_input_takes_its_own_transaction_when_none_comes():
    rig = Rig()
    rig.run()
    rig.send("later", ms=HOUR)
    rig.run()
    assert next_transaction(rig) == (LONGEST_LINGER_MS, [])
    assert rig.scheduler.partitions[0].book.checkpoint.next_offset == 1
