"""How the operator's commands print: tables for people, JSON for programs, and progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Final

import click
import msgspec

from delay_plugin.printable import printable
from delay_plugin.protocol.durations import format_duration
from delay_plugin.protocol.instants import format_instant

if TYPE_CHECKING:
    from delay_plugin.ops.letters import Letter
    from delay_plugin.ops.messages import TimerInfo

# The exit status of a command that some partitions did not answer.
INCOMPLETE: Final = 3

Cell = str | bytes | int | None

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def text(cell: Cell) -> str:
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    return "-" if cell is None else f"{cell:,}" if isinstance(cell, int) else printable(cell)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Nothing is wrapped or cut to the terminal's width, so that a key can be copied and a line searched."""
    from rich.cells import cell_len

    cells = list(rows)
    is_number = [any(isinstance(row[column], int) for row in cells) for column in range(len(headings))]
    lines = [list(headings), *([text(cell) for cell in row] for row in cells)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        pads = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        padded = (pad + cell if right else cell + pad for cell, pad, right in zip(line, pads, is_number, strict=True))
        click.echo("  ".join(padded).rstrip())


def print_json(result: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(result)))


def as_text_fields(item: TimerInfo | Letter) -> dict[str, object]:
    """For JSON: keys, ids and headers as text where they are text, and no value."""
    from delay_plugin.ops.archive import to_data

    fields = {name: value for name, value in msgspec.structs.asdict(item).items() if name not in ("value", "place")}
    headers = [(name, to_data(value)) for name, value in item.headers]
    return fields | {"key": to_data(item.key), "id": to_data(item.id), "headers": headers}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def moment(at_ms: int | None, now_ms: int) -> str | None:
    if at_ms is None:
        return None
    away_ms = abs(at_ms - now_ms)
    unit_ms = 1000 if away_ms < 3_600_000 else 60_000 if away_ms < 86_400_000 else 3_600_000
    away = format_duration(max(1000, away_ms - away_ms % unit_ms))
    return f"{format_instant(at_ms)} ({f'in {away}' if at_ms > now_ms else f'{away} ago'})"


def note(message: str) -> None:
    click.echo(printable(message, keep_lines=True), err=True)


def exit_if_missing(missing: dict[int, str], consequence: str = "This leaves out") -> None:
    from delay_plugin.ops.results import by_cause

    if missing:
        note("\n".join(f"{consequence} {cause}." for cause in by_cause(missing)))
        raise click.exceptions.Exit(INCOMPLETE)


class Meter:
    """One line that is redrawn on a terminal, and a line every ten seconds elsewhere. Short work shows none."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._every_s = 0.5 if self._is_terminal else 10.0
        self._shown_at = time.monotonic()

    def __enter__(self) -> Meter:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_terminal:
            click.echo("\r\x1b[K", err=True, nl=False)

    def show(self, line: Callable[[], str]) -> None:
        if time.monotonic() >= self._shown_at + self._every_s:
            self._shown_at = time.monotonic()
            click.echo(f"\r\x1b[K{line()}" if self._is_terminal else line(), err=True, nl=not self._is_terminal)

    def stage(self, doing: str) -> Callable[[int, int], None]:
        return lambda done, total: self.show(lambda: f"{doing}: {done:,}" + (f" of {total:,}" if total else ""))
