"""Shared by the integration tests: `from helpers import ...`. The fixtures are in conftest.py.

def test_a_killed_worker_loses_nothing(deployment):
    worker = deployment.start()
    deployment.send(b"hello", key=b"k", for_="2s")
    deployment.settle()
    worker.kill()                        # or stop(), freeze(), thaw(), wait(), .alive, .output, .pid
    deployment.start(disk="new")
    assert values(deployment.read().take(1, then_s=1)) == [b"hello"]
"""

import os
import shutil
import subprocess
import time
import uuid
from pathlib import Path

import pytest

from delay_plugin.dev.ports import free_port
from delay_plugin.dev.process import DELAY_PLUGIN, Process, wait_for
from delay_plugin.testing.broker import Reader

__all__ = ["DELAY_PLUGIN", "ROOT", "Deployment", "free_port", "need_tool", "now_ms", "values", "wait_for"]

ROOT = Path(__file__).parent.parent


def now_ms():
    return time.time_ns() // 1_000_000


def values(records):
    return [record.value for record in records]


def need_tool(*names):
    """The path of the first of these programs on PATH. If there is none, skip the test, or fail it when CI=true."""
    for path in filter(None, map(shutil.which, names)):
        return path
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up(f"{names[0]} is not installed")


class Deployment:
    """A fresh deployment name on `broker`, with no worker yet.

    `name`, `input`, `changelog`, `control`, `dlq`: its name and its topics, which the first worker creates.
    `target`: a topic that exists already and that `send` and `read` use by default.
    `partitions`: the input's partition count; set it before the first worker starts.
    Workers may deliver to `to-<name>-*`. Topics that contain the name are deleted after the test.
    """

    def __init__(self, broker, folder, partitions=2):
        self.broker = broker
        self.partitions = partitions
        self.name = "t" + uuid.uuid4().hex[:8]
        self.folder = folder / self.name
        self.folder.mkdir()
        self.input, self.changelog = f"{self.name}-in", f"{self.name}-changelog"
        self.control, self.dlq = f"{self.name}-control", f"{self.name}-dlq"
        self.producer = broker.producer()
        self.processes = []
        self._readers = []
        self._probes = None
        self.target = self.create_target("out")

    @property
    def cluster(self):
        """The `Cluster` that the package's own functions take."""
        from delay_plugin.settings import Cluster

        return Cluster(self.broker.address, self.name)

    @property
    def options(self):
        """The options that point a command at this deployment."""
        return ["--bootstrap-servers", self.broker.address, "--name", self.name]

    def target_name(self, suffix):
        """An allowed topic name, without creating the topic."""
        return f"to-{self.name}-{suffix}"

    def create_target(self, suffix, partitions=2, config=None):
        return self.broker.create_topic(self.target_name(suffix), partitions, config)

    def spawn(self, command, env=None):
        """Start any command as a `Process`. It is killed after the test, and its output is shown on failure."""
        self.processes.append(Process(command, self.folder / f"process-{len(self.processes)}.log", env))
        return self.processes[-1]

    def launch(self, *options, disk="a", env=None):
        """Start `delay-plugin run` and return at once. The same `disk` is the same state folder, `folder / disk`."""
        usual = ["--partitions", self.partitions, "--state-dir", self.folder / disk]
        arguments = [*self.options, *usual, "--allow-target", self.target_name("*"), *options]
        return self.spawn([*DELAY_PLUGIN, "run", *map(str, arguments)], env)

    def start(self, *options, disk="a", env=None):
        """`launch`, then `settle`. If other workers run, the new one may not own a partition yet."""
        worker = self.launch(*options, disk=disk, env=env)
        wait_for("the topics", lambda: not worker.alive or {self.input, self.dlq} <= self.broker.topics().keys())
        self.settle(watch=worker)
        return worker

    def settle(self, timeout_s=90, watch=None):
        """Wait until workers have committed all that was sent, by passing a probe through every input partition."""

        def ended():
            return watch is not None and not watch.alive

        assert not ended(), watch.output
        self._probes = probes = self._probes or self.read(self.create_target("probe", 1))
        token, count = uuid.uuid4().bytes, self.broker.topics()[self.input]
        self.flush()
        for partition in range(count):
            self.send(token, input_partition=partition, target=probes.topic, ms=0)
        self.flush()
        probes.until(lambda: ended() or values(probes.records).count(token) >= count, timeout_s)
        assert not ended(), watch.output
        assert values(probes.records).count(token) == count, "not every partition delivers once"

    def command(self, *arguments, **run_options):
        """Run `delay-plugin ARGUMENTS` against this deployment and return the `CompletedProcess`, with text output."""
        command = [*DELAY_PLUGIN, *map(str, arguments), *self.options]
        return subprocess.run(command, **{"capture_output": True, "text": True, "timeout": 120} | run_options)

    def send(self, value, key=None, *, headers=(), input_partition=-1, producer=None, **delay):
        """Queue one record for the input topic; `flush`, `settle`, `read` and `dead_letters` wait until it is there.

        `ms=5, for_="1s", expire_after="1m"` become `delay-ms`, `delay-for` and `delay-expire-after`.
        `target` defaults to `self.target`, and None leaves a header out. `headers` are added as they are.
        """
        producer = self.producer if producer is None else producer
        named = [
            ("delay-" + name.rstrip("_").replace("_", "-"), text if isinstance(text, bytes) else str(text))
            for name, text in ({"target": self.target} | delay).items()
            if text is not None
        ]
        while True:
            try:
                return producer.produce(self.input, value, key, partition=input_partition, headers=[*named, *headers])
            except BufferError:
                producer.poll(0.05)

    def flush(self):
        assert self.producer.flush(60) == 0

    def read(self, topic=None, isolation="read_committed"):
        """A `Reader` of `topic` from its beginning: `.take(count)`, `.during(seconds)`, `.until(done)`."""
        self.flush()
        self._readers.append(Reader(self.broker, topic or self.target, isolation))
        return self._readers[-1]

    def dead_letters(self, count, then_s=0):
        """Wait for `count` dead letters. `letter.header("delayed-error")` is the code."""
        return self.read(self.dlq).take(count, then_s=then_s)

    def close(self):
        for process in self.processes:
            process.kill()
            print(f"--- {process.log}\n{process.output[-6000:]}")
        for reader in self._readers:
            reader.close()
        self.producer.purge()
