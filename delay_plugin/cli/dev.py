"""`delay-plugin dev` and `delay-plugin demo`: a real Kafka and a worker, with nothing to set up."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from delay_plugin.cli.options import Parsed, option
from delay_plugin.cli.run import parse_address
from delay_plugin.dev.ports import is_free
from delay_plugin.errors import SetupError
from delay_plugin.settings import Cluster

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Made at the start, because most consumers report an error for a topic that nothing has been written to yet.
_EXAMPLE_TARGET = "orders"


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """A folder that is removed however the command is asked to stop."""

    def interrupt(*_: object) -> None:
        # A second Ctrl-C would break off the clean-up.
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        signal.signal(number, interrupt)
    try:
        with TemporaryDirectory(prefix="delay-plugin-") as folder:
            yield Path(folder)
    except TimeoutError as error:
        raise SetupError(f"Gave up: {error}. The machine may be overloaded; try again.") from None


@click.command()
@option("--port", type=click.IntRange(1, 65_535), default=9092, help="Kafka's port on 127.0.0.1.")
@option("--name", default=Cluster.name, metavar="NAME", help="The deployment. It names the topics and the group.")
@option(
    "--http",
    type=Parsed("host:port", parse_address),
    default="127.0.0.1:9080",
    help="Where to serve the web page, health checks and metrics.",
)
def dev(port: int, name: str, http: tuple[str, int]) -> None:
    """Run a throwaway Kafka and a worker for your own programs, until Ctrl-C.

    Any target is allowed, and topics are created on use. Everything is deleted when it stops.
    """
    from delay_plugin.dev.kafka import LocalKafka
    from delay_plugin.dev.worker import start_worker
    from delay_plugin.testing.broker import Broker

    cluster = Cluster(f"127.0.0.1:{port}", name.strip())
    host, http_port = http
    page = f"[{host}]:{http_port}" if ":" in host else f"{host}:{http_port}"
    if not 0 < http_port < 65_536 or http_port == port or not is_free(http_port, host):
        raise SetupError(f"The web page cannot use {page}: it is taken or not on this machine. Choose another --http.")
    try:
        with _scratch_folder() as folder:
            kafka = LocalKafka(folder, port=port, settings={"auto.create.topics.enable": "true"})
            click.echo(f"Starting Kafka {kafka.version} and a worker...")
            with kafka:
                Broker(kafka.address).create_topic(_EXAMPLE_TARGET)
                worker = start_worker(cluster, folder / "state", None, http)
                try:
                    click.echo(_welcome(cluster, page))
                    while worker.alive and kafka.controller.process.alive:
                        time.sleep(0.2)
                    if worker.alive:
                        raise SetupError(f"Kafka ended. Its log ends:\n{kafka.controller.process.output[-3000:]}")
                    raise SetupError(f"The worker ended with status {worker.wait()}.")
                finally:
                    worker.kill()
    except KeyboardInterrupt:
        click.echo("Stopped.")


def _welcome(cluster: Cluster, page: str) -> str:
    place = f"-b {cluster.bootstrap_servers}" + ("" if cluster.name == Cluster.name else f" --name {cluster.name}")
    return f"""
Ready. Ctrl-C stops it and deletes its data.

  Kafka        {cluster.bootstrap_servers}
  Input topic  {cluster.input_topic}
  Web page     http://{page}

Try: delay-plugin send {place} --target {_EXAMPLE_TARGET} --for 5s hello
"""


@click.command()
def demo() -> None:
    """Watch delayed records arrive through a real Kafka, while a worker is killed."""
    from delay_plugin.dev.demo import run_demo

    with _scratch_folder() as folder:
        run_demo(folder, click.echo)
