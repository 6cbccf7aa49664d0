"""Both stores behave as a sorted dict."""

from random import Random

from delay_plugin.store.memory import MemoryRows
from delay_plugin.store.rocks import MOST_SKIPPED, Database


def exercise(rows, rng):
    expected = {}

    def key():
        return bytes(rng.choices([0, 1, 99, 254], k=rng.randint(1, 3)))

    for _ in range(300):
        changes = {key(): rng.choice([None, b"", b"small", rng.randbytes(5000)]) for _ in range(rng.randrange(6))}
        early = dict(list(changes.items())[: rng.randrange(3)])
        write = rows.prepare(early)
        assert rows.get_many(list(early)) == list(map(expected.get, early))
        rows.write(changes) if rng.random() < 0.5 else write({k: changes[k] for k in changes.keys() - early.keys()})
        expected = {k: v for k, v in (expected | changes).items() if v is not None}
        if rng.random() < 0.02:
            rows.clear()
            expected = {}
        (start, stop), most = sorted([key(), key()]), rng.randint(1, 9)
        assert rows.keys(start, stop, most) == sorted(k for k in expected if start <= k < stop)[:most]
        assert [rows.get(start), *rows.get_many([stop, start])] == list(map(expected.get, (start, stop, start)))
        assert max((k for k in expected if k <= stop), default=b"") <= rows.floor(stop) <= stop
    return expected


def test_rows_in_memory_are_a_sorted_dict():
    assert exercise(MemoryRows(), Random(1))


def test_each_partition_in_rocksdb_is_a_sorted_dict_of_its_own_and_outlives_a_restart(tmp_path):
    database = Database(tmp_path)
    expected = {number: exercise(database.rows(number), Random(number)) for number in (256, 0, 255)}
    database.close()
    database = Database(tmp_path)
    for number, values in expected.items():
        rows = database.rows(number)
        assert {key: rows.get(key) for key in rows.keys(b"", b"\xff", 1000)} == values
    database.close()


def test_rocksdb_finds_a_near_floor_and_gives_up_on_one_behind_many_deletions(tmp_path):
    database = Database(tmp_path)
    rows, keys = database.rows(1), [b"k%05d" % number for number in range(5 * MOST_SKIPPED)]
    rows.write(dict.fromkeys(keys, b""))
    rows.write(dict.fromkeys(keys[-10:]))
    assert rows.floor(b"z") == keys[-11]
    assert database.rows(2).floor(b"z") == b""

    rows.write(dict.fromkeys(keys[1:]))
    assert rows.floor(b"z") == b"z"
    database.close()
