"""CPU time of the Python clients against a bare produce() with the same headers, on a broker of its own."""

import asyncio
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import faust

from delay_plugin import AsyncDelayClient, DelayClient
from delay_plugin.dev.kafka import LocalKafka
from delay_plugin.faust import Delay
from delay_plugin.testing.broker import Broker

RECORDS, ROUNDS, CONCURRENT = 20_000, 7, 1000
VALUE = bytes(100)
TARGET, AFTER, TRACE = ("delay-target", b"orders"), ("delay-for", b"30m"), ("trace", b"abc")
NOW = datetime.now(UTC)
ROWS = [(f"key-{number}", NOW + timedelta(seconds=number)) for number in range(RECORDS)]

# Each style through a producer `p` and through a client `c`, for a key `k` and an instant `t`.
STYLES = {
    "after": (
        lambda p, k, t: p.produce("delay-in", VALUE, k, headers=[TARGET, AFTER]),
        lambda c, k, t: c.schedule("orders", VALUE, key=k, after="30m"),
    ),
    "at": (
        lambda p, k, t: p.produce(
            "delay-in", VALUE, k, headers=[TARGET, ("delay-until", b"%d" % (t.timestamp() * 1e3))]
        ),
        lambda c, k, t: c.schedule("orders", VALUE, key=k, at=t),
    ),
    "id": (
        lambda p, k, t: p.produce("delay-in", VALUE, k, headers=[TARGET, AFTER, ("delay-id", k)]),
        lambda c, k, t: c.schedule("orders", VALUE, key=k, after="30m", id=k),
    ),
    "headers": (
        lambda p, k, t: p.produce("delay-in", VALUE, k, headers=[TRACE, TARGET, AFTER]),
        lambda c, k, t: c.schedule("orders", VALUE, key=k, after="30m", headers=[TRACE]),
    ),
    "cancel": (
        lambda p, k, t: p.produce("delay-in", None, k, headers=[TARGET, ("delay-action", b"cancel"), ("delay-id", k)]),
        lambda c, k, t: c.cancel("orders", key=k, id=k),
    ),
    "cron": (
        lambda p, k, t: p.produce("delay-in", VALUE, k, headers=[TARGET, ("delay-cron", b"@daily"), ("delay-id", k)]),
        lambda c, k, t: c.schedule("orders", VALUE, key=k, id=k, cron="@daily"),
    ),
}


def cpu_us(send, sender):
    start = time.process_time()
    for key, at in ROWS:
        send(sender, key, at)
    sender.flush()
    return (time.process_time() - start) / RECORDS * 1e6


async def awaited_cpu_us(send):
    rounds = []
    for _ in range(3):
        start = time.process_time()
        for first in range(0, RECORDS, CONCURRENT):
            await asyncio.gather(*(send(key=key) for key, _ in ROWS[first : first + CONCURRENT]))
        rounds.append((time.process_time() - start) / RECORDS * 1e6)
    return statistics.median(rounds)


async def print_awaited(address, folder):
    async with AsyncDelayClient(address) as client:
        print(f"asyncio  {await awaited_cpu_us(partial(client.schedule, 'orders', VALUE, after='30m')):.1f} us")
    app = faust.App("cost", broker=f"kafka://{address}", value_serializer="raw", datadir=folder)
    plain, orders = app.topic("delay-in"), app.topic("orders")

    async def bare(key):
        await (await plain.send(key=key, value=VALUE, headers=[TARGET, AFTER]))

    bare_us = await awaited_cpu_us(bare)
    delayed_us = await awaited_cpu_us(partial(Delay(app).schedule, orders, VALUE, after="30m"))
    print(f"Faust    topic.send {bare_us:.1f} us, schedule {delayed_us / bare_us:.2f}x")
    await app.producer.stop()


def main():
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder)) as kafka:
        broker = Broker(kafka.address)
        broker.create_topic("delay-in", 4)
        producer = broker.producer()
        with DelayClient(kafka.address) as own, DelayClient(producer=producer) as lent:
            for style, (bare, call) in STYLES.items():
                rounds = [(cpu_us(bare, producer), cpu_us(call, own), cpu_us(call, lent)) for _ in range(ROUNDS)]
                bare_us = statistics.median(row[0] for row in rounds)
                ratios = [statistics.median(row[column] / row[0] for row in rounds) for column in (1, 2)]
                print(f"{style:8} bare {bare_us:.1f} us, own producer {ratios[0]:.2f}x, yours {ratios[1]:.2f}x")
        asyncio.run(print_awaited(kafka.address, folder))


if __name__ == "__main__":
    main()
