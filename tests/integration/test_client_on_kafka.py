"""The Python clients and the `send` and `cancel` commands, on a real broker."""

import asyncio
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from helpers import free_port, values

from delay_plugin import AsyncDelayClient, DelayClient, Refusal, SendError, read_delivery

QUICK = {"topic.metadata.propagation.max.ms": 500}


@pytest.fixture
def input_only(deployment):
    """A deployment with an input topic and no worker."""
    deployment.broker.create_topic(deployment.input, 3)
    return deployment


def test_every_way_to_schedule_replace_and_cancel_reaches_the_worker(deployment):
    deployment.start()
    target, address, name = deployment.target, deployment.broker.address, deployment.name
    due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2)
    with DelayClient(address, name=name) as client:
        client.schedule(target, b"at", at=due, headers={"trace": "t"})
        for key in ("sync", "async", "shell"):
            client.schedule(target, b"replaced", key=key, id="x", after="1h")
            client.schedule(target, b"cancelled", key=key, id="y", after="1h")
        client.replace(target, b"sync", key="sync", id="x", after=timedelta(milliseconds=100))
        client.cancel(target, key="sync", id="y")

    async def change():
        async with AsyncDelayClient(address, name=name) as client:
            await client.replace(target, b"async", key="async", id="x", after="100ms")
            await client.cancel(target, key="async", id="y")

    asyncio.run(change())
    timer = ["--target", target, "--key", "shell", "--id"]
    assert deployment.command("send", *timer, "x", "--replace", "--for", "100ms", "shell").returncode == 0
    assert deployment.command("cancel", *timer, "y").returncode == 0

    arrived = {record.value: record for record in deployment.read().take(4, then_s=1)}
    assert arrived.keys() == {b"at", b"sync", b"async", b"shell"}
    assert (read_delivery(arrived[b"at"].headers).due, arrived[b"at"].header("trace")) == (due, "t")
    assert read_delivery(arrived[b"sync"].headers).id == "x"
    cancels = [record for record in deployment.read(deployment.input).during(1) if record.value is None]
    assert sorted((record.key, record.header("delay-id"), record.header("delay-action")) for record in cancels) == [
        (key, "y", "cancel") for key in (b"async", b"shell", b"sync")
    ]
    assert deployment.dead_letters(0, then_s=0.5) == []


def test_scheduling_joins_the_callers_transaction(input_only):
    producer = input_only.broker.producer({"transactional.id": input_only.name})
    producer.init_transactions(60)
    client = DelayClient(producer=producer, name=input_only.name)
    for value, end in ((b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction)):
        producer.begin_transaction()
        client.schedule("orders", value, key=b"k", after="1s")
        client.flush()
        end(60)

    assert values(input_only.read(input_only.input).take(1, then_s=0.5)) == [b"committed"]


def test_keys_go_where_java_puts_them_and_a_full_queue_loses_nothing(input_only):
    small = {"queue.buffering.max.messages": 10}
    with DelayClient(input_only.broker.address, name=input_only.name, kafka=small) as client:
        for number in range(200):
            client.schedule("orders", b"", key=str(number), after="1s")
            input_only.send(b"", str(number), ms=1)

    records = input_only.read(input_only.input).take(400)
    assert len({(record.key, record.partition) for record in records}) == 200


def test_a_script_that_forgets_to_flush_loses_nothing(input_only):
    client = f"DelayClient({input_only.broker.address!r}, name={input_only.name!r})"
    script = f"from delay_plugin import DelayClient; {client}.schedule('orders', b'kept', after='1s')"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)

    assert values(input_only.read(input_only.input).take(1)) == [b"kept"]


def test_a_missing_deployment_is_reported_and_not_created(deployment):
    client = DelayClient(deployment.broker.address, name=deployment.name, kafka=QUICK)
    with pytest.raises(SendError, match="start a worker"), client:
        client.schedule("orders", b"", after="1s")
    waiting = AsyncDelayClient(deployment.broker.address, name=deployment.name, kafka=QUICK)
    with pytest.raises(SendError, match="start a worker"):
        asyncio.run(waiting.schedule("orders", b"", after="1s"))
    result = deployment.command("send", "--target", "orders", "--for", "1s", "hello")

    assert result.returncode == 1 and "start a worker" in result.stderr
    assert deployment.input not in deployment.broker.topics()


def test_an_oversized_record_raises_at_the_call(input_only):
    with DelayClient(input_only.broker.address, name=input_only.name) as client, pytest.raises(Refusal) as refused:
        client.schedule("orders", bytes(2_000_000), after="1s")
    assert refused.value.code == "too-large"


def test_send_takes_standard_input_byte_for_byte(input_only):
    arguments = ["-t", "orders", "--until", "2031-01-31 09:00", "--zone", "Europe/Paris", "-H", "trace=a=b", "-"]
    result = input_only.command("send", *arguments, input=b"\xff\n\x00", text=False)

    (record,) = input_only.read(input_only.input).take(1)
    assert (record.key, record.value, record.header("trace")) == (None, b"\xff\n\x00", "a=b")
    assert b"due 2031-01-31T08:00:00.000Z" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["send", "-t", "orders", "hello"], "Say when"),
        (["send", "-t", "orders", "--for", "30", "hello"], "no unit"),
        (["send", "-t", "orders", "--for", "1s", "--id", "x", "hello"], "record key"),
        (["send", "-t", "orders", "--for", "1s", "-H", "trace", "hello"], "NAME=VALUE"),
        (["send", "-t", "orders", "--for", "1s", "-"], "too large"),
        (["cancel", "-t", "orders", "--id", "x"], "--key"),
    ],
)
def test_a_wrong_command_says_why(deployment, arguments, cause):
    result = deployment.command(*arguments, input="x" * 2_000_000)
    assert result.returncode != 0 and cause in result.stderr and "Traceback" not in result.stderr


def test_a_broker_that_is_down_is_reported():
    client = DelayClient(f"127.0.0.1:{free_port()}", kafka={"message.timeout.ms": 1500})
    client.schedule("orders", b"", after="1s")
    with pytest.raises(SendError, match="unconfirmed"):
        client.flush(0)
    with pytest.raises(SendError, match="bootstrap servers"):
        client.close()
