"""Records that did not reach the input topic."""

from dataclasses import dataclass

from confluent_kafka import KafkaError, Message

_ADVICE = {
    KafkaError._MSG_TIMED_OUT: "check the bootstrap servers and security settings, and that a worker has run",
    KafkaError._UNKNOWN_TOPIC: "start a worker, which creates the topic, or check the deployment's name",
    KafkaError.UNKNOWN_TOPIC_OR_PART: "start a worker, which creates the topic, or check the deployment's name",
    KafkaError.MSG_SIZE_TOO_LARGE: "send less, or raise message.max.bytes here and max.message.bytes on the topic",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "grant this client the right to write to the topic",
}


@dataclass(frozen=True, slots=True)
class Failure:
    """A record that Kafka did not confirm. After a timeout it may have been written all the same."""

    error: KafkaError
    key: bytes | None
    value: bytes | None

    @classmethod
    def of(cls, error: KafkaError, message: Message) -> Failure:
        return cls(error, message.key(), message.value())


class SendError(Exception):
    """Kafka did not confirm `count` records. `failures` has the first of them."""

    def __init__(self, message: str, count: int = 1, failures: tuple[Failure, ...] = ()) -> None:
        super().__init__(message)
        self.count = count
        self.failures = failures


def send_error(topic: str, error: KafkaError, count: int = 1, failures: tuple[Failure, ...] = ()) -> SendError:
    records = "a record" if count == 1 else f"{count} records"
    advice = _ADVICE.get(error.code())
    text = f"Kafka did not confirm {records} for {topic}: {error.str()}" + (f"; {advice}" if advice else "")
    return SendError(text, count, failures)
