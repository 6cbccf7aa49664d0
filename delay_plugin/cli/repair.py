"""`delay-plugin dlq`, `redrive`, `export` and `import`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Final

import click

from delay_plugin import clock
from delay_plugin.cli import output
from delay_plugin.cli.filters import operator_options, reason_option, selection_options
from delay_plugin.cli.output import counted, moment
from delay_plugin.errors import SetupError
from delay_plugin.protocol.instants import format_instant

if TYPE_CHECKING:
    from delay_plugin.ops.client import Operator
    from delay_plugin.ops.selection import Selection

_SKIPPED: Final = {
    "already-sent": "sent by an earlier redrive",
    "duplicate": "duplicates, or cancels that came too late",
    "incomplete": "part of the record was left out of the dead letter",
    "occurrence": "expired occurrences of a repeating timer, which went on without them",
    "old": "too old for Kafka to tell whether they were redriven; add --include-old to send them",
    "too-large": "larger than the input topic takes; raise its max.message.bytes",
    "unreadable": "their headers would be refused again; fix the producer",
}


@click.command()
@operator_options
@reason_option
@selection_options("written")
@click.option("--limit", "-n", type=click.IntRange(0, 10_000), default=10, show_default=True, help="Letters to list.")
def dlq(operator: Operator, as_json: bool, reasons: tuple[str, ...], selection: Selection, limit: int) -> None:
    """Count dead letters by reason and target, and list the newest. Values are not shown."""
    from delay_plugin.ops.letters import LetterFilter, summarize

    with output.Meter() as meter:
        found = summarize(operator.link, LetterFilter(selection, reasons), limit, progress=meter.stage("Reading"))
    if as_json:
        output.print_json({"groups": found.groups, "latest": list(map(output.as_text_fields, found.latest))})
    elif not found.groups:
        output.note("No dead letter matches.")
    else:
        now_ms = clock.now_ms()
        output.table(
            ("REASON", "TARGET", "LETTERS", "LATEST", "MESSAGE"),
            (
                (g.reason, g.target or None, g.count, moment(g.latest_ms, now_ms), g.latest_message)
                for g in found.groups
            ),
        )
        if found.latest:
            click.echo()
            output.table(
                ("WRITTEN", "REASON", "TARGET", "KEY", "ID", "DUE", "SOURCE"),
                (
                    (format_instant(x.written_ms), x.reason, x.target, x.key, x.id, moment(x.due_ms, now_ms), x.source)
                    for x in found.latest
                ),
            )


@click.command()
@operator_options
@reason_option
@selection_options("written")
@click.option("--include-old", is_flag=True, help="Also send letters that a forgotten redrive may have sent.")
@click.option("--yes", "-y", is_flag=True, help="Send the letters. Without it, they are only counted.")
def redrive(
    operator: Operator, as_json: bool, reasons: tuple[str, ...], selection: Selection, include_old: bool, yes: bool
) -> None:
    """Schedule dead letters again, at their original due times. Each is sent once, however often this is run."""
    from delay_plugin.ops.letters import LetterFilter
    from delay_plugin.ops.redrive import Redrive

    run = Redrive(operator.link, LetterFilter(selection, reasons), include_old=include_old)
    with output.Meter() as meter:
        done = run.send(meter.stage("Reading"), meter.stage("Sending")) if yes else run.count(meter.stage("Reading"))
    total = sum(done.by_target.values())
    if as_json:
        output.print_json({"sent": yes, "total": total, "by_target": done.by_target, "skipped": done.skipped})
        return
    if total:
        output.table(("TARGET", "LETTERS"), done.by_target.items())
    for why, count in done.skipped.items():
        click.echo(f"Skipped {count:,}: {_SKIPPED[why]}.")
    if yes:
        click.echo(f"Sent {counted(total, 'dead letter')} to {operator.cluster.input_topic}.")
    else:
        click.echo(f"Found {counted(total, 'dead letter')} to send. Nothing was sent{': add --yes' * bool(total)}.")


@click.command()
@operator_options
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
def export(operator: Operator, as_json: bool, file: Path) -> None:
    """Write all waiting timers, with their values, to FILE, or to standard output for -. Needs no worker."""
    from delay_plugin.ops.export import export as write_export

    with _new_file(file) as out, output.Meter() as meter:
        done = write_export(operator.link, out.write, meter.stage("Reading the changelog"), meter.stage("Writing"))
    if as_json and str(file) != "-":
        output.print_json(done)
    else:
        output.note(f"Exported {counted(done.timers, 'timer')}.")
    behind = {number: f"{counted(lag, 'offset')} behind" for number, lag in done.unread.items()}
    output.exit_if_missing(behind, "The file lacks input that no worker has read yet, on")


@contextmanager
def _new_file(path: Path) -> Iterator[IO[bytes]]:
    """Readable by its owner alone, and removed again unless it is complete."""
    try:
        if str(path) == "-":
            yield sys.stdout.buffer
            return
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
            except BaseException:
                path.unlink()
                raise
    except FileExistsError:
        raise SetupError(f"{path} exists, and may be the only copy of an earlier export. Name another file.") from None
    except OSError as error:
        raise SetupError(f"Cannot write {error.filename or path}: {error.strerror}.") from None


@click.command("import")
@operator_options
@click.argument("file", type=click.File(encoding="utf-8-sig"))
@click.option("--force", is_flag=True, help="Import even if that may deliver timers twice.")
def import_timers(operator: Operator, as_json: bool, file: IO[str], force: bool) -> None:
    """Schedule the timers of an export. FILE may be - for standard input. Safe to interrupt and to run again."""
    from delay_plugin.ops.importing import Import

    with output.Meter() as meter:
        checking = meter.stage("Checking lines")

        def lines() -> Iterator[str]:
            for number, line in enumerate(file):
                if not number % 4096:
                    checking(number, 0)
                yield line

        done = Import(operator, force=force).run(lines(), meter.stage("Sending"))
    if as_json:
        output.print_json(done)
        return
    before = f" An earlier run had sent {done.already_imported:,}." if done.already_imported else ""
    click.echo(f"Sent {counted(done.timers, 'timer')} to {operator.cluster.input_topic}.{before}")
    if done.paused:
        output.note(f"Paused, as they were when exported: {', '.join(done.paused)}.")
