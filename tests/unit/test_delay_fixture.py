import asyncio
from datetime import datetime, timedelta

import pytest

from delay_plugin import AsyncDelayClient
from delay_plugin.testing.simulated import Delay


def test_a_record_arrives_at_its_millisecond_with_its_headers(delay):
    delay.client.schedule("orders", "late", key="k", after="30m", headers={"trace": "abc"})
    delay.advance(timedelta(minutes=30, milliseconds=-1))
    assert delay.delivered("orders") == []
    delay.advance("1ms")
    (record,) = delay.delivered("orders")
    assert (record.key, record.value, record.headers[0]) == (b"k", b"late", ("trace", b"abc"))
    assert record.timestamp_ms == int(record.header("delayed-due")) == round(delay.now.timestamp() * 1000)


def test_one_long_advance_fires_every_repeat_at_its_own_time(delay):
    delay.client.schedule("ticks", "tick", key="k", id="hourly", every="1h")
    start_ms = round(delay.now.timestamp() * 1000)
    delay.advance("1d")
    assert [r.timestamp_ms - start_ms for r in delay.delivered("ticks")] == [h * 3_600_000 for h in range(1, 25)]


def test_the_clock_moves_to_an_instant_years_ahead(delay):
    due = delay.now + timedelta(days=3000)
    delay.client.schedule("orders", "renew", at=due)
    delay.advance_to(due)
    assert delay.now == due
    assert [record.value for record in delay.delivered("orders")] == [b"renew"]


def test_a_plain_producer_schedules_and_hears_its_report(delay):
    reports = []
    headers = {"delay-target": "orders", "delay-for": "1s"}
    delay.producer.produce(
        "delay-in", "later", headers=headers, on_delivery=lambda e, m: reports.append((e, m.topic()))
    )
    delay.producer.produce("orders", "at once")
    delay.producer.produce("delay-in", "no unit", headers=headers | {"delay-for": "1"})
    delay.producer.flush()
    delay.advance("1s")
    assert reports == [(None, "delay-in")]
    assert [record.value for record in delay.delivered("orders")] == [b"at once", b"later"]
    assert [letter.header("delayed-error") for letter in delay.dead_letters()] == ["bad-header"]


def test_the_asyncio_client_works_on_the_producer(delay):
    async def schedule():
        async with AsyncDelayClient(producer=delay.producer) as client:
            await client.schedule("orders", "later", after="1h")

    asyncio.run(schedule())
    delay.advance("1h")
    assert [record.value for record in delay.delivered("orders")] == [b"later"]


def test_worker_options_apply():
    delay = Delay(name="billing", allow_targets=("invoices",), dedup_window_ms=60_000)
    delay.client.schedule("orders", "x", after="1s")
    assert [letter.header("delayed-error") for letter in delay.dead_letters()] == ["target-not-allowed"]


def test_an_unclear_move_of_the_clock_is_refused(delay):
    before = delay.now
    with pytest.raises(TypeError, match="no unit"):
        delay.advance(30)
    with pytest.raises(ValueError, match="forward"):
        delay.advance_to(before - timedelta(seconds=1))
    with pytest.raises(ValueError, match="offset"):
        delay.advance_to(datetime(2100, 1, 1))
    assert delay.now == before


def test_a_value_that_kafka_cannot_carry_is_refused(delay):
    with pytest.raises(TypeError, match="not dict"):
        delay.client.schedule("orders", {"id": 1}, after="1s")
