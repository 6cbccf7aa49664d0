"""`delay-plugin run`: the worker."""

import re
from pathlib import Path
from typing import Any

import click

from delay_plugin.cli.options import (
    DURATION,
    Parsed,
    allow_target_option,
    cluster_options,
    comma_separated,
    flatten,
    option,
    partitions_option,
    replication_factor_option,
)
from delay_plugin.settings import Settings
from delay_plugin.worker.processes import serve

_RATE = re.compile(r"(?P<glob>[^=\s]+)\s*=\s*(?P<count>[0-9]*\.?[0-9]+)\s*/\s*(?P<unit>s|sec|m|min|h)", re.IGNORECASE)
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_ADDRESS = re.compile(r"(?:http://)?(?:(?P<host>[\w.-]+)|\[(?P<ipv6>[\w:.%]+)\]):(?P<port>[0-9]{1,5})/?")


def parse_rate_limits(text: str) -> list[tuple[str, float]]:
    limits = []
    for limit in comma_separated(text):
        if not (match := _RATE.fullmatch(limit)):
            raise ValueError(f"{limit!r} is not GLOB=N/s, such as 'mail-*=1000/s'.")
        limits.append((match["glob"], float(match["count"]) / _SECONDS[match["unit"][0].lower()]))
    return limits


def parse_address(text: str) -> tuple[str, int]:
    if not (match := _ADDRESS.fullmatch(text)):
        raise ValueError(f"{text!r} is not HOST:PORT. Use 127.0.0.1:8080 for this machine only, 0.0.0.0:8080 for all.")
    return match["host"] or match["ipv6"], int(match["port"])


@click.command()
@cluster_options
@allow_target_option
@option("--state-dir", type=Path, default=Settings.state_dir, metavar="DIR", help="The local cache of timers.")
@partitions_option
@replication_factor_option
@option("--processes", type=int, default=Settings.processes, help="Workers to run; each uses about one core.")
@option("--tick", "tick_ms", type=DURATION, default="1ms", help="Deliver only at multiples of this.")
@option(
    "--rate-limit",
    "rate_limits",
    type=Parsed("rate", parse_rate_limits),
    metavar="GLOB=N/s",
    multiple=True,
    callback=flatten,
    help="Cap deliveries to each matching topic, over the whole deployment. Repeatable.",
)
@option("--dedup-window", "dedup_window_ms", type=DURATION, default="1h", help="How long an ended id is remembered.")
@option("--max-delay", "max_delay_ms", type=DURATION, default="3650d", help="Longer delays are dead-lettered.")
@option("--retry-for", "retry_for_ms", type=DURATION, default="1h", help="How long to retry a target that rejects.")
@option("--http", type=Parsed("host:port", parse_address), help="Serve health checks, metrics and the web page.")
def run(state_dir: Path, **options: Any) -> None:
    """Hold timers and deliver them on time, until SIGTERM or Ctrl-C."""
    serve(Settings(state_dir=state_dir.expanduser(), **options))
