"""What a timer is turned into for `redrive` and `import`, and how a redrive's progress is kept."""

import random

import msgspec
import pytest

from delay_plugin.ops.ledger import KEPT_MS, Ledger, Run
from delay_plugin.ops.letters import LetterFilter
from delay_plugin.ops.outbox import NOTE_BYTES
from delay_plugin.ops.resend import as_it_stands, due_again
from delay_plugin.ops.selection import Selection
from delay_plugin.protocol.instants import parse_instant
from delay_plugin.protocol.repeats import Repeat
from delay_plugin.protocol.request import Action, parse
from delay_plugin.wheel.timer import Extra, sent_headers

NOON_MS = parse_instant("2030-01-01T12:00:00Z")
HOUR_MS = 3_600_000


def headers(**delay):
    return [("Delay-" + name.rstrip("_"), str(value).encode()) for name, value in {"target": "t", **delay}.items()]


def scheduled(sent, due_ms, now_ms):
    return [parse(again, b"key", now_ms) for again in due_again(sent, due_ms, now_ms)]


@pytest.mark.parametrize("now_ms", [NOON_MS - HOUR_MS, NOON_MS + HOUR_MS])
def test_the_due_time_is_kept_with_no_second_jitter_and_a_replace_overwrites_nothing(now_ms):
    sent = [*headers(for_="1h", jitter="10m", id="x", action="replace", partition=3), ("mine", None)]
    [(plan, due_ms, timer_id, _, own)] = scheduled(sent, NOON_MS + 123, now_ms)
    assert (due_ms, timer_id, own) == (NOON_MS + 123, b"x", [("mine", None)])
    assert (plan.jitter_ms, plan.action, plan.partition) == (0, Action.SCHEDULE, 3)


def test_a_series_goes_on_with_the_count_and_the_occurrences_that_it_had_left():
    end_ms = NOON_MS + 2 * HOUR_MS
    sent = headers(every="1h", count=5, end=end_ms, jitter="1m", id="x")
    extra = Extra(b"x", repeat=Repeat(HOUR_MS, count=5, end_ms=end_ms), shift_ms=700, delivered=2)
    timer = as_it_stands((NOON_MS + 700, 0, 0, b"key", None, None, extra, msgspec.Raw(msgspec.msgpack.encode(sent))))
    [(plan, due_ms, *_)] = scheduled(sent_headers(timer), NOON_MS + 700, NOON_MS)
    assert (due_ms, plan.repeat.count) == (NOON_MS + 700, 3)
    assert plan.repeat.after(due_ms + HOUR_MS) == end_ms + 700


def test_a_jittered_cron_timer_keeps_its_next_occurrence():
    [(plan, due_ms, *_)] = scheduled(headers(cron="@hourly", jitter="5m", id="x"), NOON_MS + 9000, NOON_MS - 60_000)
    assert (due_ms, plan.jitter_ms) == (NOON_MS, 300_000)


def test_an_overdue_cron_timer_fires_once_for_what_it_missed():
    single, series = scheduled(headers(cron="@hourly", count=3, id="x"), NOON_MS, NOON_MS + 2 * HOUR_MS + 1000)
    assert (single[1], single[0].repeat) == (NOON_MS + 2 * HOUR_MS, None)
    assert (series[1], series[2], series[0].repeat.count) == (NOON_MS + 3 * HOUR_MS, b"x", 2)


def test_a_full_ledger_forgets_old_runs_and_is_then_unsure_of_their_letters():
    rng, note = random.Random(0), ""
    assert Ledger.from_note(note, NOON_MS).unsure_ms == NOON_MS - KEPT_MS
    for number in range(200):
        run = Run(LetterFilter(Selection(key=rng.randbytes(40))), 0, NOON_MS + number, number, (1, 2, 3, 4), 1000)
        note = Ledger.from_note(note, NOON_MS).note_with(run)
        assert len(note) <= NOTE_BYTES
    ledger = Ledger.from_note(note, NOON_MS)
    assert ledger.runs[-1] == run
    assert ledger.unsure_ms == ledger.runs[0].newest_ms - 1
