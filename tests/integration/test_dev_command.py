import re
import signal
import socket
import subprocess
import urllib.request
from contextlib import closing

import psutil
import pytest
from helpers import DELAY_PLUGIN, free_port, wait_for

from delay_plugin.dev.ports import is_free
from delay_plugin.dev.process import Process
from delay_plugin.testing.broker import Broker, Reader


@pytest.fixture
def scratch(tmp_path):
    """Where the commands keep their temporary files."""
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def launch(tmp_path, scratch):
    started = []

    def launch_command(*arguments):
        started.append(Process([*DELAY_PLUGIN, *map(str, arguments)], tmp_path / "log", {"TMPDIR": str(scratch)}))
        return started[-1]

    yield launch_command
    for process in started:
        process.kill()
        print(process.output)


def folders(scratch):
    return [path for path in scratch.glob("delay-plugin-*") if path.is_dir()]


def test_the_demo_shows_every_record_once_around_a_kill_and_cleans_up(launch, scratch):
    demo = launch("demo")
    assert demo.wait(240) == 0
    before, after = (re.findall(r"in (\d+)s +arrived .* \d+ ms late", half) for half in demo.output.split("SIGKILL"))
    assert before[:3] == ["2", "3", "4"]
    assert before + after == ["2", "3", "4", "12", "13", "14"]
    assert folders(scratch) == []


def test_dev_delivers_what_its_hint_sends_and_leaves_nothing_behind(launch, scratch):
    port, http_port = free_port(), free_port()
    dev = launch("dev", "--port", port, "--http", f"127.0.0.1:{http_port}")
    wait_for("dev to be ready", lambda: "Try:" in dev.output or not dev.alive, 240)
    hint = re.search(r"Try: delay-plugin (.*)", dev.output)[1]
    broker = Broker(f"127.0.0.1:{port}")
    assert "orders" in broker.topics()
    subprocess.run([*DELAY_PLUGIN, *hint.split()], check=True, timeout=60)

    with closing(Reader(broker, "orders")) as reader:
        assert reader.take(1)[0].value == b"hello"
    with urllib.request.urlopen(f"http://127.0.0.1:{http_port}/readyz", timeout=30) as response:
        assert response.status == 200

    children = psutil.Process(dev.pid).children()
    dev.signal(signal.SIGINT)
    assert dev.wait() == 0
    assert [child for child in children if child.is_running()] == []
    assert is_free(port)
    assert folders(scratch) == []


@pytest.mark.parametrize("option", ["--port", "--http"])
def test_dev_says_which_option_moves_a_taken_port(launch, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = {"--port": free_port(), "--http": free_port(), option: taken.getsockname()[1]}
        dev = launch("dev", "--port", ports["--port"], "--http", f"127.0.0.1:{ports['--http']}")
        assert dev.wait() == 1
    assert re.fullmatch(rf"Error: .*{ports[option]}.* taken.*{option}\.\n", dev.output)
