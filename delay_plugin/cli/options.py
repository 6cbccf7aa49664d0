"""Options that several commands share, and the types of their values."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from delay_plugin.errors import SetupError
from delay_plugin.kafka.oauth import NamedCallback
from delay_plugin.kafka.properties import parse_property, read_properties
from delay_plugin.kafka.user_settings import check_user_settings
from delay_plugin.protocol.durations import parse_duration
from delay_plugin.settings import Cluster, Settings

Command = Callable[..., Any]


def option(flag: str, *names: str, **attributes: Any) -> Callable[[Command], Command]:
    """An option that is also the environment variable DELAY_PLUGIN_<OPTION>."""
    variable = "DELAY_PLUGIN_" + flag.lstrip("-").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, show_envvar=True, show_default=True, **attributes)


class Parsed(click.ParamType):
    """A value read by a function that raises ValueError. In a variable, `separator` stands between repeated ones."""

    def __init__(self, name: str, parse: Callable[[str], object], separator: str = ",") -> None:
        self.name = name
        self._parse = parse
        self._separator = separator

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value.strip())
        except ValueError as error:
            self.fail(str(error), param, ctx)

    def split_envvar_value(self, rv: str) -> list[str]:
        return [part for part in re.split(self._separator, rv) if part.strip()]


def comma_separated(text: str) -> list[str]:
    """Quotes are dropped: an env file or cmd.exe passes them on, and no topic name holds one."""
    return [item for part in text.split(",") if (item := part.strip().strip("'\""))]


def flatten(_ctx: click.Context, _param: click.Parameter, lists: tuple[list[Any], ...]) -> tuple[Any, ...]:
    return tuple(item for items in lists for item in items)


DURATION = Parsed("duration", parse_duration)
# A comma ends a setting only if another KEY= follows, since `debug=broker,topic` is one setting.
_PROPERTY = Parsed("key=value", lambda text: parse_property(text, "-X"), separator=r",(?=\s*[a-z][a-z0-9._]*\s*=)")

_CLUSTER_OPTIONS = (
    option("--bootstrap-servers", "-b", metavar="HOSTS", help="Kafka brokers, as HOST:PORT with commas between."),
    option("--name", default=Cluster.name, metavar="NAME", help="The deployment. It names the topics and the group."),
    option("--kafka-config", type=Path, metavar="FILE", help="librdkafka settings, one KEY=VALUE a line."),
    option("-X", "properties", type=_PROPERTY, multiple=True, help="A librdkafka setting; wins over the file."),
    option("--oauth-callback", metavar="MODULE:FUNCTION", help="Returns (token, expiry in epoch seconds)."),
)

allow_target_option = option(
    "--allow-target",
    "allow_targets",
    type=Parsed("glob", comma_separated),
    multiple=True,
    callback=flatten,
    help="Topics that timers may be delivered to, such as 'orders-*'. Repeatable.",
)
partitions_option = option(
    "--partitions", type=int, default=Settings.partitions, help="Partitions of the topics, when they are created."
)
replication_factor_option = option(
    "--replication-factor", type=int, help="Replicas of the topics, when they are created: 3, or every broker if fewer."
)


def cluster_options(command: Command) -> Command:
    """Add the options that say how to reach a deployment, and pass them on as `cluster`."""

    @functools.wraps(command)
    def with_cluster(
        *args: Any,
        bootstrap_servers: str | None,
        name: str,
        kafka_config: Path | None,
        properties: tuple[tuple[str, str], ...],
        oauth_callback: str | None,
        **others: Any,
    ) -> Any:
        kafka = check_user_settings([*(read_properties(kafka_config) if kafka_config else ()), *properties])
        # The files that managed services hand out name the brokers too.
        servers_in_file = kafka.pop("bootstrap.servers", None)
        servers = bootstrap_servers or servers_in_file
        if not servers:
            raise SetupError("Say where Kafka is: --bootstrap-servers HOST:PORT, or DELAY_PLUGIN_BOOTSTRAP_SERVERS.")
        if "debug" in kafka:
            from delay_plugin import logs

            logs.configure()
        callback = NamedCallback(oauth_callback.strip()) if oauth_callback else None
        return command(
            *args, cluster=Cluster(",".join(comma_separated(servers)), name.strip(), kafka, callback), **others
        )

    decorated: Command = with_cluster
    for add_option in reversed(_CLUSTER_OPTIONS):
        decorated = add_option(decorated)
    return decorated
