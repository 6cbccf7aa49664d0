"""A worker in a child process that delivers to any topic, and creates the missing ones."""

import sys
from pathlib import Path

import msgspec
from confluent_kafka import KafkaException

from delay_plugin.dev.process import Process, wait_for
from delay_plugin.errors import SetupError
from delay_plugin.kafka import clients
from delay_plugin.settings import Cluster, Settings
from delay_plugin.worker.processes import serve

# Enough to show that keys matter, and quicker to start than the usual twelve.
_PARTITIONS = 2


def start_worker(cluster: Cluster, state_dir: Path, log: Path | None, http: tuple[str, int] | None = None) -> Process:
    """Start a worker and wait until its group has partitions."""
    arguments = msgspec.json.encode([cluster.bootstrap_servers, cluster.name, str(state_dir), http]).decode()
    worker = Process([sys.executable, "-P", "-m", __name__, arguments], log)
    admin = clients.admin(cluster)

    def joined() -> bool:
        if not worker.alive:
            raise SetupError(f"The worker ended while starting.\n{worker.output}".strip())
        try:
            group = admin.describe_consumer_groups([cluster.group], request_timeout=2)[cluster.group].result()
        except KafkaException:
            return False
        return any(member.assignment.topic_partitions for member in group.members)

    try:
        wait_for("the worker to start", joined, 120)
    except BaseException:
        worker.kill()
        raise
    return worker


if __name__ == "__main__":
    servers, name, folder, address = msgspec.json.decode(sys.argv[1], type=tuple[str, str, str, tuple[str, int] | None])
    serve(Settings(Cluster(servers, name), ("*",), Path(folder), _PARTITIONS, http=address, create_targets=True))
