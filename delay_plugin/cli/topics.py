"""`delay-plugin topics`: for clusters where a worker may not create its own topics."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click
from confluent_kafka import KafkaException

from delay_plugin import logs
from delay_plugin.cli.options import (
    Command,
    Parsed,
    allow_target_option,
    cluster_options,
    option,
    partitions_option,
    replication_factor_option,
)
from delay_plugin.errors import SetupError
from delay_plugin.kafka import clients
from delay_plugin.kafka.acls import create_acls, grants
from delay_plugin.kafka.definitions import definitions
from delay_plugin.kafka.topics import ensure_topics
from delay_plugin.settings import Cluster, Settings


@click.group()
def topics() -> None:
    """Print or create a deployment's topics and ACLs."""


@topics.command()
@cluster_options
@partitions_option
@replication_factor_option
def show(cluster: Cluster, partitions: int, replication_factor: int | None) -> None:
    """Print the kafka-topics.sh commands that create the topics. Does not connect."""
    replicas = _settings(cluster, partitions, replication_factor).replication_factor or 3
    for topic, definition in definitions(cluster.name).items():
        _print_command(
            ["kafka-topics.sh", "--bootstrap-server", cluster.bootstrap_servers, "--create", "--if-not-exists"],
            ["--topic", topic, "--partitions", definition.partitions or partitions, "--replication-factor", replicas],
            *(["--config", f"{key}={value}"] for key, value in definition.config(replicas).items()),
        )


@topics.command()
@cluster_options
@partitions_option
@replication_factor_option
def create(cluster: Cluster, partitions: int, replication_factor: int | None) -> None:
    """Create the topics that are missing and check the others, as a worker would."""
    settings = _settings(cluster, partitions, replication_factor)
    logs.configure()
    with _connected(cluster) as admin:
        # An administrator need not be able to read or write what they create.
        layout = ensure_topics(admin, settings, check_rights=False)
    click.echo(f"Ready, with {layout.partitions} input partitions: {', '.join(cluster.own_topics)}")


def _parse_principal(text: str) -> str:
    if not (re.fullmatch(r"[A-Z]\w*:\S.*", text) and text.isprintable()):
        raise ValueError(f"{text!r} is not a Kafka principal. Write it with its type, such as User:alice.")
    return text


def _principal_option(flag: str, who: str) -> Callable[[Command], Command]:
    # The name in a certificate holds commas too: User:CN=delay,O=Example.
    principal = Parsed("principal", _parse_principal, separator=r",(?=\s*[A-Z]\w*:)")
    return option(flag, type=principal, multiple=True, help=f"{who}, such as User:alice. Repeatable.")


@topics.command()
@cluster_options
@_principal_option("--worker", "Who runs the workers")
@_principal_option("--operator", "Who runs the operators' commands")
@_principal_option("--producer", "Who schedules messages")
@allow_target_option
@option("--create", is_flag=True, help="Create the ACLs instead of printing them.")
def acls(cluster: Cluster, allow_targets: tuple[str, ...], create: bool, **roles: tuple[str, ...]) -> None:
    """Print the kafka-acls.sh commands that give each role its least rights."""
    if not any(roles.values()):
        raise click.UsageError("Name at least one of --worker, --operator and --producer, such as --worker User:delay.")
    if roles["worker"] and not allow_targets:
        raise click.UsageError("--worker needs --allow-target: the topics that it may deliver to.")
    wanted = [(who, list(grants(cluster, role, allow_targets))) for role, named in roles.items() for who in named]
    if create:
        with _connected(cluster) as admin:
            for principal, granted in wanted:
                create_acls(admin, principal, granted)
                click.echo(f"Created the ACLs of {principal}")
        return
    for principal, granted in wanted:
        for grant in granted:
            pattern = "prefixed" if grant.prefixed else "literal"
            _print_command(
                ["kafka-acls.sh", "--bootstrap-server", cluster.bootstrap_servers, "--add"],
                ["--allow-principal", principal, f"--{grant.resource}", grant.name, "--resource-pattern-type", pattern],
                [word for operation in grant.operations for word in ("--operation", operation)],
            )


def _settings(cluster: Cluster, partitions: int, replication_factor: int | None) -> Settings:
    # Nothing is delivered here, so the targets play no part.
    return Settings(cluster, ("*",), partitions=partitions, replication_factor=replication_factor)


@contextmanager
def _connected(cluster: Cluster) -> Iterator[clients.Admin]:
    try:
        yield clients.check_connection(cluster)
    except KafkaException as error:
        raise SetupError(error.args[0].str()) from None


def _print_command(*lines: Sequence[object]) -> None:
    click.echo(" \\\n  ".join(shlex.join(map(str, words)) for words in lines))
