"""`delay-plugin send` and `delay-plugin cancel`: one record for the input topic, from the shell."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click
from confluent_kafka import KafkaError, KafkaException, Message

from delay_plugin.cli.options import DURATION, Command, Parsed, cluster_options, option
from delay_plugin.client.failures import send_error
from delay_plugin.client.headers import DEFAULT_MAX_DELAY, HeaderBuilder
from delay_plugin.errors import SetupError
from delay_plugin.kafka import clients
from delay_plugin.protocol.durations import format_duration
from delay_plugin.protocol.instants import format_instant
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.refusal import Refusal
from delay_plugin.protocol.request import Action, parse
from delay_plugin.protocol.text import quote
from delay_plugin.settings import Cluster

_MAX_BYTES = 1_000_000  # librdkafka's default for message.max.bytes.


def _header(text: str) -> Header:
    name, equals, value = text.partition("=")
    if not equals or not name.strip() or not name.isprintable():
        raise ValueError(f"{quote(text)} is not NAME=VALUE")
    return name.strip(), os.fsencode(value)


def _timer_options(required: bool) -> Callable[[Command], Command]:
    """The options that say which timer is meant."""

    def add(command: Command) -> Command:
        for add_option in (
            click.option("--timeout", "timeout_ms", type=DURATION, default="15s", help="How long to wait for Kafka."),
            click.option("--id", "timer_id", required=required, help="Names the timer, with the target and key."),
            click.option("--key", "-k", required=required, help="The record's key."),
            click.option("--target", "-t", required=True, metavar="TOPIC", help="The topic to deliver to."),
        ):
            command = add_option(command)
        return command

    return add


@click.command()
@cluster_options
@_timer_options(required=False)
@click.option("--for", "--after", "after", metavar="DURATION", help="The delay, such as 30s or 1h30m.")
@click.option("--until", "--at", "at", metavar="INSTANT", help="The due time, such as 2030-01-31T09:00:00Z.")
@click.option("--replace", is_flag=True, help="Take the place of the timer with this id.")
@click.option("--every", metavar="DURATION", help="Repeat at this interval. Needs --id.")
@click.option("--cron", metavar="LINE", help="Repeat by a cron line, such as '0 9 * * MON'. Needs --id.")
@click.option("--zone", metavar="ZONE", help="For --cron and for times with no offset, such as Europe/Paris.")
@click.option("--count", metavar="N", help="Stop repeating after this many deliveries.")
@click.option("--end", metavar="INSTANT", help="Stop repeating at this time.")
@click.option("--jitter", metavar="DURATION", help="Add a random delay of up to this.")
@click.option("--expire-after", metavar="DURATION", help="Dead-letter the record if it would be later than this.")
@click.option("--partition", metavar="N", help="The target's partition.")
@click.option("--header", "-H", "headers", type=Parsed("name=value", _header), multiple=True, help="Repeatable.")
@option("--max-delay", "max_delay_ms", type=DURATION, default=DEFAULT_MAX_DELAY, help="The workers' --max-delay.")
@click.argument("value")
def send(
    cluster: Cluster,
    target: str,
    key: str | None,
    timer_id: str | None,
    timeout_ms: int,
    after: str | None,
    at: str | None,
    replace: bool,
    headers: tuple[Header, ...],
    max_delay_ms: int,
    value: str,
    **options: Any,
) -> None:
    """Schedule one record. With - for VALUE, it is all of standard input.

    \b
    delay-plugin send -b localhost:9092 --target orders --for 5s hello
    """
    if not (after is not None or at is not None or options["every"] or options["cron"]):
        raise click.UsageError("Say when: --for 30s, --until 2030-01-31T09:00:00Z, --every or --cron.")
    builder = HeaderBuilder(cluster.name, format_duration(max_delay_ms))
    built = _checked(builder, "replace" if replace else None, target, key, after, at, timer_id, headers, options)
    sent = _produce(cluster, key, _read_value(cluster) if value == "-" else os.fsencode(value), built, timeout_ms)
    plan, due_ms, *_ = parse(built, sent.key(), sent.timestamp()[1])
    click.echo(f"Sent a timer for {plan.target}, {'first ' if plan.repeat else ''}due {format_instant(due_ms)}.")


@click.command()
@cluster_options
@_timer_options(required=True)
def cancel(cluster: Cluster, target: str, key: str, timer_id: str, timeout_ms: int) -> None:
    """Cancel the timer with this target, key and id."""
    built = _checked(HeaderBuilder(cluster.name), Action.CANCEL, target, key, None, None, timer_id, None, {})
    _produce(cluster, key, None, built, timeout_ms)
    click.echo(f"Sent the cancel. If it comes too late, {cluster.dlq_topic} gets an already-delivered record.")


def _checked(builder: HeaderBuilder, *request: Any) -> list[Header]:
    try:
        return builder.build(*request)
    except Refusal as refusal:
        raise SetupError(refusal.message) from None


def _read_value(cluster: Cluster) -> bytes:
    """One byte past the limit is enough for the producer to refuse it."""
    limit_bytes = _MAX_BYTES
    with suppress(KeyError, ValueError):  # The producer explains a setting that is not a number.
        limit_bytes = int(cluster.kafka["message.max.bytes"])
    return sys.stdin.buffer.read(limit_bytes + 1)


def _produce(cluster: Cluster, key: str | None, value: bytes | None, headers: list[Any], timeout_ms: int) -> Message:
    if not 100 <= timeout_ms <= 3_600_000:
        raise SetupError(f"--timeout is {format_duration(timeout_ms)}; it must be from 100ms to 1h.")
    tuning = {"message.timeout.ms": timeout_ms, "topic.metadata.propagation.max.ms": min(2000, timeout_ms // 2)}
    reports: list[tuple[KafkaError | None, Message]] = []
    try:
        # A producer retries a wrong address or password in silence; this names the cause.
        clients.check_connection(cluster, timeout_ms / 1000)
    except KafkaException as failure:
        raise SetupError(f"{failure.args[0].str().rstrip('.')}. Nothing was sent.") from None
    producer = clients.producer(cluster, tuning)
    try:
        raw_key = None if key is None else os.fsencode(key)
        producer.produce(
            cluster.input_topic, value, raw_key, headers=headers, on_delivery=lambda *report: reports.append(report)
        )
    except KafkaException as failure:
        raise SetupError(str(send_error(cluster.input_topic, failure.args[0]))) from None
    producer.flush()
    error, message = reports[0]
    if error is not None:
        raise SetupError(str(send_error(cluster.input_topic, error)))
    return message
