"""The state folder is only a cache, and the clock is only a clock."""

import resource
import shutil

import pytest
from helpers import now_ms, values
from patched_worker import HOUR_MS, launch_patched, move_clock, wait_until_logged
from waiting_timers import LATER_MS, all_delivered, send_for_later


@pytest.fixture
def sent(deployment):
    """Timers that wait in the changelog and, flushed, in the folder of a worker that has stopped."""
    worker = deployment.start()
    sent = send_for_later(deployment, 3000)
    assert worker.stop() == 0
    return sent


def damage(deployment, *patterns):
    paths = [path for pattern in patterns for path in (deployment.folder / "a").rglob(pattern) if path.is_file()]
    assert paths
    for path in paths:
        with path.open("r+b") as file:
            file.write(b"\xa5" * path.stat().st_size)


@pytest.mark.parametrize("pattern", ["*", "*.sst", "*.json"])
def test_a_folder_that_is_damaged_at_the_start_is_rebuilt(deployment, sent, pattern):
    damage(deployment, pattern)
    launch_patched(deployment, clock_ms=[LATER_MS])
    assert all_delivered(deployment) == sent


def test_a_folder_that_is_damaged_under_a_running_worker_is_rebuilt(deployment, sent):
    worker = launch_patched(deployment, clock_ms=[0, LATER_MS])
    deployment.settle(watch=worker)
    damage(deployment, "*.blob")
    move_clock(worker)
    assert all_delivered(deployment) == sent
    assert "rebuilding the state folder" in worker.output


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_ends_the_worker_with_a_plain_message_and_loses_nothing(deployment):
    worker = deployment.start()
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
    sent = send_for_later(deployment, 1000, settle=False)
    assert worker.wait() == 1
    assert "Cannot write to the state folder" in worker.output
    assert "Traceback" not in worker.output
    launch_patched(deployment, clock_ms=[LATER_MS])
    assert all_delivered(deployment) == sent


def test_two_workers_with_copies_of_one_folder_stop_fencing_each_other(deployment, sent):
    shutil.copytree(deployment.folder / "a", deployment.folder / "b")
    workers = [launch_patched(deployment, disk=disk, clock_ms=[0, LATER_MS]) for disk in "ab"]
    for worker in workers:
        wait_until_logged(worker, "partition ready")
    deployment.settle()
    identities = {(deployment.folder / disk / deployment.name / "identity.json").read_text() for disk in "ab"}
    assert len(identities) == 2
    for worker in workers:
        move_clock(worker)
    assert all_delivered(deployment) == sent


def test_after_a_clock_that_was_a_day_ahead_is_put_right_new_timers_are_on_time(deployment):
    worker = launch_patched(deployment, clock_ms=[24 * HOUR_MS, 0])
    wait_until_logged(worker, "partition ready")
    deployment.send(b"before", b"k", ms=HOUR_MS, id="a")
    reader = deployment.read()
    reader.take(1)
    move_clock(worker)
    due_ms = now_ms() + 1500
    deployment.send(b"not yet", b"k", ms=HOUR_MS)
    deployment.send(b"plain", b"k", until=due_ms)
    deployment.send(b"named", b"k", until=due_ms, id="b")
    deployment.flush()
    records = reader.take(3, then_s=0.5)
    assert values(records) == [b"before", b"plain", b"named"]
    assert records[1].seen_ms >= due_ms
