"""When repeats fire, across clock changes and downtime."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import msgspec
import pytest
from cronsim import CronSim

from delay_plugin.protocol.cron import parse_cron
from delay_plugin.protocol.instants import LAST_MS, format_instant, parse_instant
from delay_plugin.protocol.repeats import Repeat

MINUTE = timedelta(minutes=1)
CHANGES = [
    ("Europe/Paris", "2030-03-31"),
    ("Europe/Paris", "2030-10-27"),
    ("Europe/Dublin", "2030-03-31"),
    ("Europe/Dublin", "2030-10-27"),
    ("America/New_York", "2030-03-10"),
    ("America/New_York", "2030-11-03"),
    ("America/Santiago", "2024-04-07"),  # At midnight.
    ("America/Santiago", "2024-09-08"),
    ("Australia/Lord_Howe", "2030-04-07"),  # By half an hour.
    ("Australia/Lord_Howe", "2030-10-06"),
    ("Pacific/Apia", "2011-12-30"),  # A whole day.
]
LINES = {
    "30 2 * * *": lambda local: (local.hour, local.minute) == (2, 30),
    "0 0 * * *": lambda local: (local.hour, local.minute) == (0, 0),
    "45 1,23 * * *": lambda local: local.hour in (1, 23) and local.minute == 45,
    "*/20 2 * * *": lambda local: local.hour == 2 and local.minute % 20 == 0,
    "15 * * * *": lambda local: local.minute == 15,
    "* * * * *": lambda local: True,
}


def watch_the_clock(matches, zone, start, minutes):
    """The reference: fire whenever the wall clock reaches or passes a matching time for the first time."""
    fired_ms = []
    highest = start.astimezone(zone).replace(tzinfo=None)
    for moment in (start + number * MINUTE for number in range(1, minutes)):
        local = moment.astimezone(zone).replace(tzinfo=None)
        if any(matches(highest + step * MINUTE) for step in range(1, (local - highest) // MINUTE + 1)):
            fired_ms.append(int(moment.timestamp()) * 1000)
        highest = max(highest, local)
    return fired_ms


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_a_skipped_or_doubled_local_time_fires_once(zone, day):
    start, clock = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(days=1), ZoneInfo(zone)
    assert start.astimezone(clock).utcoffset() != (start + timedelta(days=2)).astimezone(clock).utcoffset()
    for line, matches in LINES.items():
        expected_ms = watch_the_clock(matches, clock, start, 3 * 1440)
        repeat = Repeat(cron=line, zone=zone)
        for now_ms in range(expected_ms[0], expected_ms[-1], 7 * 60_000 + 1):
            assert repeat.after(now_ms) == next(ms for ms in expected_ms if ms > now_ms), line
            assert repeat.latest(expected_ms[0], now_ms) == max(ms for ms in expected_ms if ms <= now_ms), line
        assert [repeat.after(ms) for ms in expected_ms[:-1]] == expected_ms[1:], line


@pytest.mark.parametrize(
    ("repeat", "latest"),
    [
        (Repeat(every_ms=1000), "2090-06-15T12:34:56.000Z"),
        (Repeat(cron="* * * * *", zone="Europe/Paris"), "2090-06-15T12:34:00.000Z"),
        (Repeat(cron="0 0 29 2 *"), "2088-02-29T00:00:00.000Z"),
        (Repeat(cron="0 0 * * *", end_ms=parse_instant("2040-01-01T00:00Z")), "2040-01-01T00:00:00.000Z"),
    ],
)
def test_decades_of_downtime_give_the_last_missed_occurrence(repeat, latest):
    occurrence_ms = repeat.latest(parse_instant("2028-02-29T00:00Z"), parse_instant("2090-06-15T12:34:56.789Z"))
    assert format_instant(occurrence_ms) == latest


def test_an_interval_keeps_its_phase_and_ends_at_its_end():
    rng = random.Random(1)
    for _ in range(500):
        first_ms, every_ms, end_ms, now_ms = 5000, rng.randint(1, 40), rng.randint(5000, 5200), rng.randint(4900, 5300)
        repeat, series = Repeat(every_ms=every_ms, end_ms=end_ms), range(first_ms, end_ms + 1, every_ms)
        assert [repeat.after(ms) for ms in series] == [*series[1:], None]
        assert repeat.latest(first_ms, now_ms) == max([first_ms, *(ms for ms in series if ms <= now_ms)])


def test_a_series_ends_with_the_calendar():
    for repeat in (Repeat(every_ms=1000), Repeat(cron="0 0 29 2 *"), Repeat(cron="* * * * *", zone="Asia/Tokyo")):
        assert repeat.after(LAST_MS) is None
        assert repeat.after(2**54) is None
        assert repeat.latest(2**41, 2**54) <= LAST_MS


@pytest.mark.parametrize("line", ["0 0 30 2 *", "0 0 31 4,6 *", "0 0 */31 2 MON#5", "60 * * * *", "*/0 * * * *"])
def test_a_line_that_never_matches_is_refused(line):
    with pytest.raises(ValueError, match="never match"):
        parse_cron(line)


@pytest.mark.parametrize("line", ["0 0 9 * * *", "* * * *", "@reboot", "@every 1h"])
def test_a_line_has_five_fields(line):
    with pytest.raises(ValueError, match="five fields"):
        parse_cron(line)


def test_nicknames_and_spacing_give_the_plain_line():
    assert parse_cron("@DAILY") == parse_cron("0  0\t* * *") == "0 0 * * *"


def test_the_stored_form_is_fixed():
    repeat = Repeat(None, "0 9 * * *", "UTC", 3, 7)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(repeat)) == [None, "0 9 * * *", "UTC", 3, 7]


def test_finding_days_and_times_apart_gives_what_cronsim_does_with_the_whole_line():
    rng = random.Random(1)
    fields = [
        ["0", "59", "*", "*/7", "10-12,40"],
        ["0", "23", "*", "9-17/2"],
        ["*", "*", "1", "29", "L", "LW", "*/10"],
        ["*", "*", "2", "JAN,JUL"],
        ["*", "*", "MON-FRI", "0", "5L", "1#2"],
    ]
    for _ in range(600):
        repeat = Repeat(cron=" ".join(map(rng.choice, fields)))
        seconds = 1_900_022_400 + rng.randrange(1500) * 86_400 + rng.choice([0, 60, 86_340, rng.randrange(86_400)])
        moment, second = datetime.fromtimestamp(seconds, UTC), timedelta(seconds=1)
        after = next(CronSim(repeat.cron, moment), None)
        latest = next(CronSim(repeat.cron, moment + second, reverse=True), None)
        assert repeat.after(seconds * 1000) == (after and after.timestamp() * 1000), (repeat, moment)
        assert repeat.latest(0, seconds * 1000) == (latest.timestamp() * 1000 if latest else 0), (repeat, moment)
