"""The clients, with a producer that only remembers."""

import asyncio
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from confluent_kafka import KafkaError

from delay_plugin import AsyncDelayClient, DelayClient, Refusal, SendError, delay_headers, read_delivery

SOON = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
SOON_MS = int(SOON.timestamp()) * 1000


class Recorder:
    def __init__(self, room=1000, error=None):
        self.sent, self._unreported, self._room, self._error = [], [], room, error

    def produce(self, topic, value, key, *, headers, on_delivery):
        if len(self._unreported) >= self._room:
            raise BufferError
        self.sent.append((topic, key, value, headers))
        message = SimpleNamespace(topic=lambda: topic, key=lambda: key, value=lambda: value)
        self._unreported.append((on_delivery, message))

    def poll(self, timeout):
        while self._unreported:
            on_delivery, message = self._unreported.pop(0)
            on_delivery(self._error, message)

    def flush(self, timeout):
        self.poll(timeout)
        return 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"after": "30m"}, {"delay-for": b"30m"}),
        ({"after": timedelta(minutes=90, microseconds=1)}, {"delay-ms": b"5400001"}),
        ({"after": timedelta(0), "partition": 0}, {"delay-ms": b"0", "delay-partition": b"0"}),
        ({"at": SOON + timedelta(microseconds=1)}, {"delay-until": b"%d" % (SOON_MS + 1)}),
        ({"at": SOON.astimezone(ZoneInfo("Asia/Tokyo"))}, {"delay-until": b"%d" % SOON_MS}),
        (
            {"after": "1s", "id": UUID(int=1), "jitter": None},
            {"delay-for": b"1s", "delay-id": b"%s" % str(UUID(int=1)).encode()},
        ),
        ({"at": SOON_MS}, {"delay-until": b"%d" % SOON_MS}),
        ({"id": 0, "action": "cancel"}, {"delay-id": b"0", "delay-action": b"cancel"}),
        (
            {"id": "x", "cron": "@daily", "zone": ZoneInfo("Europe/Paris")},
            {"delay-id": b"x", "delay-cron": b"@daily", "delay-zone": b"Europe/Paris"},
        ),
    ],
)
def test_arguments_become_headers_the_same_way_every_time(arguments, expected):
    first = delay_headers("orders", **arguments)
    assert dict(first) == {"delay-target": b"orders"} | expected
    first.append(("mine", b""))
    assert delay_headers("orders", **arguments) == first[:-1]


@pytest.mark.parametrize("warmed", [False, True])
@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ({}, "bad-header", "no time"),
        ({"after": 30}, "bad-header", "no unit"),
        ({"after": "1s", "at": SOON}, "bad-header", "keep one"),
        ({"at": SOON.replace(tzinfo=None)}, "bad-header", "no offset"),
        ({"at": datetime(1999, 1, 1, tzinfo=UTC)}, "bad-header", "before 2001"),
        ({"after": "1s", "id": "x", "key": None}, "bad-header", "record key"),
        ({"after": "1s", "id": ""}, "bad-header", "empty"),
        ({"after": "1s", "headers": {"delay_ms": "5"}}, "bad-header", "read as delay-ms"),
        ({"after": "1s", "headers": [("delay-target", "other")]}, "bad-header", "read as delay-target"),
        ({"at": SOON_MS * 1000}, "too-far", "30d"),
        ({"after": "31d"}, "too-far", "30d"),
        ({"after": timedelta.max}, "too-far", "30d"),
        ({"at": SOON + timedelta(days=30)}, "too-far", "30d"),
        ({"after": "1s", "target": "shop-dlq"}, "target-not-allowed", "internal"),
        ({"after": "1s", "target": "__consumer_offsets"}, "target-not-allowed", "internal"),
    ],
)
def test_what_a_worker_would_refuse_raises_at_the_call(arguments, code, cause, warmed):
    producer = Recorder()
    client = DelayClient(producer=producer, name="shop", max_delay="30d")
    for good in ({"after": "1s"}, {"at": SOON}, {"after": "1s", "id": "x"}) if warmed else ():
        client.schedule("orders", b"", key=b"k", **good)
    producer.sent.clear()

    with pytest.raises(Refusal, match=cause) as refused:
        client.schedule(**{"target": "orders", "value": b"", "key": b"k"} | arguments)

    assert (refused.value.code, producer.sent) == (code, [])


def test_a_misspelt_argument_is_not_ignored():
    with pytest.raises(TypeError, match="expires_after"):
        delay_headers("orders", after="1s", expires_after="1s")


def test_serializers_are_given_the_target_and_may_add_headers():
    def serialize(value, context):
        context.headers.append((f"{context.field.value}-schema", b"7"))
        return f"{context.topic}:{value}".encode()

    producer = Recorder()
    client = DelayClient(producer=producer, key_serializer=serialize, value_serializer=serialize)
    for _ in range(2):
        client.schedule("orders", 1, key=2, after="1s", id="x", headers={"trace": "t"})
    client.cancel("orders", key=2, id="x")

    first, second, cancel = producer.sent
    assert first == second
    assert first[:3] == ("delay-in", b"orders:2", b"orders:1")
    assert {"trace": b"t", "key-schema": b"7", "value-schema": b"7"}.items() <= dict(first[3]).items()
    assert cancel[:3] == ("delay-in", b"orders:2", None)


def test_failed_sends_are_logged_and_raised_once(caplog):
    client = DelayClient(producer=Recorder(room=2, error=KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED)))
    for key in (b"a", b"b", b"c"):
        client.schedule("orders", b"", key=key, after="1s")

    with pytest.raises(SendError, match=r"3 records for delay-in.*grant") as failed:
        client.flush()

    assert [failure.key for failure in failed.value.failures] == [b"a", b"b", b"c"]
    assert "did not confirm" in caplog.text
    client.close()
    with pytest.raises(RuntimeError, match="closed"):
        client.cancel("orders", key=b"a", id="x")


def test_concurrent_async_calls_keep_their_order_through_a_full_queue():
    producer = Recorder(room=3)

    async def send():
        async with AsyncDelayClient(producer=producer) as client:
            await asyncio.gather(*(client.schedule("orders", number, after="1s") for number in range(50)))

    asyncio.run(send())
    assert [value for _, _, value, _ in producer.sent] == list(range(50))


def test_an_async_call_raises_its_own_failure():
    client = AsyncDelayClient(producer=Recorder(error=KafkaError(KafkaError._MSG_TIMED_OUT)))
    with pytest.raises(SendError) as failed:
        asyncio.run(client.replace("orders", b"v", key=b"k", id="x", after="1s"))
    assert failed.value.failures[0].value == b"v"


def test_delayed_headers_are_read_from_a_list_or_a_mapping():
    arrived = [("delayed-due", b"%d" % SOON_MS), ("delayed-delivery-id", b"abc"), ("other", b"\xff")]
    delivery = read_delivery(arrived)
    assert (delivery.delivery_id, delivery.due, delivery.id, delivery.error) == ("abc", SOON, None, None)
    assert read_delivery(dict(arrived)) == delivery
    assert read_delivery([("delayed-error", b"too-far"), ("delayed-due", b"9" * 16)]).due is None
    assert read_delivery(None) is read_delivery([("other", b"")]) is None


@pytest.mark.parametrize(
    ("name", "absent"), [("DelayClient", "rocksdict faust"), ("delay_headers", "rocksdict faust confluent_kafka")]
)
def test_importing_the_client_loads_no_engine(name, absent):
    code = f"import sys; from delay_plugin import {name}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert set(absent.split()).isdisjoint(loaded)
