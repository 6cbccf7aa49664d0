"""Rows as Markdown."""

from collections.abc import Iterable, Iterator

# By column heading. None is a figure that does not apply.
Row = dict[str, str | float | None]


def markdown(rows: Iterable[Row]) -> Iterator[str]:
    """Each line as soon as it is known. A row with other columns begins a new table."""
    columns: list[str] = []
    for row in rows:
        if list(row) != columns:
            columns = list(row)
            yield f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}"
        yield f"| {' | '.join(map(_cell, row.values()))} |"


def _cell(value: str | float | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    decimals = 0 if isinstance(value, int) or value >= 100 else 1 if value >= 10 else 2
    return f"{value:,.{decimals}f}"
