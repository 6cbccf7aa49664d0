"""A record goes in with delay headers and comes out once, unchanged and not early."""

import json
import os
import random
import socket
import struct

import pytest
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from helpers import now_ms, values, wait_for

from delay_plugin.kafka.reading import ask_offsets

ADDED = ("delayed-due", "delayed-delivery-id")


def codes(letters):
    return {letter.key: letter.header("delayed-error") for letter in letters}


def changelog_end(deployment):
    answers = ask_offsets(deployment.broker.admin, deployment.changelog, range(deployment.partitions), 30)
    return sum(answer.result().offset for answer in answers.values())


def test_keys_values_and_headers_arrive_as_they_were_sent(deployment):
    deployment.start()
    own = [("trace", b"\x00\xff"), ("none", None), ("trace", b""), ("delay-note", b"the user's")]
    records = {b"binary": bytes(range(256)), b"null": None, b"": b"", None: b"no key"}
    for key, value in records.items():
        deployment.send(value, key, for_="200ms", partition=1, headers=[*own, ("delayed-error", b"old")])

    arrivals = deployment.read().take(4, then_s=0.5)

    assert sorted(((a.key, a.value) for a in arrivals), key=repr) == sorted(records.items(), key=repr)
    assert len({a.header("delayed-delivery-id") for a in arrivals}) == 4
    for arrival in arrivals:
        assert arrival.headers[:-2] == own and tuple(name for name, _ in arrival.headers[-2:]) == ADDED
        assert arrival.partition == 1 and arrival.timestamp_ms >= int(arrival.header("delayed-due"))


@pytest.mark.parametrize("apart_ms", [200, 1], ids=["bursts", "steady flow"])
def test_one_key_arrives_by_due_time_and_then_as_sent(deployment, apart_ms):
    deployment.start()
    rng, start_ms = random.Random(1), now_ms() + 3000
    plan = [(start_ms + rng.randrange(0, 1600, apart_ms), number) for number in range(6000)]
    # One transaction, so that the worker cannot deliver some before it has seen the others.
    producer = deployment.broker.producer({"transactional.id": deployment.target})
    producer.init_transactions()
    producer.begin_transaction()
    for due_ms, number in plan:
        deployment.send(b"%d" % number, b"account", until=due_ms, producer=producer)
    producer.commit_transaction()

    arrivals = deployment.read().take(len(plan))

    assert [int(arrival.value) for arrival in arrivals] == [number for _, number in sorted(plan)]
    assert all(arrival.timestamp_ms >= plan[int(arrival.value)][0] for arrival in arrivals)


def test_a_bad_record_is_explained_and_its_neighbours_arrive(deployment):
    deployment.start()
    small = deployment.create_target("small", config={"max.message.bytes": "2000"})
    compacted = deployment.create_target("compacted", config={"cleanup.policy": "compact"})
    cases = {
        b"no time": ({}, "bad-header"),
        b"typo": ({"ms": 1, "jiter": "1s"}, "bad-header"),
        b"far": ({"for_": "4000d"}, "too-far"),
        b"loop": ({"target": deployment.input, "ms": 1}, "target-not-allowed"),
        b"missing": ({"target": deployment.target_name("missing"), "for_": "1d"}, "target-rejected"),
        b"partition": ({"partition": 7, "for_": "1d"}, "target-rejected"),
        b"large": ({"target": small, "for_": "1d"}, "too-large"),
        None: ({"target": compacted, "for_": "1d"}, "target-rejected"),
    }
    for key, (headers, _) in cases.items():
        deployment.send(b"x" * 3000, key, headers=[("trace", b"1")], **headers)
        deployment.send(b"good", ms=100)

    letters = deployment.dead_letters(len(cases))

    assert codes(letters) == {key: code for key, (_, code) in cases.items()}
    assert values(deployment.read().take(len(cases), then_s=0.5)) == [b"good"] * len(cases)
    for letter in letters:
        assert letter.value == b"x" * 3000 and letter.header("trace") == "1" and letter.header("delay-target")
        assert letter.header("delayed-error-message") and letter.header("delayed-source").startswith(deployment.input)


def test_the_largest_record_arrives_and_one_that_only_fits_compressed_is_refused(deployment):
    deployment.start()
    producer = deployment.broker.producer({"message.max.bytes": 50_000_000, "compression.type": "zstd"})
    largest = os.urandom(1_048_000)
    deployment.send(largest, b"largest", ms=500, producer=producer, input_partition=0)
    producer.flush()
    deployment.send(bytes(20_000_000), b"huge", ms=500, producer=producer, input_partition=1)
    producer.flush()

    (letter,) = deployment.dead_letters(1)

    assert values(deployment.read().take(1)) == [largest]
    assert (letter.key, letter.value, letter.header("delayed-error")) == (b"huge", None, "too-large")
    assert "Left out" in letter.header("delayed-error-message")


def test_a_batch_too_large_to_decompress_is_stepped_over(deployment):
    deployment.start()
    producer = deployment.broker.producer({"message.max.bytes": 200_000_000, "compression.type": "zstd"})
    deployment.send(b"before", ms=0, input_partition=0)
    deployment.flush()
    deployment.send(bytes(120_000_000), ms=0, producer=producer, input_partition=0)
    producer.flush()
    deployment.send(b"after", ms=0, input_partition=0)

    assert values(deployment.read().take(2)) in ([b"before", b"after"], [b"after", b"before"])
    assert [letter.header("delayed-error") for letter in deployment.dead_letters(1, then_s=0.5)] == ["too-large"]


def test_a_record_that_was_too_large_goes_once_the_limit_is_raised(deployment):
    target = deployment.create_target("small", config={"max.message.bytes": "2000"})
    deployment.start()
    deployment.send(bytes(3000), target=target, ms=0)
    deployment.dead_letters(1)
    entry = ConfigEntry("max.message.bytes", "9000", incremental_operation=AlterConfigOpType.SET)
    resource, admin = ConfigResource("topic", target, incremental_configs=[entry]), deployment.broker.admin
    admin.incremental_alter_configs([resource])[resource].result()
    wait_for("it", lambda: admin.describe_configs([resource])[resource].result()[entry.name].value == "9000")

    deployment.send(bytes(3000), target=target, ms=0)

    assert values(deployment.read(target).take(1, 20)) == [bytes(3000)]


def test_a_header_name_that_is_not_utf8_crashes_nothing(deployment):
    deployment.start()
    for _ in range(3000):
        deployment.send(b"warms the loop up", for_="1d")
    deployment.settle()

    class Name(str):
        def encode(self, *_):
            return b"\xff\xfe"

    batch = _DefaultRecordBatchBuilderPy(2, 0, False, -1, -1, -1, 10_000)
    for offset in range(3):
        batch.append(offset, now_ms(), b"odd", b"payload", [("delay-ms", b"1"), (Name("xx"), b"1")])
    produce_raw(deployment, bytes(batch.build()))

    letters = deployment.dead_letters(3)
    deployment.settle()

    assert {(x.key, x.value, x.header("delayed-error")) for x in letters} == {(b"odd", b"payload", "bad-header")}


def produce_raw(deployment, batch):
    """No client library will send such a name, so this writes a Produce request, version 3, by hand."""
    topic = deployment.input.encode()
    request = struct.pack(">hhih", 0, 3, 1, -1) + struct.pack(">hhii", -1, -1, 10_000, 1)
    request += struct.pack(">h", len(topic)) + topic + struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = deployment.broker.address.rsplit(":", 1)
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        assert connection.recv(4096)


def test_aborted_input_is_never_scheduled(deployment):
    deployment.start()
    producer = deployment.broker.producer({"transactional.id": deployment.target})
    producer.init_transactions()
    for value, end in ((b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction)):
        producer.begin_transaction()
        deployment.send(value, b"key", ms=0, producer=producer)
        producer.flush()
        end()

    assert values(deployment.read().take(1, then_s=1)) == [b"committed"]


def test_a_delay_ignores_a_producers_old_stamp(deployment):
    deployment.broker.create_topic(deployment.input, 2, {"message.timestamp.type": "CreateTime"})
    deployment.start()
    sent_ms = now_ms()
    headers = [("delay-target", deployment.target), ("delay-for", "1s")]
    deployment.producer.produce(deployment.input, b"", timestamp=sent_ms - 86_400_000, headers=headers)

    (arrival,) = deployment.read().take(1)

    assert int(arrival.header("delayed-due")) >= sent_ms + 1000


def test_a_tick_delivers_only_at_its_multiples(deployment):
    deployment.start("--tick", "500ms")
    start_ms = now_ms() + 500
    for step in range(20):
        deployment.send(b"", until=start_ms + step * 77)

    for arrival in deployment.read().take(20):
        assert arrival.timestamp_ms >= -(-int(arrival.header("delayed-due")) // 500) * 500


@pytest.mark.parametrize("disk", ["a", "empty"])
def test_timers_outlive_a_killed_worker(deployment, disk):
    worker = deployment.start()
    rng, reader = random.Random(2), deployment.read()
    for number in range(20_000):
        deployment.send(b"%d" % number, b"%d" % number, ms=rng.randrange(8000))
    reader.take(1000)

    worker.kill()
    deployment.launch(disk=disk)

    assert sorted(map(int, values(reader.take(20_000, then_s=1)))) == list(range(20_000))


def test_a_shuffled_spike_is_rewritten_ahead_of_its_time_and_arrives_in_order(deployment):
    deployment.start()
    rng, start_ms = random.Random(1), now_ms() + 25_000 >> 12 << 12
    plan = [(start_ms + rng.randrange(20), number) for number in range(3600)]
    for due_ms, number in plan:
        deployment.send(b"%d" % number, b"account", until=due_ms)
        if number % 300 == 299:
            deployment.settle()

    arrivals = deployment.read().take(len(plan), 90)

    changes = deployment.read(deployment.changelog).take(1, then_s=1)
    assert min(change.timestamp_ms for change in changes if change.key[:1] == b"p" and not change.value) < start_ms
    assert [int(arrival.value) for arrival in arrivals] == [number for _, number in sorted(plan)]


def test_a_backlog_on_one_input_partition_does_not_keep_the_others_waiting(deployment):
    assert deployment.start().stop() == 0
    for number in range(400_000):
        deployment.send(os.urandom(200), input_partition=0, for_="0ms" if number == 300_000 else "1h")
        if number % 50_000 == 0:
            deployment.flush()
    deployment.send(b"other", input_partition=1, ms=0)
    deployment.flush()
    deployment.start()

    assert min(deployment.read().take(2), key=lambda arrival: arrival.timestamp_ms).value == b"other"


def test_an_idle_worker_commits_nothing_and_restarts_from_its_disk(deployment):
    worker = deployment.start()
    for number in range(5000):
        deployment.send(b"far", b"%d" % number, for_=f"{number + 100}h")
    deployment.settle()
    deployment.read().during(1.5)
    end = changelog_end(deployment)

    assert deployment.read().during(3) == []
    assert changelog_end(deployment) == end
    assert worker.stop() == 0

    lines = [json.loads(line) for line in deployment.start().output.splitlines()]
    restored = [line["restored"] for line in lines if line["event"] == "partition ready"]
    assert len(restored) == 2 and sum(restored) < end / 10
