"""Someone deletes, recreates, grows or trims the deployment's own topics."""

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions
from helpers import values, wait_for
from patched_worker import launch_patched, move_clock, wait_until_logged
from waiting_timers import LATER_MS, all_delivered, send_for_later

STAMPED = {"message.timestamp.type": "LogAppendTime"}


def recreate(deployment, topic, partitions, config):
    deployment.broker.delete_topics([topic])
    deployment.broker.create_topic(topic, partitions, config)
    # The old producer would go on with the old topic's sequence numbers.
    deployment.producer = deployment.broker.producer()


def refusal(worker):
    assert worker.wait() == 1
    assert "Traceback" not in worker.output
    return worker.output


def stored_bytes(deployment):
    return sum(path.stat().st_size for path in (deployment.folder / "a").rglob("*") if path.suffix in (".sst", ".blob"))


def test_a_recreated_changelog_is_refused_by_every_worker_and_the_disk_is_kept(deployment):
    worker = deployment.start()
    deployment.send(b"once", ms=0)
    send_for_later(deployment, 1000)
    recreate(deployment, deployment.changelog, 2, {"cleanup.policy": "compact"})
    assert "was deleted while this worker ran" in refusal(worker)
    assert "is a copy of another" in refusal(deployment.launch())
    assert "deleted and created again" in refusal(deployment.launch(disk="new"))
    assert stored_bytes(deployment) > 100_000
    reader = deployment.read()
    assert values(reader.take(1, then_s=0.5)) == [b"once"]

    # The runbook's way to start afresh.
    admin = deployment.broker.admin
    wait_for("an empty group", lambda: not admin.delete_consumer_groups([deployment.name])[deployment.name].exception())
    deployment.broker.delete_topics([deployment.changelog])
    deployment.launch(disk="afresh")
    first, again = reader.take(2)
    assert first.header("delayed-delivery-id") == again.header("delayed-delivery-id")


def test_a_deleted_changelog_ends_the_worker_and_is_not_made_again(deployment):
    worker = deployment.start()
    send_for_later(deployment, 1000)
    deployment.broker.delete_topics([deployment.changelog])
    assert "was deleted while this worker ran" in refusal(worker)
    assert deployment.changelog not in deployment.broker.topics()
    assert stored_bytes(deployment) > 100_000


def test_a_changelog_that_lost_records_is_refused(deployment):
    deployment.partitions = 1
    config = {"cleanup.policy": "compact,delete", "retention.ms": "-1"}
    deployment.broker.create_topic(deployment.changelog, 1, config)
    worker = deployment.start()
    send_for_later(deployment)
    worker.stop()
    trim(deployment, deployment.changelog)
    assert "lacks records" in refusal(deployment.launch(disk="new"))


def trim(deployment, topic):
    for deletion in deployment.broker.admin.delete_records([TopicPartition(topic, 0, -1)]).values():
        deletion.result()


@pytest.mark.parametrize("count", [2, 300], ids=["short of the old offset", "past the old offset"])
def test_a_recreated_input_is_read_once_from_its_start_and_old_timers_stay(deployment, count):
    deployment.partitions = 1
    worker = launch_patched(deployment, clock_ms=[0, LATER_MS])
    wait_until_logged(worker, "partition ready")
    old, new = send_for_later(deployment), [b"new %d" % number for number in range(count)]
    # It gets no chance to see the topic missing or short.
    worker.freeze()
    recreate(deployment, deployment.input, 1, STAMPED)
    for value in new:
        deployment.send(value, b"k", ms=0)
    deployment.flush()
    worker.thaw()
    wait_until_logged(worker, "created anew")
    deployment.settle()
    move_clock(worker)
    assert all_delivered(deployment) == new + old
    ids = [record.header("delayed-delivery-id") for record in deployment.read().take(len(new + old))]
    assert len(set(ids)) == len(ids)


def test_partitions_that_are_added_to_the_input_are_served(deployment):
    worker = deployment.start()
    deployment.broker.admin.create_partitions([NewPartitions(deployment.input, 5)])[deployment.input].result()
    wait_until_logged(worker, "partition ready", 5)
    deployment.producer = deployment.broker.producer()
    deployment.settle(watch=worker)
    assert deployment.broker.topics()[deployment.changelog] == 5


def test_an_input_with_fewer_partitions_is_refused(deployment):
    worker = deployment.start()
    recreate(deployment, deployment.input, 1, STAMPED)
    assert "--partitions 2" in refusal(worker)


def test_input_that_retention_removed_unread_is_logged_as_a_gap(deployment):
    deployment.partitions = 1
    worker = deployment.start()
    sent = send_for_later(deployment)
    worker.stop()
    deployment.send(b"removed", b"k", ms=0)
    deployment.flush()
    trim(deployment, deployment.input)
    worker = launch_patched(deployment, clock_ms=[LATER_MS])
    assert all_delivered(deployment) == sent
    assert "gap in the input" in worker.output


def test_a_recreated_control_topic_harms_no_timer(deployment):
    worker = launch_patched(deployment, clock_ms=[0, LATER_MS])
    wait_until_logged(worker, "partition ready")
    deployment.send(None, b"k", action="cancel", id="unknown")
    sent = send_for_later(deployment)
    recreate(deployment, deployment.control, 1, {})
    wait_until_logged(worker, "created anew")
    move_clock(worker)
    assert all_delivered(deployment) == sent
