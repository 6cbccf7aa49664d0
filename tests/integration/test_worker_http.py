import socket

import pytest
from confluent_kafka import Producer
from fetching import Http
from helpers import DELAY_PLUGIN, free_port, wait_for

from delay_plugin.dev.process import Process
from delay_plugin.ops.client import Operator


@pytest.mark.parametrize("processes", [1, 2])
def test_one_address_counts_what_all_processes_did_and_says_why_timers_are_late(deployment, processes):
    http, target = Http(free_port()), deployment.target
    paused, limited = deployment.create_target("paused"), deployment.create_target("limited")
    worker = deployment.start("--http", http.address, "--processes", processes, "--rate-limit", f"{limited}=1/s")
    wait_for("readiness", lambda: http.status("/readyz") == 200)
    Operator(deployment.cluster, 30).hold([paused], paused=True)
    for number in range(100):
        deployment.send(b"", ms=100, input_partition=number % 2)
        deployment.send(b"", ms=0, target=limited)
    for _ in range(2):
        deployment.send(b"", b"key", id="twice", for_="1h")
        deployment.send(b"", ms=0, target=paused)
    deployment.send(b"", for_="soon")
    deployment.send(b"", ms=0, target="not-allowed")
    deployment.flush()

    def figures():
        return {
            "delivered": http.metric("records_total", target=target, outcome="delivered"),
            "timed": http.metric("lateness_seconds_count", target=target),
            "duplicates": http.metric("records_total", target=target, outcome="duplicate"),
            "failures": http.metric("failures_total"),
            "waiting": http.metric("waiting_timers", target=target) + http.metric("waiting_timers", target=paused),
            "owned": http.metric("owned_partitions"),
            "lag": http.metric("input_lag_offsets"),
        }

    expected = {"delivered": 100, "timed": 100, "duplicates": 1, "failures": 2, "waiting": 3, "owned": 2, "lag": 0}
    wait_for("the figures", lambda: print(found := figures()) or found == expected, every_s=0.5)
    for late, reason in ((paused, "paused"), (limited, "rate-limit")):
        wait_for(reason, lambda t=late, r=reason: http.metric("overdue_seconds", target=t, reason=r) > 1)
    assert "not-allowed" not in {sample.labels.get("target") for sample in http.samples()}
    assert worker.stop() == 0
    assert http.status("/healthz") is None


@pytest.fixture
def run_without_kafka(tmp_path):
    """Starts a worker whose "broker" is a port that this test holds and never answers on."""
    started = []

    def run(*options):
        servers = f"127.0.0.1:{silent.getsockname()[1]}"
        usual = ["run", "--bootstrap-servers", servers, "--allow-target", "*", "--state-dir", tmp_path / "state"]
        started.append(Process([*DELAY_PLUGIN, *usual, *map(str, options)], tmp_path / "log"))
        return started[-1]

    with socket.create_server(("127.0.0.1", 0)) as silent:
        yield run
        for process in started:
            process.kill()


@pytest.mark.parametrize("processes", [1, 2])
def test_it_is_healthy_and_not_ready_before_kafka_answers(run_without_kafka, processes):
    http = Http(free_port())
    worker = run_without_kafka("--http", http.address, "--processes", processes)
    assert wait_for("the server", lambda: http.status("/healthz")) == 200
    assert [http.status(path) for path in ("/readyz", "/")] == [503, 200]
    assert (http.metric("healthy"), http.metric("connected")) == (1, 0)
    assert "waiting for Kafka" in http.json("/api/overview")["stats"]["error"]
    assert worker.stop() == 0


@pytest.mark.parametrize("processes", [1, 2])
def test_a_taken_port_ends_the_worker_with_a_plain_message(run_without_kafka, processes):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        worker = run_without_kafka("--http", address, "--processes", processes)
        assert worker.wait() == 1
    assert worker.output.startswith(f"Error: Cannot serve http://{address}: Address already in use.")
    assert worker.output.count("\n") == 1


def test_it_names_blocked_input_and_a_lost_target_and_stays_healthy_without_kafka(own_kafka, deploy_on):
    kafka, http = own_kafka(), Http(free_port())
    deployment = deploy_on(kafka, partitions=1)
    lost = deployment.create_target("lost")
    worker = deployment.start("--http", http.address, env={"PYTHONFAULTHANDLER": "1"})
    operator = Operator(deployment.cluster, 30)
    operator.hold([lost], paused=True)
    deployment.send(b"", ms=0, target=lost)
    deployment.settle()
    deployment.broker.delete_topics([lost])
    hung = Producer({"bootstrap.servers": kafka.direct_address, "transactional.id": "hung"})
    hung.init_transactions(60)
    hung.begin_transaction()
    deployment.send(b"", b"key", id="held", for_="8s")
    deployment.flush()
    deployment.send(b"", ms=0, producer=hung)
    hung.flush(60)
    operator.hold([lost], paused=False)

    wait_for("a lost target", lambda: http.metric("overdue_seconds", target=lost, reason="target-down") > 1)
    wait_for("blocked input", lambda: http.metric("overdue_seconds", reason="input-blocked") > 1)
    assert http.metric("input_lag_offsets") > 0
    hung.abort_transaction(60)

    kafka.controller.freeze()
    wait_for("the outage to show", lambda: http.status("/readyz") == 503)
    assert (http.status("/healthz"), http.metric("connected")) == (200, 0)
    kafka.controller.thaw()
    wait_for("readiness", lambda: not worker.alive or http.status("/readyz") == 200)
    assert worker.stop() == 0
