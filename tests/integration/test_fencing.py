"""A worker is suspended in the middle of a delivery. Another takes over and delivers. Then the first goes on."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from helpers import Deployment
from patched_worker import STEPS, launch_patched, move_clock, wait_until_logged
from waiting_timers import LATER_MS, all_delivered, send_for_later

# So that no timeout does the fence's work.
PATIENT = ("-X", "transaction.timeout.ms=600000")
UNFENCED = [("after poll", "offsets"), ("after offsets", "waiting")]


def hold_and_take_over(broker, folder, step, without):
    with closing(Deployment(broker, folder, partitions=1)) as deployment:
        first = deployment.start()
        sent = send_for_later(deployment)
        first.stop()
        # It reads no input, so it has no position of its own to commit.
        held = launch_patched(deployment, *PATIENT, hold=step, without=without, clock_ms=[LATER_MS])
        wait_until_logged(held, "worker held")
        launch_patched(deployment, disk="b", without=without, clock_ms=[LATER_MS])
        deployment.settle()
        if not without:
            deployment.read().take(len(sent))
        held.thaw()
        wait_until_logged(held, "worker released")
        return sent, all_delivered(deployment)


@pytest.fixture(scope="module")
def stories(broker, tmp_path_factory):
    """They run side by side, since each mostly waits for a session to time out."""
    folder, cases = tmp_path_factory.mktemp("fencing"), [(step, None) for step in STEPS] + UNFENCED
    with ThreadPoolExecutor(3) as pool:
        yield {case: pool.submit(hold_and_take_over, broker, folder, *case) for case in cases}


@pytest.mark.parametrize("step", STEPS)
def test_a_worker_that_was_replaced_repeats_nothing(stories, step):
    sent, delivered = stories[step, None].result()
    assert delivered == sent


@pytest.mark.parametrize(("step", "without"), UNFENCED)
def test_without_either_half_of_the_fence_it_would(stories, step, without):
    sent, delivered = stories[step, without].result()
    assert sorted(delivered) == sorted(sent * 2)


def test_a_killed_workers_open_transaction_is_aborted_and_its_changelog_tail_ignored(deployment):
    worker = launch_patched(deployment, *PATIENT, hold="after produce", clock_ms=[0, LATER_MS])
    wait_until_logged(worker, "partition ready")
    sent = send_for_later(deployment)
    move_clock(worker)
    wait_until_logged(worker, "worker held")
    worker.kill()
    deployment.read(isolation="read_uncommitted").take(len(sent))

    launch_patched(deployment, disk="b", clock_ms=[LATER_MS])
    assert all_delivered(deployment) == sent
