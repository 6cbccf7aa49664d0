"""`delay-plugin pause`, `resume` and `purge`."""

from typing import TYPE_CHECKING, Final

import click

from delay_plugin.cli import output
from delay_plugin.cli.filters import operator_options, selection_options
from delay_plugin.cli.options import Command, Parsed, comma_separated, flatten
from delay_plugin.protocol import names
from delay_plugin.protocol.plan import read_plan
from delay_plugin.protocol.refusal import Refusal

if TYPE_CHECKING:
    from delay_plugin.ops.client import Operator
    from delay_plugin.ops.exchange import Gathered
    from delay_plugin.ops.selection import Selection


def _topic(text: str) -> str:
    try:
        return read_plan({names.TARGET: text.encode()})[0].target
    except Refusal as refusal:
        raise ValueError(refusal.message.removeprefix(f"{names.TARGET}: ")) from None


TOPIC: Final = Parsed("topic", _topic)
_TOPICS: Final = Parsed("topic", lambda text: list(map(_topic, comma_separated(text))))


def _targets(command: Command) -> Command:
    named = click.option("--target", "-t", "named", type=_TOPICS, multiple=True, callback=flatten, help="A TARGET.")
    return click.argument("targets", nargs=-1, type=_TOPICS, callback=flatten)(named(command))


@click.command()
@operator_options
@_targets
def pause(operator: Operator, as_json: bool, targets: tuple[str, ...], named: tuple[str, ...]) -> None:
    """Stop delivering to these topics until `resume`. Their timers go on being accepted, and wait."""
    _hold(operator, as_json, targets + named, paused=True)


@click.command()
@operator_options
@_targets
def resume(operator: Operator, as_json: bool, targets: tuple[str, ...], named: tuple[str, ...]) -> None:
    """Deliver to these topics again, overdue timers first."""
    _hold(operator, as_json, targets + named, paused=False)


def _hold(operator: Operator, as_json: bool, targets: tuple[str, ...], *, paused: bool) -> None:
    from delay_plugin.ops.results import by_cause

    if not targets:
        raise click.UsageError("Name at least one target topic.")
    missing = operator.hold(targets, paused=paused).missing
    if as_json:
        output.print_json({"targets": targets, "paused": paused, "missing": missing})
    else:
        click.echo(f"{'Paused' if paused else 'Resumed'} {', '.join(targets)}.")
    for cause in by_cause(missing):
        output.note(f"Not confirmed for {cause}. It is recorded, and whoever takes a partition over applies it first.")
    for target in operator.link.absent(targets):
        output.note(f"There is no topic {target}. Check the spelling with `delay-plugin stats`.")


@click.command()
@operator_options
@selection_options("sent")
@click.option("--all", "everything", is_flag=True, help="Choose every waiting timer.")
@click.option("--erase", is_flag=True, help="Leave no dead letter, and rewrite the pages. Cannot be undone.")
@click.option("--yes", "-y", is_flag=True, help="Remove the timers. Without it, they are only counted.")
def purge(operator: Operator, as_json: bool, selection: Selection, everything: bool, erase: bool, yes: bool) -> None:
    """Remove the waiting timers that match, and dead-letter them so that `redrive` can bring them back."""
    from delay_plugin.ops.client import tally

    if everything != (selection.is_by_target_only and not selection.targets):
        raise click.UsageError("Choose timers either with filters, such as --target, or with --all.")
    with output.Meter() as meter:

        def watch(so_far: Gathered) -> None:
            done = f"{len(so_far.done)} of {so_far.partitions} partitions done"
            meter.show(
                lambda: f"{'Purged' if yes else 'Found'} {tally(so_far.attempts.values(), so_far).total:,}; {done}"
            )

        found = operator.purge(selection, erase=erase, watch=watch) if yes else operator.count(selection, watch)
    if as_json:
        output.print_json(
            {"removed": yes, "total": found.total, "by_target": found.by_target, "missing": found.missing}
        )
    else:
        if found.total:
            output.table(("TARGET", "TIMERS"), found.by_target.items())
        timers, dlq = output.counted(found.total, "timer"), operator.cluster.dlq_topic
        if not yes or not found.total:
            action = "erase them for good" if erase else f"move them to {dlq}"
            click.echo(f"Found {timers}. Nothing was removed" + (f": add --yes to {action}." if found.total else "."))
        elif erase:
            click.echo(f"Erased {timers}.")
        else:
            click.echo(f"Moved {timers} to {dlq}. `delay-plugin redrive --reason purged` brings purged timers back.")
    output.exit_if_missing(found.missing, "Run it again: it did not finish on")
