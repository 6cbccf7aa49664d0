"""What the worker makes of a record's headers."""

import random
import tracemalloc

import msgspec
import pytest

from delay_plugin.protocol import names
from delay_plugin.protocol.instants import parse_instant
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.protocol.repeats import Repeat
from delay_plugin.protocol.request import Action, check_horizon, parse

SENT_MS = parse_instant("2030-01-31T09:00Z")
DAY_MS = 86_400_000


def headers(**named):
    return [
        ("delay-" + name.strip("_").replace("_", "-"), value.encode() if isinstance(value, str) else value)
        for name, value in ({"target": "orders"} | named).items()
    ]


def accept(sent, key=b"k"):
    parsed = parse(sent, key, SENT_MS)
    check_horizon(parsed[1], SENT_MS, 3650 * DAY_MS)
    return parsed


@pytest.mark.parametrize(
    ("named", "delay_ms"),
    [
        ({"ms": "1000"}, 1000),
        ({"MS": ' "1000.0" '}, 1000),
        ({"ms": "999.01"}, 1000),
        ({"ms": "1.0E3"}, 1000),
        ({"ms": "-5"}, 0),
        ({"for_": "-1h"}, 0),
        ({"for_": "30m"}, 1_800_000),
        ({"level": "1"}, 1000),
        ({"level": " 18"}, 7_200_000),
        ({"until": "2030-01-31T08:00:00Z"}, -3_600_000),
        ({"until": "2030-01-31 11:00", "zone": "Europe/Paris"}, 3_600_000),
        ({"id": "x", "action": "Cancel", "ms": "5"}, 0),
        ({"id": "x", "every": "1m"}, 60_000),
        ({"id": "x", "every": "1m", "ms": "0"}, 0),
        ({"id": "x", "every": "1m", "until": "2030-01-30T09:00Z"}, -DAY_MS),
        ({"id": "x", "cron": "0 9 * * *"}, DAY_MS),
        ({"id": "x", "cron": "0 9 * * *", "for_": "2d"}, 2 * DAY_MS),
        ({"id": "x", "cron": "0 10 * * *", "until": "2020-01-01T00:00Z"}, 3_600_000),
        ({"id": "x", "cron": "@daily", "zone": "Asia/Tokyo"}, 6 * 3_600_000),
    ],
)
def test_the_due_time_follows_the_headers(named, delay_ms):
    assert accept(headers(**named))[1] == SENT_MS + delay_ms


def test_every_option_reaches_the_plan():
    repeat = {"cron": "@daily", "zone": "asia/tokyo", "count": "3", "end": "2030-06-01 09:00"}
    sent = headers(id=' "é-1" ', action="REPLACE", partition="0", jitter="2s", expire_after="1m", **repeat)
    plan, _, timer_id, *_ = accept(sent)
    assert (plan.target, plan.action, plan.partition) == ("orders", Action.REPLACE, 0)
    assert (plan.jitter_ms, plan.expire_after_ms, timer_id) == (2000, 60_000, "é-1".encode())
    assert plan.repeat == Repeat(None, "0 0 * * *", "Asia/Tokyo", 3, parse_instant("2030-06-01T00:00Z"))


def test_equal_values_under_other_names_are_another_plan():
    assert accept(headers(ms="1", jitter="5s"))[0].expire_after_ms is None
    assert accept(headers(ms="1", expire_after="5s"))[0].jitter_ms == 0


def test_the_last_of_a_repeated_header_counts_and_the_users_keep_their_order():
    rng = random.Random(1)
    own = ["trace", "Trace", "delay-reason", "delayed-by", ""]
    spellings = ["delay-ms", "Delay-Ms", "DELAY-MS", "delay-target", "Delay-Target"]
    for _ in range(5000):
        chosen = ["delay-ms", "delay-target", *rng.choices([*own, *spellings, "Delayed-Due"], k=rng.randint(0, 5))]
        rng.shuffle(chosen)
        sent = [(name, b"%d" % rng.randrange(9)) for name in chosen]
        last = {name.lower(): value for name, value in sent}

        plan, due_ms, _, ours, theirs = accept(list(sent))

        assert (plan.target, due_ms) == (last["delay-target"].decode(), SENT_MS + int(last["delay-ms"]))
        assert ours == [header for header in sent if header[0] in spellings]
        assert theirs == ([header for header in sent if header[0] in own] or None)


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (None, "delay-target is missing"),
        (headers(), "found none"),
        (headers(ms="1", for_="1s"), "found delay-ms and delay-for"),
        (headers(ms="1", level="1", id="x", every="1s"), "exactly one"),
        (headers(ms=None), "null"),
        (headers(ms=""), "empty"),
        (headers(ms="nan"), "not a number"),
        (headers(ms=(5000).to_bytes(8)), "not UTF-8"),
        (headers(level="19"), "from 1 to 18"),
        (headers(ms="1", target="a b"), "not a topic name"),
        (headers(ms="1", target=".."), "not a topic name"),
        (headers(ms="1", target="a" * 250), "not a topic name"),
        (headers(ms="1", zone="localtime"), "not an IANA"),
        (headers(ms="1", partition="-1"), "whole number"),
        (headers(ms="1", partition="1.5"), "whole number"),
        (headers(ms="1", jitter="-1s"), "too short"),
        (headers(ms="1", expire_after="0s"), "too short"),
        (headers(ms="1", id=" "), "empty"),
        (headers(ms="1", id="x" * 1025), "limit is 1024"),
        (headers(ms="1" * 10**6), "limit is 1024"),
        (headers(ms="1", count="2"), "does not repeat"),
        (headers(action="delete", id="x"), "not an action"),
        (headers(action="cancel"), "needs delay-id"),
        (headers(every="1s"), "needs delay-id"),
        (headers(id="x", every="999ms"), "least is 1s"),
        (headers(id="x", every="1s", count="0"), "1 or more"),
        (headers(id="x", every="1s", cron="@daily"), "keep one"),
        (headers(id="x", every="1d", end="2030-01-31T10:00Z"), "before the first"),
        (headers(id="x", cron="@daily", end="2030-01-31T10:00Z"), "before the first"),
    ],
)
def test_a_bad_header_is_explained(sent, cause):
    with pytest.raises(Refusal, match=cause) as refused:
        accept(sent)
    assert refused.value.code is Code.BAD_HEADER


def test_an_id_needs_a_key():
    with pytest.raises(Refusal, match="needs a record key"):
        accept(headers(ms="1", id="x"), key=None)


@pytest.mark.parametrize(
    "named",
    [
        {"ms": str(2**63)},
        {"ms": "9" * 1000},
        {"ms": "1e" + "9" * 100},
        {"for_": "9" * 1000 + "d"},
        {"for_": "3651d"},
        {"until": "1896080400000000"},
        {"until": "9999-12-31T23:59:59-12:00"},
        {"until": "+275760-09-13T00:00:00.000Z"},
        {"ms": "1", "jitter": "9" * 30 + "s"},
        {"id": "x", "every": "9" * 30 + "s"},
        {"id": "x", "cron": "@daily", "ms": "9" * 30},
        {"id": "x", "cron": "0 0 29 2 *", "until": "9998-01-01T00:00Z"},
    ],
)
def test_absurd_times_are_too_far(named):
    with pytest.raises(Refusal) as refused:
        accept(headers(**named))
    assert refused.value.code is Code.TOO_FAR


TYPOS = "delay_ms delayMs delay.until delay-expires-after delay-taget delay-tagret dealy-ms dely-for delay-crno"
OWN = "delay-reason delay-msg delay-uid delay-env delay-label delay-amount relay-id replay-count x-delay delayed-until"


@pytest.mark.parametrize("name", [*TYPOS.split(), "delay-ms ", "delay-timezone", "delay-jiter", "delay-untill"])
def test_a_near_miss_is_refused_as_a_typo(name):
    with pytest.raises(Refusal, match="typo of delay-"):
        accept([*headers(ms="1"), (name, b"1")])


@pytest.mark.parametrize("name", [*OWN.split(), "delay", "delay-source", "delay-type", "delay-attempt", "delivery-id"])
def test_other_names_are_the_users(name):
    assert accept([*headers(ms="1"), (name, None)])[4] == [(name, None)]


def test_mangled_headers_are_accepted_or_refused_and_messages_stay_short_text():
    rng = random.Random(2)
    valid = {"id": "x", "zone": "Europe/Paris", "count": "3", "end": "2031-01-01 09:00", "jitter": "PT1.5S"}
    times = [{"ms": "1.5e3"}, {"for_": "1h 30m"}, {"until": "2030-10-27T02:30:00.123+01:00"}, {"level": "3"}, {}]
    repeats = [{"every": "1 day, 0:00:00"}, {"cron": "*/5 1-3 L,2 JAN-OCT 5#2"}]
    pieces = [bytes([byte]) for byte in b"0199-+.,:/#*eLTZ '\"\n\0\x1b\xff"] + [b"", b"9" * 400, "²٣İ".encode()]
    accepted = 0
    for _ in range(20_000):
        sent = headers(**valid, **rng.choice(times), **rng.choice(repeats))
        index = rng.randrange(len(sent))
        name, value = sent[index]
        for _ in range(rng.randint(1, 3)):
            cut = rng.randint(0, len(value))
            value = value[:cut] + rng.choice(pieces) + value[cut + rng.randint(0, 2) :]
        sent[index] = name, value
        try:
            plan, due_ms, *_ = accept(sent)
        except Refusal as refusal:
            assert refusal.message.isprintable() and len(refusal.message) < 600, sent
        else:
            accepted += 1
            assert msgspec.msgpack.encode([due_ms, plan.jitter_ms, plan.expire_after_ms, plan.repeat])
            assert 0 < due_ms <= plan.repeat.latest(due_ms, due_ms + DAY_MS), sent
    assert accepted > 1000


def test_ever_changing_headers_do_not_grow_memory():
    tracemalloc.start()
    try:
        for number in range(6000):
            padded = f"{number}s".ljust(1000)
            accept([*headers(for_=padded, jitter=padded), (str(number).ljust(10_000), b"")])
        accept([*headers(ms="1"), *((f"{number:0500}", b"") for number in range(30_000))])
        held_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held_bytes < 12 << 20


def test_no_added_header_looks_like_a_typo():
    assert not any(map(names.meant, names.DELAYED_NAMES))
