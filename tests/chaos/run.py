"""One chaos run, from starting the cluster to the verdict."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass

from confluent_kafka import Consumer, TopicPartition
from helpers import Deployment, now_ms, wait_for

from chaos.checker import Audit, Entry, History, due_of
from chaos.faults import Faults
from chaos.load import LONGEST_SERIES_MS, Load
from chaos.proxy import Proxy
from delay_plugin.dev.kafka import LocalKafka
from delay_plugin.testing.broker import Broker

PARTITIONS = 6
DRAIN_S = 240
REPLICATED = {"min.insync.replicas": "2"}
STAMPED = REPLICATED | {"message.timestamp.type": "LogAppendTime"}
# Tombstones go so soon that a stale disk misses some, but outlast a broker's outage: a replica must miss none.
EAGER = REPLICATED | {
    "cleanup.policy": "compact",
    "max.message.bytes": "2097152",
    "segment.ms": "10000",
    "min.cleanable.dirty.ratio": "0.1",
    "delete.retention.ms": "90000",
}


@dataclass
class Report:
    problems: list
    figures: dict


class Tail:
    """Reads whole topics into `entries`."""

    def __init__(self, broker, topics, isolation="read_committed"):
        self.entries = []
        config = {"group.id": "checker", "enable.auto.commit": False, "enable.partition.eof": True}
        self._consumer = Consumer(broker.config | config | {"isolation.level": isolation, "fetch.queue.backoff.ms": 10})
        self._parts = [TopicPartition(topic, n, 0) for topic in topics for n in range(broker.topics()[topic])]
        self._consumer.assign(self._parts)
        self._ended = set()

    def poll(self):
        start = len(self.entries)
        for message in self._consumer.consume(20_000, 0.2):
            where = message.topic(), message.partition()
            if message.error() is None:
                headers = {name: value.decode() for name, value in message.headers()}
                stamp_ms = message.timestamp()[1]
                self.entries.append(Entry(*where, message.offset(), stamp_ms, message.key(), message.value(), headers))
            elif message.error().name() == "_PARTITION_EOF":
                self._ended.add(where)
        return self.entries[start:]

    def to_end(self):
        while len(self._ended) < len(self._parts):
            self.poll()
        self._consumer.close()
        return self.entries


def run(folder, seed, timers, faults, seconds):
    with ExitStack() as stack:
        proxies = [stack.enter_context(closing(Proxy())) for _ in range(3)]
        kafka = LocalKafka(folder, brokers=3, advertised_ports=[proxy.port for proxy in proxies])
        for proxy, node in zip(proxies, kafka.brokers, strict=True):
            proxy.broker_port = node.ports["PLAINTEXT"]
        stack.enter_context(kafka)
        broker = Broker(kafka.address, {"bootstrap.servers": kafka.direct_address})
        deployment = Deployment(broker, folder, PARTITIONS)
        deployment.producer = broker.producer({"queue.buffering.max.messages": 0})
        stack.callback(lambda: [process.kill() for process in deployment.processes])
        broker.create_topic(deployment.changelog, PARTITIONS, EAGER)
        targets = [deployment.create_target(name, 2, STAMPED) for name in "ab"]
        trouble = Faults(deployment, kafka, proxies)
        wait_for("the topics", lambda: deployment.input in broker.topics(), DRAIN_S)
        wait_for("the workers", lambda: all(worker.is_serving for worker in trouble.workers), DRAIN_S)

        load = Load(deployment, targets, seed, timers, seconds)
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(load.run)
            trouble.run(seed, faults, seconds)
            sending.result()
        drain(deployment, targets, load, trouble.supervise)

        history = read_history(deployment, targets, load)
        for worker in trouble.workers:
            worker.kill()
    audit, logs = Audit(history), [(process.log, process.output) for process in deployment.processes]
    problems = audit.problems + trouble.problems + [("input was not sent", error) for error in load.errors]
    problems += [("a traceback", log) for log, output in logs if "Traceback" in output]
    late_ms = sorted(delivery.at_ms - due_of(delivery) for delivery in history.delivered) or [0]
    figures = {
        "kafka": kafka.version,
        "faults": dict(trouble.counts),
        "faults that met a worker before it had a partition": trouble.while_starting,
        "input records": len(history.sent),
        "outcomes": dict(audit.outcomes),
        "deliveries": len(history.delivered),
        "deliveries in aborted transactions": len(history.aborted),
        "late ms (median, 99%, most)": [late_ms[int((len(late_ms) - 1) * share)] for share in (0.5, 0.99, 1)],
    } | {
        f"logged {event!r}": sum(output.count(event) for _, output in logs)
        for event in ("partition ready", "in doubt", "out of date", "rebuilding the state folder", "Cannot write")
    }
    return Report(problems, figures)


def drain(deployment, targets, load, meanwhile=lambda: None):
    """Wait for timers that are due after all others, in every partition. Twice, as a series goes on after downtime."""
    tail = Tail(deployment.broker, targets)
    for due_ms in (lambda: max(load.last_due_ms + 3000, now_ms()), lambda: now_ms() + LONGEST_SERIES_MS):
        headers = [{"target": target, "until": due_ms(), "id": f"last-{due_ms()}"} for target in targets]
        waiting = {load.send(b"last%d" % n, each, n) for n in range(deployment.partitions) for each in headers}
        deployment.flush()
        deadline = time.monotonic() + DRAIN_S
        # What has not come by then is reported as lost.
        while waiting and time.monotonic() < deadline:
            meanwhile()
            waiting -= {entry.value for entry in tail.poll()}
            tail.entries.clear()
    tail.to_end()


def read_history(deployment, targets, load):
    broker = deployment.broker
    sent, delivered = Tail(broker, [deployment.input]).to_end(), Tail(broker, targets).to_end()
    committed = {entry[:3] for entry in delivered}
    aborted = [entry for entry in Tail(broker, targets, "read_uncommitted").to_end() if entry[:3] not in committed]
    return History(targets, sent, delivered, Tail(broker, [deployment.dlq]).to_end(), aborted, load.acked_ms)
