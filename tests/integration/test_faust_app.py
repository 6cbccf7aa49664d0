"""The Faust integration, in real `faust worker` processes."""

import json
import signal
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise

import psutil
import pytest
from confluent_kafka import Consumer, TopicPartition
from helpers import ROOT, values, wait_for

from delay_plugin.faust import child

APP = """
import os

import faust

from delay_plugin.faust import Delay

class Order(faust.Record):
    number: int

name = os.environ["NAME"]
app = faust.App(name + "-app", broker=os.environ["BROKER"], broker_commit_interval=0.3)
delay = Delay(app, name=name)
if "ALLOW" in os.environ:
    delay.run_engine(os.environ["ALLOW"], partitions=2)
commands = app.topic(f"to-{name}-out", value_serializer="raw")
orders = app.topic(f"to-{name}-orders", key_serializer="json", value_type=Order)

@app.agent(commands)
async def obey(stream):
    async for event in stream.events():
        if event.value == b"orders":
            await delay.schedule(orders, Order(1), key="a", after="200ms", headers={"trace": b"t"})
            await delay.schedule(orders, Order(2), key="b", id="x", after="1h")
            await delay.replace(orders, Order(3), key="b", id="x", after="200ms")
            await delay.cancel(orders, key="c", id="x")
            await delay.schedule(orders, Order(4), key="c", id="x", after="200ms")
        elif event.value == b"twice":
            for _ in range(2):
                await delay.retry(event, to=f"to-{name}-retries", backoff="100ms", give_up_to="unused")
        with open(os.environ["SEEN"], "ab") as seen:
            seen.write(event.value + b" ")
"""


def faust_worker(deployment, module, folder, **env):
    options = ["--datadir", deployment.folder / "faust", "-A", module, "worker", "--without-web", "-l", "info"]
    env |= {"PYTHONPATH": str(folder), "BROKER": f"kafka://{deployment.broker.address}"}
    return deployment.spawn([sys.executable, "-m", "faust", *options], env)


def start_app(deployment, **env):
    (deployment.folder / "shop.py").write_text(APP)
    (seen := deployment.folder / "seen").touch()
    return faust_worker(deployment, "shop", deployment.folder, NAME=deployment.name, SEEN=str(seen), **env), seen


def engine_of(app):
    """Not just any child: one of Faust's dependencies runs `file` when it is imported."""

    def find():
        with suppress(psutil.NoSuchProcess):
            return [each for each in psutil.Process(app.pid).children() if child.__file__ in each.cmdline()]

    return wait_for("the engine", find)[0]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_an_app_schedules_through_its_own_engine_and_stops_it(deployment):
    orders, retries = deployment.create_target("orders"), deployment.create_target("retries")
    deployment.producer.produce(deployment.target, b"orders")
    deployment.producer.produce(deployment.target, b"twice", b"k", headers=[("trace", b"t")])
    deployment.flush()
    app, _ = start_app(deployment, ALLOW=deployment.target_name("*"))

    arrived = {record.key: record for record in deployment.read(orders).take(2, 90, then_s=1)}
    assert {key: json.loads(record.value)["number"] for key, record in arrived.items()} == {b'"a"': 1, b'"b"': 3}
    assert arrived[b'"a"'].header("trace") == "t"
    (retry,) = deployment.read(retries).take(1, then_s=0.5)
    assert (retry.key, retry.value, retry.header("trace"), retry.header("retry-attempt")) == (b"k", b"twice", "t", "2")
    assert [letter.header("delayed-error") for letter in deployment.dead_letters(2)] == ["duplicate"] * 2
    # The first send came before the engine had started, and did not make the topic with the broker's defaults.
    assert deployment.broker.topics()[deployment.input] == 2

    engine = engine_of(app)
    assert app.stop(60) == 0
    assert has_ended(engine)


def test_an_agent_sees_no_aborted_record_and_commits_past_them(deployment):
    producer = deployment.broker.producer({"transactional.id": deployment.name, "retry.backoff.ms": 1})
    committed = [b"first", *[b"more"] * 150, b"last"]
    producer.init_transactions(60)
    for value in (committed[0], b"aborted", *committed[1:-1], b"aborted", committed[-1]):
        producer.begin_transaction()
        producer.produce(deployment.target, value, partition=0)
        producer.flush(60)
        (producer.abort_transaction if value == b"aborted" else producer.commit_transaction)(60)
    last = deployment.read().take(len(committed))[-1]
    assert b"aborted" in values(deployment.read(isolation="read_uncommitted").take(len(committed)))

    _, seen = start_app(deployment)

    wait_for("the agent", lambda: "last" in seen.read_text(), 90)
    assert seen.read_bytes().split() == committed
    with Consumer(deployment.broker.config | {"group.id": f"{deployment.name}-app"}) as group:
        partition = [TopicPartition(deployment.target, 0)]
        wait_for("the app's commit", lambda: group.committed(partition, 30)[0].offset > last.offset, 30)


def test_the_app_fails_with_its_engine(deployment):
    app, _ = start_app(deployment, ALLOW="orders")
    engine_of(app).kill()
    assert app.wait() != 0
    assert "the delay engine ended" in app.output


def test_the_engine_does_not_outlive_a_killed_app(deployment):
    app, _ = start_app(deployment, ALLOW="orders")
    engine = engine_of(app)
    wait_for("the topics", lambda: deployment.input in deployment.broker.topics())
    app.signal(signal.SIGKILL)
    assert wait_for("the engine's end", lambda: has_ended(engine))


@pytest.fixture
def endpoint():
    """Fails the order `flaky` twice and `down` always. Yields its URL and when each order was posted."""
    posts = {"flaky": [], "down": []}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            order_id = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["order_id"]
            posts[order_id].append(time.time())
            self.send_response(204 if order_id == "flaky" and len(posts[order_id]) > 2 else 503)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", posts
        server.shutdown()


def test_the_webhook_example_backs_off_and_gives_up(deployment, endpoint, request):
    url, posts = endpoint
    broker = deployment.broker
    broker.create_topic("webhooks", 2)
    request.addfinalizer(lambda: broker.delete_topics({"webhooks", "webhooks-failed"} & broker.topics().keys()))
    bodies = {order_id: json.dumps({"event": "paid", "order_id": order_id}).encode() for order_id in posts}
    deployment.producer.produce("webhooks", bodies["flaky"], b"flaky")
    deployment.producer.produce("webhooks", bodies["down"])
    deployment.flush()
    app = faust_worker(
        deployment, "webhooks", ROOT / "examples/faust", WEBHOOK_URL=url, DELAY_PLUGIN_NAME=deployment.name
    )

    (failed,) = deployment.read("webhooks-failed").take(1, 120, then_s=0.5)
    assert app.stop(60) == 0

    assert (failed.key, failed.value, failed.header("retry-gave-up-after")) == (None, bodies["down"], "4")
    assert failed.header("retry-reason") == "ClientResponseError"
    assert {order_id: len(times) for order_id, times in posts.items()} == {"flaky": 3, "down": 4}
    assert all(b - a > wait_s - 0.01 for (a, b), wait_s in zip(pairwise(posts["down"]), (1, 2, 4), strict=True))
