"""The examples in other languages, and the runs behind the table in docs/clients.md."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from helpers import ROOT, need_tool, now_ms

from delay_plugin.dev import jars
from delay_plugin.testing.broker import Reader

EXAMPLES = ROOT / "examples"
PROBES = Path(__file__).parent / "clients"
KEYS = [f"key-{number}" for number in range(24)]
PARTITIONS = 12

# The first build of the Go programs takes minutes on a small machine.
pytestmark = pytest.mark.timeout(900)


def run(*command, timeout=120, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Programs:
    """Builds each program once, outside the checkout, and gives the command that runs it."""

    def __init__(self, folder):
        self.folder = folder
        self.go = cache(self.go)

    def java(self, source):
        runtime = Path(need_tool("javac")).with_name("java")
        classpath = jars.classpath(jars.DEFAULT_KAFKA_VERSION)
        return [runtime, "-XX:TieredStopAtLevel=1", "-cp", classpath, source]

    def go(self, module):
        binary = self.folder / f"go-{module.parent.name}"
        run(need_tool("go"), "build", "-buildvcs=false", "-o", binary, ".", cwd=module, timeout=800)
        return [binary]

    def node(self, script):
        if not (self.folder / "node_modules").exists():
            shutil.copy(EXAMPLES / "node/package.json", self.folder)
            run(need_tool("npm"), "install", "--no-audit", "--no-fund", cwd=self.folder)
        return [need_tool("node"), shutil.copy(script, self.folder)]

    def kcat(self, script):
        need_tool("kcat")
        return ["sh", script]

    def probe(self, client):
        match client:
            case "Java":
                return self.java(PROBES / "Probe.java")
            case "KafkaJS":
                return self.node(PROBES / "probe.mjs")
            case "kcat":
                return self.kcat(PROBES / "probe.sh")
            case "confluent-kafka" | "aiokafka":
                return [sys.executable, PROBES / "probe.py", client]
        return [*self.go(PROBES / "go"), client]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return Programs(tmp_path_factory.mktemp("programs"))


def write_transactions(broker, topic, values, compression="none"):
    """One transaction a value, on partition 0. The value `aborted` is."""
    producer = broker.producer({"transactional.id": topic, "compression.type": compression, "retry.backoff.ms": 5})
    producer.init_transactions(60)
    for value in values:
        producer.begin_transaction()
        producer.produce(topic, value, "key", partition=0)
        producer.flush(60)
        (producer.abort_transaction if value == "aborted" else producer.commit_transaction)(60)


def placement(broker, topic):
    reader = Reader(broker, topic)
    records = reader.take(len(KEYS))
    reader.close()
    return {record.key: record.partition for record in records}


@pytest.fixture(scope="module")
def as_the_worker_places(broker):
    topic = broker.create_topic("clients-murmur2", PARTITIONS)
    producer = broker.producer()
    for key in KEYS:
        producer.produce(topic, b"", key)
    producer.flush(60)
    return placement(broker, topic)


@pytest.fixture(scope="module")
def mixed_topic(broker):
    write_transactions(broker, broker.create_topic("clients-mixed"), ["first", "aborted", "end"])
    return "clients-mixed"


@pytest.fixture
def probe(programs, deployment, mixed_topic, as_the_worker_places):
    """Run a client: whether it placed keys by murmur2, and the values it read."""

    def run_probe(client, mode, read=mixed_topic):
        written = deployment.create_target(mode, PARTITIONS)
        lines = run(*programs.probe(client), mode, deployment.broker.address, written, read, *KEYS).splitlines()
        return placement(deployment.broker, written) == as_the_worker_places, lines

    return run_probe


def documented(client):
    """The client's row in the table: its cells on producing and on reading."""
    rows = (line.split("|")[1:-1] for line in (ROOT / "docs/clients.md").read_text().splitlines())
    (row,) = (cells for cells in rows if len(cells) == 4 and cells[0].strip() == client)
    return row[2].strip(), row[3].strip()


@pytest.mark.parametrize("client", ["Java", "confluent-kafka", "aiokafka", "franz-go", "sarama", "KafkaJS", "kcat"])
def test_a_client_needs_exactly_the_settings_in_the_table(probe, client):
    to_produce, to_read = documented(client)
    murmur2, read = probe(client, "default")
    assert murmur2 == to_produce.startswith("nothing")
    assert read == (["first", "end"] if to_read.startswith("nothing") else ["first", "aborted", "end"])
    assert probe(client, "set") == (True, ["first", "end"])


def test_kafka_go_needs_a_balancer_and_returns_aborted_records_and_markers(probe):
    murmur2, _ = probe("kafka-go", "default")
    assert not murmur2
    marker = "\0" * 6
    assert probe("kafka-go", "set") == (True, ["first", marker, "aborted", marker, "end"])


def test_kafkajs_legacy_partitioner_differs_from_java(probe):
    assert probe("KafkaJS", "legacy") == (False, ["first", "end"])


@pytest.mark.parametrize("codec", ["gzip", "lz4", "snappy", "zstd"])
def test_kafkajs_reads_no_codec_but_gzip(probe, deployment, codec):
    write_transactions(deployment.broker, deployment.target, ["a" * 1000, "end"], codec)
    _, read = probe("KafkaJS", "set", deployment.target)
    assert read[-1].lower() == ("end" if codec == "gzip" else f"{codec} compression not implemented")


@pytest.mark.parametrize(
    "path", ["java/OrderTimeout.java", "go", "node/order-timeout.mjs", "kcat/order-timeout.sh"], ids=str
)
def test_the_example_prints_its_delivery_and_skips_an_aborted_one(programs, deployment, path):
    command = getattr(programs, path.partition("/")[0])(EXAMPLES / path)
    target = deployment.create_target("orders", 1)
    write_transactions(deployment.broker, target, ["aborted"])
    deployment.start()
    place = {"BOOTSTRAP_SERVERS": deployment.broker.address, "INPUT_TOPIC": deployment.input, "TARGET_TOPIC": target}

    started_ms = now_ms()
    output = run(*command, env=os.environ | place)

    printed = re.fullmatch(r"order-42: payment timed out \(.*due[ =](\d+).*\)\n", output)
    assert printed, output
    assert started_ms + 2000 <= int(printed[1]) <= now_ms()
