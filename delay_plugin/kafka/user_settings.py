"""Which librdkafka settings a user may give, and which kind of client each is for."""

from collections.abc import Iterable
from enum import Enum
from typing import Any

from delay_plugin.errors import SetupError


class Kind(Enum):
    PRODUCER = "producer"
    CONSUMER = "consumer"
    ADMIN = "admin"


# Two names for one setting would slip past both the refusals and the order of precedence.
_ALIASES = {
    "metadata.broker.list": "bootstrap.servers",
    "sasl.mechanisms": "sasl.mechanism",
    "request.required.acks": "acks",
    "queue.buffering.max.ms": "linger.ms",
    "compression.codec": "compression.type",
    "message.send.max.retries": "retries",
    "delivery.timeout.ms": "message.timeout.ms",
    "max.in.flight.requests.per.connection": "max.in.flight",
    "fetch.message.max.bytes": "max.partition.fetch.bytes",
    "auto.commit.enable": "enable.auto.commit",
}

# setting: (the values that agree with ours, why no other will do)
_RESERVED: dict[str, tuple[tuple[str, ...], str]] = {
    "acks": (("all", "-1"), "a record that not every in-sync replica has can be lost"),
    "enable.idempotence": (("true",), "a retry could repeat or reorder records"),
    "isolation.level": (("read_committed",), "aborted records would be taken for real ones"),
    "enable.auto.commit": (("false",), "offsets are committed in the same transaction as the timers"),
    "enable.auto.offset.store": (("false",), "offsets are committed in the same transaction as the timers"),
    "auto.offset.reset": (("earliest", "smallest", "beginning"), "records could be skipped"),
    "allow.auto.create.topics": (("false",), "a deleted changelog would come back empty and with the wrong settings"),
    "partition.assignment.strategy": (("cooperative-sticky",), "partitions that do not move must keep delivering"),
    "group.protocol": (("classic",), "workers hand partitions over by the classic protocol"),
    "group.id": ((), "the group is named by --name"),
    "group.instance.id": ((), "workers that share it would fence each other"),
    "transactional.id": ((), "each worker needs its own, and keeps it in its state folder"),
    "enable.partition.eof": ((), "it changes how the end of a topic is found"),
    "delivery.report.only.error": ((), "failed records are found by their reports"),
}

_JAVA = {
    "sasl.jaas.config": "Use sasl.username and sasl.password; for tokens, --oauth-callback.",
    "sasl.client.callback.": "Use sasl.mechanism=OAUTHBEARER with --oauth-callback.",
    "sasl.login.": "Use sasl.oauthbearer.method=oidc, or --oauth-callback.",
    "ssl.truststore.": "Export the certificate authority as PEM and name the file in ssl.ca.location.",
    "ssl.keystore.type": "Remove it. ssl.keystore.location takes PKCS#12; for PEM, use ssl.certificate.location and "
    "ssl.key.location.",
    "max.request.size": "Use message.max.bytes.",
    "buffer.memory": "Use queue.buffering.max.kbytes.",
    "fetch.max.wait.ms": "Use fetch.wait.max.ms.",
    "key.serializer": "Remove it.",
    "value.serializer": "Remove it.",
    "key.deserializer": "Remove it.",
    "value.deserializer": "Remove it.",
}

# By prefix. librdkafka warns about each setting that is given to the wrong kind of client.
_ONLY_FOR = {
    Kind.PRODUCER: (
        *("acks", "batch.", "compression.", "delivery.", "enable.gapless.", "enable.idempotence", "linger.ms"),
        *("message.timeout.ms", "partitioner", "queue.buffering.", "queuing.strategy", "request.timeout.ms"),
        *("retries", "sticky.partitioning.", "transaction"),
    ),
    Kind.CONSUMER: (
        *("auto.commit.", "auto.offset.", "check.crcs", "consume.", "coordinator.", "enable.auto.", "fetch."),
        *("enable.partition.eof", "group.", "heartbeat.", "isolation.level", "max.partition.fetch.", "max.poll."),
        *("offset.store.", "partition.assignment.", "queued.", "session.timeout.ms"),
    ),
}


def canonical(key: str) -> str:
    # librdkafka also takes each topic-level setting with "topic." in front.
    if not key.startswith(("topic.metadata.", "topic.blacklist")):
        key = key.removeprefix("topic.")
    return _ALIASES.get(key, key)


def applies_to(kind: Kind, key: str) -> bool:
    return not any(key.startswith(prefixes) for owner, prefixes in _ONLY_FOR.items() if owner is not kind)


def refuse_java_setting(key: str) -> None:
    for prefix, fix in _JAVA.items():
        if key.startswith(prefix):
            raise SetupError(f"{key} is a setting of Kafka's Java client; delay-plugin takes librdkafka's. {fix}")


def check_user_settings(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The settings under their canonical names. Of a repeated one the last counts."""
    settings = {canonical(key): value for key, value in pairs}
    if "sasl.mechanism" in settings:
        # librdkafka ignores case in its other keywords.
        settings["sasl.mechanism"] = settings["sasl.mechanism"].upper()
    for key, value in settings.items():
        refuse_java_setting(key)
        if key in _RESERVED:
            agreeing, reason = _RESERVED[key]
            if str(value).lower() not in agreeing:
                raise SetupError(f"The Kafka setting {key}={value} is refused: {reason}. Remove it.")
    return settings
