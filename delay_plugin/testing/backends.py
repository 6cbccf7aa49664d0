"""Where the tests' Kafka comes from: a container, or Apache's jars."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from delay_plugin.dev.jars import kafka_version
from delay_plugin.dev.kafka import LocalKafka, broker_settings
from delay_plugin.dev.ports import LOOPBACK, free_port
from delay_plugin.errors import SetupError


def choose(wanted: str) -> tuple[str, str]:
    """Turn `auto`, `container` or `jars` into one of the last two, and the reason."""
    if wanted == "jars":
        return "jars", "as asked"
    obstacle = _docker_obstacle()
    if obstacle is None:
        return "container", "a Docker engine answers"
    if wanted == "container":
        raise SetupError(f"Kafka was asked for in a container, but {obstacle}. Fix that, or use --delay-kafka=jars.")
    return "jars", obstacle


def _docker_obstacle() -> str | None:
    try:
        from testcontainers.core.docker_client import DockerClient
    except ImportError:
        return "testcontainers is not installed; it comes with the `testing` extra"
    try:
        with closing(DockerClient(timeout=5).client) as client:
            client.ping()
    except Exception:
        return "no Docker engine answers"
    return None


def container_environment(port: int) -> dict[str, str]:
    """Settings for the `apache/kafka` image, whose port `port` is published under the same number."""
    settings = broker_settings() | {
        "node.id": 1,
        "process.roles": "broker,controller",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": "1@localhost:9093",
        "inter.broker.listener.name": "DIRECT",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,DIRECT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "listeners": f"PLAINTEXT://:{port},DIRECT://:9094,CONTROLLER://:9093",
        "advertised.listeners": f"PLAINTEXT://{LOOPBACK}:{port},DIRECT://localhost:9094",
    }
    return {"KAFKA_" + name.upper().replace(".", "_"): str(value) for name, value in settings.items()}


@contextmanager
def running_kafka(backend: str, folder: Path) -> Iterator[str]:
    """Run one broker and give its address."""
    if backend == "jars":
        with LocalKafka(folder) as kafka:
            yield kafka.address
        return

    # testcontainers' own KafkaContainer fits only Confluent's image, and leaves transactions unusable on one broker.
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    port = free_port()
    container = DockerContainer(f"apache/kafka:{kafka_version()}", env=container_environment(port))
    container.ports[f"{port}/tcp"] = (LOOPBACK, port)  # type: ignore[assignment]
    with container.waiting_for(LogMessageWaitStrategy("Kafka Server started").with_startup_timeout(180)):
        yield f"{LOOPBACK}:{port}"
