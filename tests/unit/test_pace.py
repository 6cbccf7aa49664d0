"""When a transaction sends, given when its first timer is due."""

from delay_plugin.worker.pace import LEAD_MS, MOST_HURRIED, SPACED_MS, Pace


def test_a_transaction_that_begins_in_time_sends_at_the_due_time():
    assert Pace().send_ms(1000, 1000 - LEAD_MS) == 1000


def test_a_few_transactions_in_a_row_hurry_and_a_steady_flow_is_spaced_out():
    pace = Pace()
    for _ in range(2):
        leads_ms = [pace.send_ms(998, 1000) - 1000 for _ in range(MOST_HURRIED + 3)]
        assert leads_ms == [1] * MOST_HURRIED + [SPACED_MS] * 3
        pace.send_ms(1000 + LEAD_MS, 1000)


def test_a_steady_flow_hurries_after_a_slow_transaction():
    pace = Pace()
    for _ in range(MOST_HURRIED + 1):
        pace.send_ms(998, 1000)
    pace.note(took_s=0.15, cpu_s=0.1)
    assert pace.send_ms(998, 1000) == 1001
