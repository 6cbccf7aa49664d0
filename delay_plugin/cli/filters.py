"""The options that choose timers and dead letters, and those that all of the operator's commands take."""

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

import click

from delay_plugin import clock
from delay_plugin.cli.options import DURATION, Command, Parsed, cluster_options, comma_separated, flatten
from delay_plugin.cli.output import json_option
from delay_plugin.errors import SetupError
from delay_plugin.protocol.durations import parse_duration
from delay_plugin.protocol.instants import FIRST_MS, parse_instant
from delay_plugin.protocol.names import REQUEST_NAMES, Header
from delay_plugin.protocol.refusal import Code
from delay_plugin.protocol.text import clean, number, quote
from delay_plugin.settings import Cluster, check_glob

if TYPE_CHECKING:
    from delay_plugin.ops.selection import Selection

MOST_FILTER_BYTES: Final = 64 * 1024


def _time(text: str) -> int:
    """An instant, or a distance from now that says which way: `2h ago`, `-2h`, `in 2h`, `+2h`."""
    words = clean(text).lower()
    if words == "now":
        return clock.now_ms()
    if words.startswith("-") or words.endswith(" ago"):
        return clock.now_ms() - parse_duration(words.removeprefix("-").removesuffix(" ago"))
    if words.startswith(("+", "in ")):
        return clock.now_ms() + parse_duration(words.removeprefix("+").removeprefix("in "))
    try:
        return parse_instant(text)
    except ValueError as error:
        if words[:4].isdigit() and (number(words) is None or float(words) * 1000 >= FIRST_MS):
            raise ValueError(str(error).replace(", or name a zone (delay-zone)", "")) from None
        raise ValueError(
            f"{quote(text)} is not a time; write now, '2h ago', 'in 2h', or an instant such as 2030-01-31T09:00:00Z"
        ) from None


def _header(text: str) -> Header:
    name, equals, value = text.partition("=")
    if not name.strip() or not name.isprintable():
        raise ValueError(f"{quote(text)} is not NAME or NAME=VALUE")
    if name.strip().lower() in REQUEST_NAMES:
        raise ValueError(f"{name.strip()} is not one of your own headers; use --target, --id or --due-before")
    return name.strip(), os.fsencode(value) if equals else None


def _globs(text: str) -> list[str]:
    # An unset shell variable must not widen a purge.
    globs = comma_separated(text) or [""]
    for glob in globs:
        check_glob("--target", glob)
    return globs


def timer_id(text: str) -> bytes:
    if not (cleaned := clean(text)):
        raise ValueError("the id is empty")
    return os.fsencode(cleaned)


def _reasons(text: str) -> list[str]:
    reasons = comma_separated(text.lower().replace("_", "-")) or [""]
    if unknown := [reason for reason in reasons if reason not in set(Code)]:
        raise ValueError(f"{quote(unknown[0])} is not a reason; choose from {', '.join(Code)}")
    return reasons


def _many(flag: str, name: str, kind: Parsed, help_text: str) -> Callable[[Command], Command]:
    return click.option(*flag.split(), name, type=kind, multiple=True, callback=flatten, help=help_text)


def _once(flag: str, name: str, kind: click.ParamType, help_text: str) -> Callable[[Command], Command]:
    """Click would keep the last of several in silence, which for a purge is not what was meant."""

    def only(_context: click.Context, _parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
        if len(values) > 1:
            raise click.BadParameter("give it once")
        return values[0] if values else None

    return click.option(*flag.split(), name, type=kind, multiple=True, callback=only, help=help_text)


reason_option = _many("--reason", "reasons", Parsed("reason", _reasons), "A delayed-error code. Repeatable.")
_TIME: Final = Parsed("time", _time)


def selection_options(stamp: str) -> Callable[[Command], Command]:
    """Add the filters and pass them on as `selection`. `stamp` is "sent" for timers and "written" for dead letters."""
    options = (
        _many("--target -t", "targets", Parsed("glob", _globs), "A topic, or a glob such as 'orders-*'. Repeatable."),
        _once("--key -k", "key", click.STRING, "The record's key, exactly."),
        _once("--id", "id", Parsed("id", timer_id), "The delay-id, exactly."),
        click.option(
            "--header", "-H", "headers", type=Parsed("name[=value]", _header), multiple=True, help="Repeatable."
        ),
        _once("--due-after", "due_from_ms", _TIME, "At or after: now, '2h ago', 'in 2h', or an instant."),
        _once("--due-before", "due_before_ms", _TIME, "Before this time."),
        _once(f"--{stamp}-after", "sent_from_ms", _TIME, "At or after this time."),
        _once(f"--{stamp}-before", "sent_before_ms", _TIME, "Before this time."),
    )

    def add(command: Command) -> Command:
        @functools.wraps(command)
        def with_selection(*args: Any, **given: Any) -> Any:
            selection = _selection(given, stamp)
            return command(*args, selection=selection, **given)

        decorated: Command = with_selection
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return add


def _selection(given: dict[str, Any], stamp: str) -> Selection:
    """Takes its options out of `given`."""
    from delay_plugin.ops.selection import Selection

    fields = {name: value for name in Selection.__struct_fields__ if (value := given.pop(name)) is not None}
    if "key" in fields:
        fields["key"] = os.fsencode(fields["key"])
    selection = Selection(**fields)
    if len(repr(selection)) > MOST_FILTER_BYTES:
        raise SetupError(f"The filters take more than {MOST_FILTER_BYTES:,} bytes. Use shorter ones.")
    for name, start, end in (
        ("due", selection.due_from_ms, selection.due_before_ms),
        (stamp, selection.sent_from_ms, selection.sent_before_ms),
    ):
        if start >= end:
            raise SetupError(f"--{name}-after is not earlier than --{name}-before, so nothing could match.")
    return selection


def operator_options(command: Command) -> Command:
    """Add the connection options, --timeout and --json, and pass on `operator` and `as_json`."""

    @cluster_options
    @click.option("--timeout", "timeout_ms", type=DURATION, default="5s", help="How long a worker may be silent: 5s.")
    @json_option
    @functools.wraps(command)
    def with_operator(*args: Any, cluster: Cluster, timeout_ms: int, **others: Any) -> Any:
        from delay_plugin.ops.client import Operator

        if timeout_ms < 1000:
            raise SetupError("--timeout must be 1s or more.")
        return command(*args, operator=Operator(cluster, timeout_ms / 1000), **others)

    return with_operator
