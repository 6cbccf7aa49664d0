"""What keeps a broker that has just died, and is still listed, from holding up the other targets."""

import threading
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from delay_plugin.core.target import Health
from delay_plugin.kafka import fencing
from delay_plugin.kafka.describe import configs, describe
from delay_plugin.kafka.targets import judge


def topic(in_sync, replicas):
    partition = SimpleNamespace(id=0, leader=SimpleNamespace(id=1), isr=range(in_sync), replicas=range(replicas))
    return SimpleNamespace(partitions=[partition], authorized_operations=None)


def facts(in_sync, replicas, needed):
    return judge("out", topic(in_sync, replicas), {"min.insync.replicas": str(needed)})


@pytest.mark.parametrize(
    ("in_sync", "replicas", "needed", "expected"),
    [(3, 3, 2, False), (2, 3, 2, True), (1, 3, 2, False), (1, 1, 2, False), (2, 2, 2, True)],
)
def test_a_target_needs_every_follower_only_at_its_minimum(in_sync, replicas, needed, expected):
    assert facts(in_sync, replicas, needed).needs_every_follower is expected


@pytest.mark.parametrize(("in_sync", "last_seen"), [([3, 1], Health.READY), ([2, 2, 2, 1], Health.UNAVAILABLE)])
def test_an_abort_waits_only_while_its_marker_could_block_a_broker(monkeypatch, in_sync, last_seen):
    looks, aborted = [facts(count, 3, 2) for count in in_sync], Future()
    monkeypatch.setattr(fencing, "LOOK_EVERY_S", 0)
    monkeypatch.setattr(
        fencing, "abort", lambda _cluster, name, _timeout_s: aborted.set_result((name, looks[0].health))
    )
    targets = SimpleNamespace(get=lambda _: looks[0], refresh=lambda _: looks.pop(0))
    fencing.abort_later(None, "old-id", targets, ["out"])
    assert aborted.result(30) == ("old-id", last_seen)


@pytest.mark.parametrize("question", [describe, configs])
def test_a_question_that_went_to_a_dead_broker_is_put_to_another(question):
    rerouted = threading.Event()

    def answer():
        future = Future()
        if rerouted.is_set():
            future.set_result({})
        return future

    admin = SimpleNamespace(
        connection=SimpleNamespace(answered=True),
        describe_topics=lambda *_, **__: {"out": answer()},
        describe_configs=lambda resources, **_: {resource: answer() for resource in resources},
        list_topics=lambda *_, **__: rerouted.set(),
        result=lambda answer: answer.result(0),
    )
    assert question(admin, ["out"], 60) == {"out": {}}
