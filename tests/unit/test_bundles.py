"""Packed timers sort, cut and unpack as the timers themselves do."""

from random import Random

import pytest

from delay_plugin.wheel.bundle import Bundle
from delay_plugin.wheel.digest import digest_of, rules_out
from delay_plugin.wheel.identity import LONGEST_IDENTITY, identities_of, identity_of
from delay_plugin.wheel.page import PAGE_TIMERS, by_size, page_decoder
from delay_plugin.wheel.timer import EXTRA, KEY, SENT_MS, VALUE, Extra, place_of

# Both sides of each point at which msgpack takes a wider integer.
NUMBERS = [0, 1, *(2**bits + step for bits in (7, 8, 16, 32, 48, 62) for step in (-1, 0, 1))]


def some_timers(rng, count):
    places = {(rng.choice(NUMBERS), rng.choice([*NUMBERS, rng.randrange(2**49)])) for _ in range(count)}
    for place in rng.sample(sorted(places), len(places)):
        extra = rng.choice([None, Extra(partition=1), Extra(rng.randbytes(rng.choice([1, 200])))])
        key = rng.choice([b"", rng.randbytes(9), *([] if extra else [None])])
        yield (*place, rng.randrange(2**41), key, rng.choice([None, rng.randbytes(rng.randrange(99))]), None, extra, [])


@pytest.mark.parametrize("seed", range(10))
def test_each_timer_keeps_its_labels_when_bundles_are_joined_and_sorted(seed):
    timers = list(some_timers(Random(seed), 300))

    bundle = Bundle.joined([Bundle.of("t", timers[:1]), Bundle.of("t", timers[1:])]).in_order()

    for timer, (packed, key_sum, identity, *labels) in zip(sorted(timers), bundle.entries(), strict=True):
        assert place_of(packed) == timer[:2]
        assert not (timer[KEY] and rules_out(digest_of([key_sum]), timer[KEY]))
        if timer[EXTRA] and timer[EXTRA].id:
            assert identity == identity_of("t", timer[KEY], timer[EXTRA].id)
            assert labels == [len(timer[VALUE] or b""), timer[SENT_MS]]
        else:
            assert not identity


@pytest.mark.parametrize("most_bytes", [1, 300, 5000, 10**6])
def test_pages_are_as_full_as_their_limits_allow_and_unpack_to_their_timers(most_bytes):
    timers = list(some_timers(Random(most_bytes), 20_000))
    packed, unpacked = Bundle.of("t", timers).packed, []

    for start, end, data in by_size("t" * 40, packed, most_bytes):
        page = page_decoder.decode(data)
        assert (page.target, start, end - start) == ("t" * 40, len(unpacked), len(page.timers))
        assert end - start == 1 or (len(data) <= most_bytes and end - start <= PAGE_TIMERS)
        assert end in (len(packed), start + PAGE_TIMERS) or len(data) + len(packed[end]) > most_bytes
        unpacked += page.timers

    assert len(timers) > PAGE_TIMERS
    assert [timer[:-1] for timer in unpacked] == [timer[:-1] for timer in timers]


def test_an_identity_is_spelled_as_stored_indexes_have_it_whatever_it_comes_with():
    keys, ids = [b"k", b"key", None, b"k" * LONGEST_IDENTITY], [b"ey!", b"!", None, b"!"]

    *short, hashed = identities_of(["t"] * 4, keys, ids)

    assert short == [b"it 1 key!", b"it 3 key!", None]
    assert hashed == identity_of("t", keys[-1], b"!") and len(hashed) == 22
    assert identities_of(["t", "t"], [b"key", b"yek"], [b"!", b"!"]) == [b"it 3 key!", b"it 3 yek!"]
    assert identities_of(["t", "u"], [b"key", b"key"], [b"!", b"!"]) == [b"it 3 key!", b"iu 3 key!"]
