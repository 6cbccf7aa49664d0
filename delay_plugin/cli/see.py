"""`delay-plugin stats`, `list`, `show` and `doctor`."""

import os
from typing import TYPE_CHECKING

import click
import msgspec

from delay_plugin import clock
from delay_plugin.cli import output
from delay_plugin.cli.filters import operator_options, selection_options, timer_id
from delay_plugin.cli.options import Parsed
from delay_plugin.cli.output import Cell, moment, text
from delay_plugin.cli.stop import TOPIC
from delay_plugin.protocol.instants import format_instant

if TYPE_CHECKING:
    from delay_plugin.ops.client import Operator
    from delay_plugin.ops.messages import Place, TargetStats, TimerInfo
    from delay_plugin.ops.selection import Selection


@click.command()
@operator_options
def stats(operator: Operator, as_json: bool) -> None:
    """Show what waits and what is overdue by target, and each partition's owner and input lag."""
    found, now_ms = operator.stats(), clock.now_ms()
    if as_json:
        output.print_json(found)
    else:
        if found.targets:
            output.table(
                ("TARGET", "WAITING", "OVERDUE (ESTIMATED)" if found.is_estimate else "OVERDUE", "NEXT DUE", "STATE"),
                ((t.target, t.waiting, t.overdue, moment(t.next_due_ms, now_ms), _state(t)) for t in found.targets),
            )
            click.echo()
        output.table(
            ("PARTITION", "WORKER", "WAITING", "INPUT LAG"),
            ((p.partition, p.worker, p.waiting, p.lag) for p in found.partitions),
        )
    output.exit_if_missing(found.missing)


def _state(target: TargetStats) -> str:
    state = "paused" if target.paused else ", ".join(target.reasons) or "ok"
    return f"{state}: {target.detail}" if target.detail else state


def _place(cursor: str) -> Place:
    parts = cursor.split(":")
    if len(parts) != 3 or not all(part.isdecimal() and len(part) < 20 and int(part) < 2**63 for part in parts):
        raise ValueError("give the value that the last page printed; to choose by time, use --due-after")
    at_ms, partition, sequence = map(int, parts)
    return at_ms, partition, sequence


@click.command("list")
@operator_options
@selection_options("sent")
@click.option("--limit", "-n", type=click.IntRange(1, 100_000), default=20, show_default=True, help="How many.")
@click.option("--after", type=Parsed("cursor", _place), help="Go on where an earlier page ended.")
def list_timers(operator: Operator, as_json: bool, selection: Selection, limit: int, after: Place | None) -> None:
    """List waiting timers, soonest first. Values are not shown."""
    timers: list[TimerInfo] = []
    with output.Meter() as meter:
        while True:
            page = operator.timers(selection, limit - len(timers), after)
            timers, after = timers + page.timers, page.next
            if after is None or page.missing or len(timers) >= limit:
                break
            meter.stage("Listing")(len(timers), limit)
    cursor, now_ms = after and ":".join(map(str, after)), clock.now_ms()
    if as_json:
        output.print_json({"timers": list(map(output.as_text_fields, timers)), "next": cursor, "missing": page.missing})
    elif timers:
        output.table(
            ("DUE", "TARGET", "KEY", "ID", "SENT", "HEADERS"),
            ((moment(t.due_ms, now_ms), t.target, t.key, t.id, format_instant(t.sent_ms), _headers(t)) for t in timers),
        )
        if any(timer.is_cut for timer in timers):
            output.note("Long keys, ids and headers are cut short.")
        if cursor:
            output.note(f"For the next page, add --after {cursor}")
    elif not page.missing:
        output.note("No waiting timer matches.")
    output.exit_if_missing(page.missing)


def _headers(timer: TimerInfo) -> str | None:
    return ", ".join(f"{name}={text(value)}" for name, value in timer.headers) or None


@click.command()
@operator_options
@click.option("--target", "-t", required=True, type=TOPIC, help="The topic that it is delivered to.")
@click.option("--key", "-k", required=True, help="The record's key.")
@click.option("--id", "wanted_id", required=True, type=Parsed("id", timer_id), help="The delay-id.")
def show(operator: Operator, as_json: bool, target: str, key: str, wanted_id: bytes) -> None:
    """Show the timer with this target, key and id, or how it ended."""
    from delay_plugin.ops.letters import LetterFilter
    from delay_plugin.ops.selection import Selection

    fate, letter, now_ms = operator.show(target, os.fsencode(key), wanted_id), None, clock.now_ms()
    timer, ended = fate.timer, fate.ended
    if not (timer or ended):
        wanted = LetterFilter(Selection((target,), os.fsencode(key), wanted_id))
        letter = next(iter(operator.dead_letters(wanted, 1).latest), None)
    state = "waiting" if timer else ended.how if ended else "dead-lettered" if letter else "unknown"
    facts: dict[str, Cell] = {"state": state}
    if timer:
        facts |= {
            "due": moment(timer.due_ms, now_ms),
            "sent": moment(timer.sent_ms, now_ms),
            "source": f"{operator.cluster.input_topic}:{timer.partition}:{timer.offset}",
            "value": "null" if timer.value_bytes is None else output.counted(timer.value_bytes, "byte"),
            "headers": _headers(timer),
            "repeats": timer.repeat and f"{timer.repeat}; {timer.delivered:,} delivered",
        }
    elif ended:
        facts |= {"at": moment(ended.at_ms, now_ms), "kept until": moment(ended.remembered_until_ms, now_ms)}
    elif letter:
        facts |= {"at": moment(letter.written_ms, now_ms), "reason": letter.reason, "message": letter.message}
    else:
        facts["why"] = "never sent, ended before the dedup window, or among older dead letters: see `delay-plugin dlq`"
    if as_json:
        details = {"timer": timer and output.as_text_fields(timer), "letter": letter and output.as_text_fields(letter)}
        output.print_json({"state": state} | msgspec.structs.asdict(fate) | details)
    else:
        click.echo("\n".join(f"{name:<11}{text(fact)}" for name, fact in facts.items() if fact is not None))
    output.exit_if_missing({} if timer else fate.missing)


@click.command()
@operator_options
def doctor(operator: Operator, as_json: bool) -> None:
    """Check the connection, rights, topic settings, workers, clocks and lag, and say how to fix each."""
    from delay_plugin.ops.doctor import Status, examine

    findings = []
    for finding in examine(operator):
        findings.append(finding)
        if not as_json:
            click.echo(f"{finding.status:<9}{finding.check:<12}{text(finding.found)}")
            if finding.fix:
                click.echo(f"{'':<9}{'fix:':<12}{text(finding.fix)}")
    if as_json:
        output.print_json(findings)
    if any(finding.status is Status.PROBLEM for finding in findings):
        raise click.exceptions.Exit(1)
