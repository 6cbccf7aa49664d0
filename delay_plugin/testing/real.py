"""What the `delay_kafka` fixture gives: a worker on a real broker."""

import time
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

from delay_plugin.client.synchronous import DelayClient
from delay_plugin.dev.process import wait_for
from delay_plugin.dev.worker import start_worker
from delay_plugin.settings import Cluster
from delay_plugin.testing.broker import Broker, Reader, Record


class DelayKafka:
    """A deployment with a name of its own. Any target is allowed, and created on use.

    `client` schedules on it. Other clients need `bootstrap_servers`, and `name` or `input_topic`.
    """

    def __init__(self, broker: Broker, folder: Path) -> None:
        cluster = Cluster(broker.address, f"delay-{uuid.uuid4().hex[:8]}")
        self.bootstrap_servers = broker.address
        self.name = cluster.name
        self.input_topic = cluster.input_topic
        self._dlq_topic = cluster.dlq_topic
        self._broker = broker
        self._readers: dict[str, Reader] = {}
        with ExitStack() as stack:
            # Tests reuse target names, and none may see another's records.
            earlier = broker.topics().keys()
            stack.callback(lambda: broker.delete_topics(t for t in broker.topics() - earlier if not t.startswith("__")))
            worker = start_worker(cluster, folder / "state", folder / "worker.log")
            stack.callback(lambda: print(f"The worker's log:\n{worker.output}"))
            stack.callback(worker.kill)
            self.client = stack.enter_context(DelayClient(broker.address, name=cluster.name))
            self._cleanup = stack.pop_all()

    def create_topic(self, name: str, partitions: int = 1) -> str:
        """For a topic that the code under test subscribes to before anything is delivered."""
        return self._broker.create_topic(name, partitions)

    def delivered(self, topic: str, count: int = 1, timeout_s: float = 30) -> list[Record]:
        """Wait until `topic` has at least `count` committed records and return them all, or raise `TimeoutError`."""
        self.client.flush()
        deadline = time.monotonic() + timeout_s
        try:
            return self._reader(topic, timeout_s).take(count, max(0.1, deadline - time.monotonic()))
        except TimeoutError as error:
            letters = self._reader(self._dlq_topic, timeout_s).during(0.5)
            reasons = (f"\nDead letter: {letter.header('delayed-error-message')}" for letter in letters[:5])
            raise TimeoutError(f"{error}{''.join(reasons)}") from None

    def dead_letters(self, count: int = 1, timeout_s: float = 30) -> list[Record]:
        """As `delivered`, for the dead-letter topic."""
        return self.delivered(self._dlq_topic, count, timeout_s)

    def close(self) -> None:
        self._cleanup.close()

    def _reader(self, topic: str, timeout_s: float) -> Reader:
        if topic not in self._readers:
            wait_for(
                f"topic {topic}, which nothing has been scheduled for",
                lambda: topic in self._broker.topics(),
                timeout_s,
            )
            self._readers[topic] = self._cleanup.enter_context(closing(Reader(self._broker, topic)))
        return self._readers[topic]
