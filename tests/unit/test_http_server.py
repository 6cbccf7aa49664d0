import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest
from fetching import Http

from delay_plugin.errors import SetupError
from delay_plugin.settings import Cluster
from delay_plugin.watch.access import TOKEN_VARIABLE
from delay_plugin.watch.cache import Cached
from delay_plugin.watch.reading import STUCK_S, Gauges, Reading
from delay_plugin.watch.server import serving

TOKEN = "0123456789abcdef-token"
READY = {"is_connected": True, "is_ready": True}


@pytest.fixture
def serve(monkeypatch):
    """The server alone, with given readings. Its "broker" is a port that this test holds and never answers on."""
    with ExitStack() as stack:
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        cluster = Cluster(f"127.0.0.1:{silent.getsockname()[1]}")

        def start(*readings, host="127.0.0.1", token=""):
            monkeypatch.setenv(TOKEN_VARIABLE, token)
            return Http(stack.enter_context(serving((host, 0), cluster, lambda: [*readings] or [Reading()])))

        yield start


@pytest.mark.parametrize(
    ("other", "health", "readiness"),
    [
        (READY, 200, "ready"),
        ({}, 200, "waiting for Kafka"),
        ({"is_connected": True, "gauges": Gauges(restoring=1)}, 200, "restoring"),
        (READY | {"alive_at": time.monotonic() - STUCK_S - 1}, 503, "stuck"),
    ],
)
def test_the_checks_speak_for_the_worst_process(serve, other, health, readiness):
    http = serve(Reading(**READY), Reading(**other))
    ready = http.get("/readyz")
    assert http.status("/healthz") == health
    assert (ready.status, ready.text) == (200 if readiness == "ready" else 503, readiness + "\n")


def test_on_loopback_only_local_names_are_answered(serve):
    http = serve()
    for path in ("/", "/metrics", "/api/overview"):
        for host in ("localhost:9080", "LOCALHOST", "127.0.0.1:1", "[::1]:9080"):
            assert http.get(path, Host=host).status == 200
        for host in ("site.example", "localhost.site.example:9080", "127.0.0.1.site.example"):
            assert http.get(path, Host=host).status == 403
    assert http.get("/healthz", Host="site.example").status == 200


@pytest.mark.parametrize(
    ("host", "token", "offered", "shown"),
    [
        ("127.0.0.1", "", "", True),
        ("127.0.0.1", TOKEN, "", False),
        ("0.0.0.0", "", "", False),
        ("0.0.0.0", "", "Bearer ", False),
        ("0.0.0.0", TOKEN, "Bearer " + TOKEN[:-1], False),
        ("0.0.0.0", TOKEN, "Bearer \xe9", False),
        ("0.0.0.0", TOKEN + "\n", "bearer " + TOKEN, True),
    ],
)
def test_keys_need_loopback_or_the_token(serve, host, token, offered, shown):
    http = serve(host=host, token=token)
    assert http.json("/api/overview", Authorization=offered)["shows_keys"] is shown
    # The missing text is noticed only after the right to search.
    assert http.get("/api/search", Authorization=offered).status == (400 if shown else 403)


def test_a_weak_token_is_refused_without_being_shown(serve):
    with pytest.raises(SetupError, match=TOKEN_VARIABLE) as raised:
        serve(token="hunter2")
    assert "hunter2" not in str(raised.value)


def test_only_its_own_paths_are_served_and_only_for_reading(serve):
    http = serve()
    assert "default-src 'none'" in http.get("/").getheader("Content-Security-Policy")
    assert http.get("/healthz/?probe=1", "HEAD").status == 200
    assert http.get("/", "POST").status == 405
    assert [http.status(path) for path in ("/static/../site.py", "/api/overview?span=week")] == [404, 400]
    assert http.status("/api/search?text=" + "k" * 1001) == 400


def test_many_viewers_cause_one_question_and_do_not_wait_for_it():
    asked, answer_now = [], threading.Event()

    def ask():
        asked.append(1)
        answer_now.wait(60)
        raise SetupError("no rights")

    cached = Cached(ask, 3600)
    first = threading.Thread(target=cached.get)
    first.start()
    while not asked:
        time.sleep(0.01)
    assert [cached.get() for _ in range(50)] == [{}] * 50
    answer_now.set()
    first.join()
    assert [cached.get() for _ in range(50)] == [{"error": "no rights"}] * 50
    assert asked == [1]


def test_a_worker_without_http_loads_none_of_it():
    script = (
        "import sys, delay_plugin.cli.run; from delay_plugin.worker.worker import Worker;"
        "from delay_plugin.settings import *; Worker(Settings(Cluster('kafka'), ('*',))); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "delay_plugin.worker.engine" in loaded
    assert [name for name in loaded if name.startswith(("delay_plugin.watch", "prometheus", "http.server"))] == []
