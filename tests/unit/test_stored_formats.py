"""What a release wrote, later ones read. What is damaged is reported as such."""

from contextlib import suppress
from pathlib import Path
from random import Random

import msgspec
import pytest
from core_rig import DAY, HOUR, START_MS, Rig

from delay_plugin.core import control
from delay_plugin.core.checkpoint import FORMAT
from delay_plugin.core.mirror import Mirror
from delay_plugin.core.placement import Placement
from delay_plugin.errors import InvariantError, SetupError
from delay_plugin.store.memory import MemoryRows
from delay_plugin.wheel.page import Codec, Marks, Spot
from delay_plugin.wheel.rows import CHECKPOINT, ENDINGS, MARKS, PAGE, QUEUE

LINES = (Path(__file__).parent / "samples" / "changelog-format-1.txt").read_text().splitlines()[1:]
SAMPLE = [(bytes.fromhex(k), None if v == "-" else bytes.fromhex(v)) for k, v in map(str.split, LINES)]
LIVE = {key: value for key, value in dict(SAMPLE).items() if value is not None}
SAMPLE_INPUT_RECORDS = 13


def opened(log, partitions=1):
    rig = Rig(partitions, dedup_window_ms=DAY)
    rig.changelog[0], rig.input[0], rig.now_ms = list(log), [None] * SAMPLE_INPUT_RECORDS, START_MS + 500
    rig.restart()
    return rig


def damaged(rng, data):
    at = rng.randrange(len(data))
    flipped = data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
    return rng.choice([flipped, flipped, data[:at], data[:at] + rng.randbytes(3) + data[at:], rng.randbytes(at)])


@pytest.mark.parametrize("log", [SAMPLE, LIVE.items()], ids=["whole", "compacted"])
def test_a_changelog_of_format_1_opens_and_delivers(log):
    assert {key[:1] for key in LIVE} == {CHECKPOINT, ENDINGS, MARKS, PAGE, QUEUE}
    rig = opened(log)
    rig.send("again", ms=0, id="delivered")
    rig.send("again", ms=0, id="order-1")
    rig.send("", id="order-2", action="cancel")
    assert rig.run(100) == ["rest of a page"]
    assert rig.codes() == ["duplicate", "duplicate"]
    assert rig.run(HOUR) == ["order 0", "order 3", "order 4", "repeat"]
    assert rig.delivered[-2].headers == [
        ("trace", b"\xff\x00"),
        ("delayed-due", b"%d" % (START_MS + HOUR)),
        ("delayed-delivery-id", b"input:0:7"),
        ("delayed-id", b"order-4"),
    ]
    assert [rig.run(HOUR), rig.run(DAY), rig.run(3000 * DAY)] == [["repeat"], ["cron"], ["far"]]
    rig.control += [control.Hold("paused", paused).record() for paused in (True, False)]
    assert rig.run() == ["held"]


def test_a_later_format_is_refused_before_anything_is_written():
    rows = MemoryRows()
    with pytest.raises(SetupError, match=f"format {FORMAT + 1}"):
        Mirror(rows).replay([(b"z", b"new"), (CHECKPOINT, bytes([FORMAT + 1]))], "changelog", 2)
    assert rows.keys(b"", b"\xff", 1) == []


def test_a_damaged_page_never_gives_other_timers():
    rng, codec = Random(1), Codec()
    for value in [value for key, value in LIVE.items() if key[:1] == PAGE] * 200:
        with suppress(InvariantError):
            assert codec.page(damaged(rng, value)) == codec.page(value)


def test_a_damaged_key_is_noticed():
    rng = Random(2)
    for victim in list(LIVE) * 100:
        mirror = Mirror(MemoryRows())
        with suppress(InvariantError, SetupError):
            mirror.replay([(damaged(rng, key) if key == victim else key, LIVE[key]) for key in LIVE], "changelog", 99)
            assert not mirror.is_whole()


@pytest.mark.parametrize("kind", [CHECKPOINT, ENDINGS, MARKS, PAGE, QUEUE])
def test_a_damaged_value_gives_a_plain_error_or_none(kind):
    rng, noticed = Random(3), 0
    for _ in range(150):
        victim = rng.choice([key for key in LIVE if key[:1] == kind])
        log = (LIVE | {victim: damaged(rng, LIVE[victim])}).items()
        try:
            mirror = Mirror(MemoryRows())
            mirror.replay(log, "changelog", 99)
            if mirror.is_whole():
                rig = opened(log)
                rig.is_reading = False
                rig.run(4000 * DAY)
        except InvariantError, SetupError:
            noticed += 1
    assert noticed


def test_a_damaged_control_record_is_unreadable_or_harmless():
    rng, rig = Random(4), opened(SAMPLE, partitions=2)
    entries = [(b"c", START_MS, True), (b"b", -1, False), (b"iout 3 keyorder-9", 2**64 - 1, True)]
    records = [control.Forward.of(1, entries, Placement()).record(), control.Hold("other", True, 5).record()]
    for offset in range(1, 400):
        kind, value, _ = rng.choice(records)
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            rig.scheduler.read_control(offset, kind, damaged(rng, value), rig.now_ms)
        rig.run()
    assert rig.run(HOUR) == ["rest of a page", "order 0", "order 2", "order 3", "order 4", "repeat"]


def test_a_forward_is_a_plain_list_as_other_releases_write_and_read_it():
    entries = [(b"iout 3 keyorder-9", START_MS, True), (b"iout 0 order-1", 0, False)]
    written = control.Forward.of(3, entries, Placement(4, by_crc32=True)).record().value
    assert written == msgspec.msgpack.encode([3, entries, [4, False, True]])
    read = msgspec.msgpack.decode(msgspec.msgpack.encode([3, entries]), type=control.Forward)
    assert (read.origin, read.entries(), read.placement) == (3, entries, Placement())


def test_spots_and_marks_survive_storage_and_spots_keep_their_order():
    rng = Random(5)
    bits = (32, 3, 62, 62, 40, 11, 30)
    spots = [Spot(*(rng.getrandbits(rng.choice([1, n])) for n in bits), rng.random() < 0.5) for _ in range(500)]
    assert list(map(Spot.from_bytes, sorted(spot.to_bytes() for spot in spots))) == sorted(spots)
    for marks in (Marks(rng.getrandbits(length), rng.getrandbits(30)) for length in range(0, 2049, 31)):
        assert Marks.from_bytes(marks.to_bytes()) == marks
