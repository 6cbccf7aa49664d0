"""A real Kafka cluster on loopback, run from Apache's jars."""

import subprocess
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from delay_plugin.dev import jars
from delay_plugin.dev.ports import LOOPBACK, free_port, is_free
from delay_plugin.dev.process import Process, wait_for
from delay_plugin.errors import SetupError

# The quick compiler alone and the simplest collector: less CPU to start, at some cost in peak throughput.
LIGHT_JVM = ("-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
_LOGGING = ("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true")
_START_TIMEOUT_S = 180


def broker_settings(brokers: int = 1) -> dict[str, object]:
    """What a small cluster needs for groups and transactions to work, and to be quick about it."""
    replicas = min(brokers, 3)
    return {
        "auto.create.topics.enable": "false",
        "default.replication.factor": replicas,
        "group.initial.rebalance.delay.ms": 0,
        "log.cleaner.backoff.ms": 1000,
        "log.cleaner.dedupe.buffer.size": 16 << 20,
        "offsets.topic.num.partitions": 2,
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.min.isr": max(1, replicas - 1),
        "transaction.state.log.num.partitions": 2,
        "transaction.state.log.replication.factor": replicas,
    }


def new_cluster_id() -> str:
    # Sixteen bytes in base64, so the last character ends in four zero bits.
    return uuid.uuid4().hex[:21] + "A"


class Node:
    """One Kafka process. Its data and its `ports`, by listener name, survive a restart."""

    def __init__(self, node_id: int, folder: Path, java: Sequence[str], ports: Mapping[str, int]) -> None:
        self.id = node_id
        self.folder = folder
        self.ports = ports
        self._java = java
        self._properties = folder / "server.properties"
        self.process: Process

    def address(self, listener: str = "PLAINTEXT") -> str:
        """Where this node listens, whatever it advertises."""
        return f"{LOOPBACK}:{self.ports[listener]}"

    def format(self, settings: Mapping[str, object], arguments: Sequence[str]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        own = {"node.id": self.id, "log.dirs": self.folder / "data"}
        lines = (f"{name}={value}\n" for name, value in {**own, **settings}.items())
        self._properties.write_bytes("".join(lines).encode("ascii", "backslashreplace").replace(b"\\x", b"\\u00"))
        command = [*self._java, "kafka.tools.StorageTool", "format", "--config", str(self._properties), *arguments]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        if done.returncode:
            raise SetupError(f"Kafka could not prepare {self.folder}:\n{done.stdout}")

    def launch(self) -> None:
        """Start without waiting."""
        self.process = Process([*self._java, "kafka.Kafka", self._properties], self.folder / "kafka.log")

    def start(self) -> None:
        """Start again after `kill` or `stop`, and wait until the cluster lists this broker."""
        self.kill()
        self.launch()
        self.wait_until_listed({self.id})

    def wait_until_listed(self, broker_ids: set[int]) -> None:
        quiet: dict[str, str | int | float | bool] = {"log_level": 0, "reconnect.backoff.max.ms": 200}
        admin = AdminClient({"bootstrap.servers": self.address("DIRECT"), **quiet})

        def listed() -> bool:
            if not self.process.alive:
                raise SetupError(f"Kafka ended while starting. Its log ends:\n{self.process.output[-3000:]}")
            try:
                return broker_ids <= admin.list_topics(timeout=1).brokers.keys()
            except KafkaException:
                return False

        wait_for(f"Kafka to start (see {self.process.log})", listed, _START_TIMEOUT_S)

    def stop(self) -> None:
        """Shut down in good order, handing over leadership."""
        self.process.stop(_START_TIMEOUT_S)

    def kill(self) -> None:
        if hasattr(self, "process"):
            self.process.kill()

    def freeze(self) -> None:
        self.process.freeze()

    def thaw(self) -> None:
        self.process.thaw()


class LocalKafka:
    """A cluster that runs inside a `with` block and keeps its files in `folder`.

        with LocalKafka(folder, brokers=3) as kafka:
            kafka.address              # for bootstrap.servers
            kafka.brokers[0].kill()    # or stop, start, freeze, thaw; brokers[i].id is i + 1

    One broker is its own controller. Several share a separate one, so any of them may be killed.

    Clients use the listener `PLAINTEXT`. `port` fixes the first broker's port. `advertised_ports`, one a broker,
    sends clients to a proxy, which forwards to `brokers[i].address()`. The listener `DIRECT` (`direct_address`)
    carries the brokers' own traffic and is never proxied or secured; its principal is `User:ANONYMOUS`.

    `listeners` adds more, by name and protocol: `{"SECURE": "SASL_SSL"}`, found at `address_of("SECURE")`.
    `settings` are added to every node's properties and `format_arguments` to `kafka-storage format`.
    `version` defaults to `DELAY_PLUGIN_KAFKA_VERSION`, then to the release that this package is tested with.
    """

    def __init__(
        self,
        folder: Path,
        *,
        brokers: int = 1,
        version: str | None = None,
        port: int | None = None,
        advertised_ports: Sequence[int] = (),
        listeners: Mapping[str, str] | None = None,
        settings: Mapping[str, object] | None = None,
        format_arguments: Sequence[str] = (),
        java_options: Sequence[str] = LIGHT_JVM,
    ) -> None:
        if port is not None and not is_free(port):
            raise SetupError(
                f"Port {port} is taken, perhaps by another Kafka. Stop that, or choose another with --port."
            )
        self.version = version or jars.kafka_version()
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "DIRECT": "PLAINTEXT", **(listeners or {})}
        self._settings = {**broker_settings(brokers), **(settings or {})}
        self._format_arguments = ["--cluster-id", new_cluster_id(), *format_arguments]
        java = [jars.java(), *java_options, *_LOGGING, "-cp", jars.classpath(self.version)]

        ports = [{name: free_port() for name in self._protocols} for _ in range(brokers)]
        if port is not None:
            ports[0]["PLAINTEXT"] = port
        self.brokers = [Node(n, folder / f"broker-{n}", java, own) for n, own in enumerate(ports, 1)]
        self._advertised_ports = list(advertised_ports) or [own["PLAINTEXT"] for own in ports]
        if brokers == 1:
            ports[0]["CONTROLLER"] = free_port()
            self.controller = self.brokers[0]
        else:
            self.controller = Node(1000, folder / "controller", java, {"CONTROLLER": free_port()})
        self._nodes = list(dict.fromkeys([self.controller, *self.brokers]))

    @property
    def address(self) -> str:
        return ",".join(f"{LOOPBACK}:{port}" for port in self._advertised_ports)

    @property
    def direct_address(self) -> str:
        return self.address_of("DIRECT")

    def address_of(self, listener: str) -> str:
        return ",".join(broker.address(listener) for broker in self.brokers)

    def __enter__(self) -> Self:
        try:
            for node in self._nodes:
                node.format(self._wiring(node) | self._settings, self._format_arguments)
                node.launch()
            for broker in self.brokers:
                broker.wait_until_listed({each.id for each in self.brokers})
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self._nodes:
            node.kill()

    def _wiring(self, node: Node) -> dict[str, object]:
        protocols = {"CONTROLLER": "PLAINTEXT", **self._protocols}
        wiring: dict[str, object] = {
            "process.roles": "controller",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"{self.controller.id}@{self.controller.address('CONTROLLER')}",
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in protocols.items()),
            "listeners": _listeners(node.ports),
        }
        if node in self.brokers:
            advertised = {name: node.ports[name] for name in self._protocols}
            advertised["PLAINTEXT"] = self._advertised_ports[node.id - 1]
            wiring |= {
                "process.roles": "broker,controller" if node is self.controller else "broker",
                "advertised.listeners": _listeners(advertised),
                "inter.broker.listener.name": "DIRECT",
            }
        return wiring


def _listeners(ports: Mapping[str, int]) -> str:
    return ",".join(f"{name}://{LOOPBACK}:{port}" for name, port in ports.items())
