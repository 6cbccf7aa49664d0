"""Signals, exit statuses and `--processes`."""

import signal

import psutil
import pytest
from helpers import free_port, values, wait_for

from delay_plugin.worker.processes import CHILD_GRACE_S


def workers_of(parent):
    """Its children, apart from multiprocessing's own helper."""
    return [child for child in psutil.Process(parent.pid).children() if "spawn_main" in " ".join(child.cmdline())]


def all_gone(processes):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return wait_for("the children to end", lambda: not any(map(running, processes)), CHILD_GRACE_S + 20)


@pytest.mark.parametrize(("processes", "number"), [(1, signal.SIGINT), (2, signal.SIGTERM)])
def test_a_signal_ends_a_worker_that_waits_for_kafka(deployment, processes, number):
    worker = deployment.launch("-b", f"127.0.0.1:{free_port()}", "--processes", processes)
    wait_for("word of the outage", lambda: "Connection refused" in worker.output)
    worker.signal(number)
    assert worker.wait() == 0
    assert "Traceback" not in worker.output


def test_processes_keep_separate_folders_and_die_with_their_parent(deployment):
    parent = deployment.start("--processes", 2)
    wait_for("the second folder", (deployment.folder / "a" / "process-1").is_dir)
    children = workers_of(parent)
    assert len(children) == 2
    deployment.send(b"waiting", for_="3s")
    deployment.settle()

    parent.signal(signal.SIGKILL)
    assert all_gone(children)
    alone = deployment.start()
    assert values(deployment.read().take(1)) == [b"waiting"]
    assert alone.stop() == 0


def test_a_child_that_fails_ends_them_all(deployment):
    parent = deployment.launch("--processes", 2)
    children = wait_for("both children", lambda: len(found := workers_of(parent)) == 2 and found)
    children[1].kill()
    assert parent.wait() == 1
    assert all_gone(children)
    assert "ended with status -9" in parent.output


@pytest.mark.parametrize("processes", [1, 2])
def test_a_wrong_topic_ends_the_command_with_the_fix(deployment, processes):
    deployment.broker.create_topic(deployment.changelog, 2)
    worker = deployment.launch("--processes", processes)
    assert worker.wait() == 1
    assert "--add-config cleanup.policy=compact" in worker.output
    assert "Traceback" not in worker.output
