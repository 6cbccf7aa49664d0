"""The only place where Kafka clients are made.

A client's settings are, from weakest to strongest: the defaults here, the caller's `tuning`, the user's settings, and
the caller's `fixed`. Logs wait in a client's queue until it is polled: producers and consumers by their owners, an
admin client by a thread of its own.
"""

import threading
import time
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from types import MappingProxyType
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicCollection
from confluent_kafka.admin import AdminClient

from delay_plugin.errors import SetupError
from delay_plugin.kafka.client_logs import CLIENT_LOG
from delay_plugin.kafka.connection import Connection
from delay_plugin.kafka.oauth import oauth_settings
from delay_plugin.kafka.user_settings import Kind, applies_to, canonical, check_user_settings
from delay_plugin.settings import Cluster

POLL_S = 0.25
# Long enough that a client with the right settings has been answered, or told why not.
POLLS_BEFORE_PROBE = 6
# About this many seconds, which is longer than a client takes to give up on a broker that hangs.
MISSES_BEFORE_STRANDED = 12

_NOTHING: Mapping[str, Any] = MappingProxyType({})
_DEFAULTS = {
    "client.id": "delay-plugin",
    # A deployment's topic must never come into being with the broker's default settings.
    "allow.auto.create.topics": False,
    # The default of ten seconds would be added to every outage.
    "reconnect.backoff.max.ms": 1000,
    "socket.keepalive.enable": True,
    # Puts a key where Java's producer would. librdkafka's own default is CRC32.
    "partitioner": "murmur2_random",
    "enable.idempotence": True,
    "enable.auto.commit": False,
    "isolation.level": "read_committed",
}


class Admin(AdminClient):
    """An admin client that can tell a cluster that refuses it from one that does not answer."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.connection = Connection(config)
        config = {**config, "error_cb": self.connection.note}
        super().__init__(config)
        self._config: dict[str, Any] = config
        self._unanswered = False
        self._misses = 0
        # Set once this client gets no answers although a new one does. Its owner must then replace it.
        self.is_stranded = False
        threading.Thread(target=_poll_while_used, args=(weakref.ref(self),), name="admin-poll", daemon=True).start()

    def result[T](self, future: Future[T]) -> T:
        """The future's result. Raises SetupError as soon as the cluster turns this client away."""
        polls = 0
        while not wait([future], POLL_S).done:
            self.connection.raise_if_refused()
            if (polls := polls + 1) == POLLS_BEFORE_PROBE:
                self.connection.check_protocol()
        error = future.exception()
        # Negative codes are librdkafka's own; the others are a broker's answer.
        if isinstance(error, KafkaException) and error.args[0].code() < 0:
            self._unanswered = True
            raise KafkaException(self.connection.explain(error.args[0]))
        self.connection.answered = True
        return future.result()

    def broker_ids(self, cluster: Cluster, timeout_s: float) -> list[int]:
        # Not `describe_cluster`: librdkafka aborts the process if the answer to that has no brokers.
        if brokers := self.list_topics(cluster.input_topic, timeout=timeout_s).brokers:
            return list(brokers)
        raise KafkaException(KafkaError(KafkaError._ALL_BROKERS_DOWN))

    def serve(self) -> None:
        self.poll(0)
        # Every request goes to the one broker that the last metadata named. If that broker is gone, librdkafka
        # keeps waiting for it until its next routine refresh, minutes later. New metadata names another.
        if not self._unanswered or self.is_stranded:
            return
        if _is_answered(self):
            self._unanswered, self._misses = False, 0
            return
        self._misses += 1
        # After an outage, an admin client has been seen to stay deaf for good.
        if self.connection.answered and self._misses % MISSES_BEFORE_STRANDED == 0:
            fresh = AdminClient({key: value for key, value in self._config.items() if key != "error_cb"})
            self.is_stranded = _is_answered(fresh) and not any(_is_answered(self) for _ in range(3))


def _is_answered(client: AdminClient) -> bool:
    try:
        client.poll(0)
        return bool(client.list_topics(timeout=1).brokers)
    except KafkaException:
        return False


def producer(cluster: Cluster, tuning: Mapping[str, Any] = _NOTHING, fixed: Mapping[str, Any] = _NOTHING) -> Producer:
    return _make(Producer, Kind.PRODUCER, cluster, tuning, fixed)


def consumer(cluster: Cluster, tuning: Mapping[str, Any] = _NOTHING, fixed: Mapping[str, Any] = _NOTHING) -> Consumer:
    """A consumer with the deployment's group id, unless the caller gives another."""
    return _make(Consumer, Kind.CONSUMER, cluster, {"group.id": cluster.group, **tuning}, fixed)


def admin(cluster: Cluster, tuning: Mapping[str, Any] = _NOTHING) -> Admin:
    # A broker that hangs keeps its connections open. Until this timeout the client would ask no other.
    return _make(Admin, Kind.ADMIN, cluster, {"socket.timeout.ms": 10_000, **tuning}, _NOTHING)


def check_connection(cluster: Cluster, timeout_s: float = 10) -> Admin:
    """A connected admin client. Raises SetupError if the cluster refuses us, KafkaException if it does not answer."""
    client = admin(cluster)
    topic = cluster.input_topic
    try:
        client.result(client.describe_topics(TopicCollection([topic]), request_timeout=timeout_s)[topic])
    except KafkaException as failure:
        # That the topic is missing or hidden is an answer too.
        if failure.args[0].code() < 0:
            raise
    return client


def client_config(
    kind: Kind, cluster: Cluster, tuning: Mapping[str, Any] = _NOTHING, fixed: Mapping[str, Any] = _NOTHING
) -> dict[str, Any]:
    user = check_user_settings(cluster.kafka.items())
    layers = (_DEFAULTS, tuning, user, fixed)
    config = {canonical(key): value for layer in layers for key, value in layer.items()}
    config = {key: value for key, value in config.items() if applies_to(kind, key)}
    config["bootstrap.servers"] = cluster.bootstrap_servers
    config.setdefault("logger", CLIENT_LOG)
    return config | oauth_settings(config, cluster.oauth_callback)


def _make[T](
    build: Callable[[dict[str, Any]], T],
    kind: Kind,
    cluster: Cluster,
    tuning: Mapping[str, Any],
    fixed: Mapping[str, Any],
) -> T:
    try:
        return build(client_config(kind, cluster, tuning, fixed))
    except KafkaException as failure:
        error = failure.args[0]
        if error.code() != KafkaError._INVALID_ARG:
            raise
        raise SetupError(f"The Kafka settings are wrong: {error.str()}. Check --kafka-config and -X.") from None


def _poll_while_used(reference: weakref.ref[Admin]) -> None:
    while (client := reference()) is not None:
        try:
            client.serve()
        except RuntimeError:  # Its owner closed it.
            return
        del client
        time.sleep(POLL_S)
