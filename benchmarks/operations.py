"""Times the operator's commands, and rehearses an incident. Starts a broker and two workers of its own.

    python benchmarks/operations.py commands 10000
    python benchmarks/operations.py incident 2000000

A command's time is from starting its process to its exit.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition

from delay_plugin.clock import now_ms
from delay_plugin.dev.kafka import LocalKafka
from delay_plugin.dev.process import DELAY_PLUGIN, Process, wait_for
from delay_plugin.testing.broker import Broker

DAY_MS = 86_400_000
TARGET_PARTITIONS = 4
PATIENT_JSON = ["--timeout", "30s", "--json"]


class Site:
    def __init__(self, broker, folder):
        self.broker, self.folder = broker, folder
        self.producer = broker.producer({"linger.ms": 50, "compression.type": "lz4"})

    def run(self, *arguments, name="delay", label=None):
        command = [*DELAY_PLUGIN, *map(str, arguments), "-b", self.broker.address, "--name", name, *PATIENT_JSON]
        began_at = time.monotonic()
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if label:
            print(f"{label:<32}{time.monotonic() - began_at:8.2f} s   load {os.getloadavg()[0]:.1f}", flush=True)
            done.check_returncode()
        return json.loads(done.stdout or "null")

    def send(self, key, headers):
        while True:
            try:
                return self.producer.produce("delay-in", key.ljust(32, b"."), key, headers=headers)
            except BufferError:
                self.producer.poll(0.05)

    def settle(self):
        def is_settled():
            partitions = (self.run("stats") or {}).get("partitions", [])
            return len({p["worker"] for p in partitions}) == 2 and all(p["lag"] == 0 for p in partitions)

        self.producer.flush()
        wait_for("the workers", is_settled, 1200)

    def consumer(self, topic):
        consumer = Consumer(self.broker.config | {"group.id": "reader", "fetch.queue.backoff.ms": 5})
        consumer.assign([TopicPartition(topic, number, 0) for number in range(TARGET_PARTITIONS)])
        return consumer


@contextmanager
def site():
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        broker = Broker(stack.enter_context(LocalKafka(folder / "kafka", java_options=["-Xmx1g"])).address)
        for topic in ("orders", "pulse"):
            broker.create_topic(topic, TARGET_PARTITIONS)
        for disk in "ab":
            options = ["-b", broker.address, "--allow-target", "orders,pulse", "--state-dir", folder / disk]
            stack.callback(Process([*DELAY_PLUGIN, "run", *options], folder / f"{disk}.log").kill)
        wait_for("the topics", lambda: "delay-in" in broker.topics())
        here = Site(broker, folder)
        here.settle()
        yield here


@contextmanager
def pulse(here):
    """Keeps 50 timers a second falling due on another target, and prints how late the workers sent them."""
    late_ms, stopping, consumer = [], threading.Event(), here.consumer("pulse")

    def beat():
        while not stopping.wait(0.02):
            here.send(b"%d" % now_ms(), [("delay-target", "pulse"), ("delay-ms", "1000")])
            late_ms.extend(m.timestamp()[1] - int(dict(m.headers())["delayed-due"]) for m in consumer.consume(99, 0))

    @contextmanager
    def phase(label):
        start = len(late_ms)
        yield
        if seen := sorted(late_ms[start:]):
            print(f"  lateness, {label}: p50 {seen[len(seen) // 2]} ms, p99 {seen[len(seen) * 99 // 100]} ms")

    thread = threading.Thread(target=beat)
    thread.start()
    try:
        yield phase
    finally:
        stopping.set()
        thread.join()
        consumer.close()


def commands(here, count):
    """Due times are spread at random over the second day from now. One timer in a hundred has an id."""
    rng = random.Random(1)
    for number in range(count):
        headers = [("delay-target", b"orders"), ("delay-ms", b"%d" % rng.randrange(DAY_MS, 2 * DAY_MS))]
        here.send(b"order-%d" % number, headers if number % 100 else [*headers, ("delay-id", b"timeout")])
    here.settle()
    orders, key = ("--target", "orders"), ("--key", f"order-{count // 200 * 100}")
    with pulse(here) as phase:
        time.sleep(3)
        with phase("no command"):
            time.sleep(10)
        with phase("stats, show and list"):
            for _ in range(3):
                assert here.run("stats", label="stats")["targets"][0]["waiting"] == count
                assert here.run("show", *orders, *key, "--id", "timeout", label="show")["state"] == "waiting"
                assert len(here.run("list", *orders, label="list")["timers"]) == 20
                assert len(here.run("list", *key, label="list --key")["timers"]) == 1
        here.run("list", "--due-after", "in 36h", label="list --due-after")
        here.run("doctor", label="doctor")
        here.run("pause", "orders", label="pause")
        here.run("resume", "orders", label="resume")
        assert here.run("purge", *orders, label="purge --target (count)")["total"] == count
        with phase("counting"):
            here.run("purge", *orders, "--due-before", "in 36h", label="purge --due-before (count)")
    here.settle()
    file = here.folder / "timers.jsonl"
    assert here.run("export", file, label="export")["timers"] >= count
    with pulse(here) as phase, phase("purging"):
        assert here.run("purge", *orders, "--yes", label="purge --yes")["total"] == count
    assert here.run("dlq", label="dlq")["groups"][0]["count"] == count
    assert here.run("redrive", "--yes", label="redrive --yes")["total"] == count
    assert here.run("purge", *orders, "--erase", "--yes", label="purge --erase --yes")["total"] == count
    subprocess.run([*DELAY_PLUGIN, "topics", "create", "-b", here.broker.address, "--name", "other"], check=True)
    assert here.run("import", file, name="other", label="import")["timers"] >= count


def incident(here, count):
    """A bad release schedules `count` timers among a hundredth as many good ones, for the same target."""
    arrived, consumer = Counter(), here.consumer("orders")

    def expect(keys):
        quiet_s, last_at = 60, time.monotonic()
        while time.monotonic() < last_at + (5 if len(arrived) >= len(keys) else quiet_s):
            if messages := consumer.consume(10_000, 0.2):
                arrived.update(message.key() for message in messages)
                last_at = time.monotonic()
        assert arrived == Counter(keys), (len(arrived), len(keys))
        print(f"  exactly the {len(keys):,} expected have arrived, each once", flush=True)

    good, wrong = [], []
    due_ms = now_ms() + 60_000
    for number in range(count + count // 100):
        # The operator steps in while the release is still sending, and before its first timer is due.
        if number == count // 20:
            here.run("pause", "orders", label="pause")
            assert now_ms() < due_ms, "the machine is so slow that timers fell due before the pause"
        is_good = number % 101 == 0
        (good if is_good else wrong).append(key := b"order-%d" % number)
        timing = [("delay-target", b"orders"), ("delay-until", b"%d" % (due_ms + number % 10_000))]
        here.send(key, [*timing, ("release", b"41" if is_good else b"42")])
    here.producer.flush()
    bad = ("--target", "orders", "--header", "release=42")
    assert here.run("purge", *bad, label="purge (count)")["total"] == len(wrong)
    assert here.run("purge", *bad, "--yes", label="purge --yes")["total"] == len(wrong)
    time.sleep(max(0, due_ms + 10_000 - now_ms()) / 1000)
    here.run("resume", "orders", label="resume")
    expect(good)
    assert here.run("redrive", "--reason", "purged", "--yes", label="redrive --yes")["total"] == len(wrong)
    expect(good + wrong)
    assert here.run("redrive", "--reason", "purged", "--yes", label="redrive --yes, again")["total"] == 0
    consumer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["commands", "incident"])
    parser.add_argument("timers", type=int)
    asked = parser.parse_args()
    with site() as running:
        {"commands": commands, "incident": incident}[asked.what](running, asked.timers)
