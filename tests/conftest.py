"""Fixtures for tests on a real broker. helpers.py describes `Deployment`."""

from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("helpers")

from helpers import Deployment  # noqa: E402

from delay_plugin.dev.kafka import LocalKafka  # noqa: E402
from delay_plugin.testing.broker import Broker  # noqa: E402


@pytest.fixture(scope="session")
def broker(delay_broker):
    """The `Broker` behind the `delay_kafka` fixture. All tests share it: to stop or secure one, use `own_kafka`."""
    return delay_broker


@pytest.fixture
def deployment(broker, tmp_path):
    """A fresh `Deployment` on the shared broker, with no worker yet."""
    with closing(Deployment(broker, tmp_path)) as fresh:
        yield fresh
    broker.delete_topics(topic for topic in broker.topics() if fresh.name in topic)


@pytest.fixture
def own_kafka(tmp_path_factory):
    """`own_kafka(brokers=3, ...)` starts a `LocalKafka`, with its options, for this test alone."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(LocalKafka(tmp_path_factory.mktemp("kafka"), **options))


@pytest.fixture
def deploy_on(own_kafka, tmp_path):
    """`deploy_on(kafka)` is a fresh `Deployment` on a `LocalKafka`.

    Workers connect to `kafka.address`, or to `address` if given. The test's own clients use the direct listener.
    """

    def deploy(kafka, address=None, partitions=2):
        broker = Broker(address or kafka.address, {"bootstrap.servers": kafka.direct_address})
        return stack.enter_context(closing(Deployment(broker, tmp_path, partitions)))

    with ExitStack() as stack:
        yield deploy
