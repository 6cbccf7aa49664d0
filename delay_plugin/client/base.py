"""What the two clients share: their settings, their producer and their serializers."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.serialization import MessageField, SerializationContext

from delay_plugin.client.failures import send_error
from delay_plugin.client.headers import DEFAULT_MAX_DELAY, Duration, HeaderBuilder
from delay_plugin.kafka import clients
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.settings import Cluster

Serializer = Callable[[Any, SerializationContext], bytes | str | None]

# As in Java. librdkafka waits five minutes.
_TUNING = {"message.timeout.ms": 120_000}
# Without it a retry could write a timer twice, or behind its own cancel.
_FIXED = {"enable.idempotence": True}


class Producer(Protocol):
    """The part of `confluent_kafka.Producer` that is used.

    `produce` is called as `produce(topic, value, key, headers=[...], on_delivery=callback)`.
    """

    def produce(self, *args: Any, **kwargs: Any) -> object: ...

    def poll(self, timeout: float, /) -> object: ...

    def flush(self, timeout: float, /) -> int: ...


class BaseClient:
    def __init__(
        self,
        bootstrap_servers: str | None = None,
        *,
        producer: Producer | None = None,
        name: str = "delay",
        kafka: Mapping[str, Any] | None = None,
        oauth_callback: Callable[..., Any] | None = None,
        key_serializer: Serializer | None = None,
        value_serializer: Serializer | None = None,
        max_delay: Duration = DEFAULT_MAX_DELAY,
    ) -> None:
        """Give `bootstrap_servers`, with librdkafka settings in `kafka`, or your own `producer`.

        `name` and `max_delay` are the workers' `--name` and `--max-delay`.
        """
        builder = HeaderBuilder(name, max_delay)
        self._build = builder.build
        self._topic = builder.input_topic
        self._key_serializer = key_serializer
        self._value_serializer = value_serializer
        self._serializes = key_serializer is not None or value_serializer is not None
        self._owns_producer = producer is None
        self._closed = False
        if producer is None:
            if not isinstance(bootstrap_servers, str):
                raise TypeError("give bootstrap_servers as text, like 'localhost:9092', or pass producer=")
            producer = self._connect(bootstrap_servers, name, kafka or {}, oauth_callback)
        elif bootstrap_servers is not None or kafka or oauth_callback:
            raise TypeError("a producer has its own settings; leave out bootstrap_servers, kafka and oauth_callback")
        self._producer = producer
        self._start()

    def _connect(
        self, servers: str, name: str, kafka: Mapping[str, Any], oauth_callback: Callable[..., Any] | None
    ) -> Producer:
        settings = {
            option: str(value).lower() if isinstance(value, bool) else str(value) for option, value in kafka.items()
        }
        return clients.producer(Cluster(servers, name, settings, oauth_callback), _TUNING, _FIXED | self._reporting())

    def _reporting(self) -> dict[str, Any]:
        """Settings for the delivery reports of a producer that this client makes."""
        return {}

    def _start(self) -> None:
        raise NotImplementedError

    def _serialize(self, target: str, key: Any, value: Any, headers: list[Header]) -> tuple[Any, Any]:
        """With the target as the topic, which is where Schema Registry takes its subject from."""
        if self._key_serializer is not None and key is not None:
            key = self._key_serializer(key, SerializationContext(target, MessageField.KEY, headers))  # type: ignore[arg-type]
        if self._value_serializer is not None and value is not None:
            value = self._value_serializer(value, SerializationContext(target, MessageField.VALUE, headers))  # type: ignore[arg-type]
        return key, value

    def _explain(self, exception: KafkaException) -> Exception:
        """What to raise when `produce` itself refuses a record."""
        error: KafkaError = exception.args[0]
        if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            return Refusal(Code.TOO_LARGE, "the record is larger than the producer's message.max.bytes; send less")
        # Code that runs a transaction looks for KafkaException, to abort.
        return send_error(self._topic, error) if self._owns_producer else exception
