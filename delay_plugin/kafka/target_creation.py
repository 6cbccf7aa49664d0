"""Asks for a missing target topic to be created, where that is allowed."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ResourceType
from confluent_kafka.cimpl import NewTopic

from delay_plugin.kafka import clients
from delay_plugin.kafka.describe import configs
from delay_plugin.settings import Settings

TIMEOUT_S = 3.0
# librdkafka asks for one topic a call, so many calls share the round trips.
THREADS = 16


class TargetCreator:
    def __init__(self, settings: Settings, admin: clients.Admin) -> None:
        self._settings = settings
        self._admin = admin
        self._pool = ThreadPoolExecutor(THREADS, "create-target")
        self._asker: clients.Admin | None = None
        # Whether asking creates a topic. None: we have no right to read the broker's settings.
        self.creates: bool | None = None

    def learn(self) -> None:
        """Find out whether the broker creates topics for any producer."""
        if self._settings.create_targets:
            self.creates = True
            return
        admin = self._admin
        broker = str(admin.broker_ids(self._settings.cluster, TIMEOUT_S)[0])
        config = configs(admin, [broker], TIMEOUT_S, ResourceType.BROKER)[broker]
        enabled = None if isinstance(config, KafkaError) else config.get("auto.create.topics.enable")
        self.creates = None if enabled is None else enabled == "true"

    def ask(self, topic: str) -> Future[bool]:
        """Does not block. The result is whether the topic is known to be on its way."""
        if self._asker is None:
            self._asker = clients.admin(self._settings.cluster, {"allow.auto.create.topics": True})
        return self._pool.submit(self._ask, self._asker, topic)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _ask(self, asker: clients.Admin, topic: str) -> bool:
        if self._settings.create_targets:
            # If it fails, the next looks show it.
            with suppress(KafkaException):
                asker.create_topics([NewTopic(topic, -1, -1)], request_timeout=TIMEOUT_S)[topic].result()
            return True
        # The metadata request that a producer sends before its first write.
        error = asker.list_topics(topic, timeout=TIMEOUT_S).topics[topic].error
        if error is None or error.code() == KafkaError.LEADER_NOT_AVAILABLE:
            return True
        return bool(self.creates) and error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
