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
    """Start a worker and wait until it has been given partitions."""
    admin = clients.admin(cluster)

    def owners() -> set[str]:
        try:
            group = admin.describe_consumer_groups([cluster.group], request_timeout=10)[cluster.group].result()
        except KafkaException:
            return set()
        return {member.member_id for member in group.members if member.assignment.topic_partitions}

    # A killed worker is still listed until its session expires. Only one that ran before has left a folder.
    earlier = owners() if state_dir.exists() else set()
    arguments = msgspec.json.encode([cluster.bootstrap_servers, cluster.name, str(state_dir), http]).decode()
    worker = Process([sys.executable, "-P", "-m", __name__, arguments], log)

    def joined() -> set[str]:
        if not worker.alive:
            raise SetupError(f"The worker ended while starting.\n{worker.output}".strip())
        return owners() - earlier

    try:
        wait_for("the worker to start", joined, 120)
    except BaseException:
        worker.kill()
        raise
    return worker


if __name__ == "__main__":
    servers, name, folder, address = msgspec.json.decode(sys.argv[1], type=tuple[str, str, str, tuple[str, int] | None])
    serve(Settings(Cluster(servers, name), ("*",), Path(folder), _PARTITIONS, http=address, create_targets=True))
