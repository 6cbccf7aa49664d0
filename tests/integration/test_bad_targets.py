"""A target goes bad after its timers were accepted. The usual target must not notice."""

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic
from helpers import values, wait_for
from patched_worker import HOUR_MS, launch_patched, move_clock, wait_until_logged
from waiting_timers import all_delivered, send_for_later

# The timers become due, and then have been retried for long enough.
CLOCK_MS = [0, 2 * HOUR_MS, 9 * HOUR_MS]


def start(deployment):
    worker = launch_patched(deployment, "--retry-for", "5h", clock_ms=CLOCK_MS)
    wait_until_logged(worker, "partition ready")
    return worker


def configure(deployment, topic, name, value):
    entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    deployment.broker.admin.incremental_alter_configs([resource])[resource].result()
    # A broker applies a setting a moment after the controller has taken it.
    wait_for(name, lambda: deployment.broker.admin.describe_configs([resource])[resource].result()[name].value == value)


def codes(letters):
    return [(letter.value, letter.header("delayed-error")) for letter in letters]


def test_a_deleted_target_is_retried_until_it_is_back_or_the_time_is_up(deployment):
    worker = start(deployment)
    back, gone = deployment.create_target("back"), deployment.create_target("gone")
    for target in (back, gone):
        deployment.send(b"warm", target=target, ms=0)
        deployment.send(b"waited", target=target, ms=HOUR_MS)
    sent = send_for_later(deployment)
    deployment.broker.delete_topics([back, gone])
    move_clock(worker)
    assert all_delivered(deployment) == sent

    deployment.create_target("back")
    assert values(deployment.read(back).take(1, then_s=0.5)) == [b"waited"]
    assert deployment.dead_letters(0, then_s=0.5) == []
    move_clock(worker)
    assert codes(deployment.dead_letters(1, then_s=0.5)) == [(b"waited", "target-rejected")]


@pytest.mark.parametrize(
    ("setting", "key", "value", "code"),
    [
        (("max.message.bytes", "2000"), b"k", b"x" * 5000, "too-large"),
        (("cleanup.policy", "compact"), None, b"keyless", "target-rejected"),
    ],
    ids=["size", "null key"],
)
def test_a_record_that_the_target_has_come_to_refuse_harms_only_itself(deployment, setting, key, value, code):
    worker = start(deployment)
    picky, neighbours = deployment.create_target("picky", 1), [b"%d" % number for number in range(200)]
    for neighbour in neighbours:
        deployment.send(neighbour, b"k", target=picky, ms=HOUR_MS, input_partition=0)
        if neighbour == b"100":
            deployment.send(value, key, target=picky, ms=HOUR_MS, input_partition=0)
    sent = send_for_later(deployment)
    configure(deployment, picky, *setting)
    move_clock(worker)
    assert all_delivered(deployment) == sent
    assert values(deployment.read(picky).take(len(neighbours))) == neighbours
    move_clock(worker)
    assert codes(deployment.dead_letters(1, then_s=0.5)) == [(value, code)]


def test_a_target_with_a_small_size_limit_takes_a_burst_of_small_records(deployment):
    deployment.target = deployment.create_target("small", 1, {"max.message.bytes": "1000"})
    worker = start(deployment)
    sent = send_for_later(deployment, 1000)
    move_clock(worker)
    assert all_delivered(deployment) == sent


def test_a_target_with_no_leader_or_too_few_replicas_waits_alone_and_for_ever(own_kafka, deploy_on):
    # The deployment's topics and Kafka's own live on the broker that stays.
    alone = ("default.replication.factor", "offsets.topic.replication.factor")
    kafka = own_kafka(brokers=2, settings=dict.fromkeys((*alone, "transaction.state.log.replication.factor"), 1))
    kafka.brokers[1].stop()
    deployment = deploy_on(kafka)
    worker = start(deployment)
    sent = send_for_later(deployment)
    kafka.brokers[1].start()
    placed = {deployment.target_name("leaderless"): [2], deployment.target_name("thin"): [1, 2]}
    for target, replicas in placed.items():
        topic = NewTopic(target, 1, replica_assignment=[replicas], config={"min.insync.replicas": str(len(replicas))})
        deployment.broker.admin.create_topics([topic])[target].result()
        deployment.send(b"warm", target=target, ms=0)
        deployment.send(b"waited", target=target, ms=HOUR_MS)
        deployment.read(target).take(1)
    deployment.settle()

    # The cluster lists a killed broker for some seconds more, so the worker does send to it.
    kafka.brokers[1].kill()
    move_clock(worker)
    assert all_delivered(deployment) == sent
    move_clock(worker)
    deployment.settle()
    kafka.brokers[1].start()
    for target in placed:
        assert values(deployment.read(target).take(2, 120, then_s=0.5)) == [b"warm", b"waited"]
    assert deployment.dead_letters(0, then_s=0.5) == []
