"""What is typed at the operator's commands. None of this reaches a broker."""

import click
import pytest
from click.testing import CliRunner

from delay_plugin import clock
from delay_plugin.cli import main, output
from delay_plugin.cli.filters import selection_options

NOW_MS = 1_900_000_000_000


@pytest.mark.parametrize(
    ("typed", "expected_ms"),
    [
        ("now", NOW_MS),
        (" 2h ago", NOW_MS - 7_200_000),
        ("-90s", NOW_MS - 90_000),
        ("In 2 days", NOW_MS + 172_800_000),
        ("+1m", NOW_MS + 60_000),
        ("2030-03-17 18:46:40+01:00", NOW_MS),
        ("1900000000", NOW_MS),
    ],
)
def test_times_are_read_as_people_type_them(typed, expected_ms, monkeypatch):
    monkeypatch.setattr(clock, "now_ms", lambda: NOW_MS)
    command = click.command()(selection_options("sent")(lambda selection: selection.due_before_ms))
    assert command.main(["--due-before", typed], standalone_mode=False) == expected_ms


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["purge", "--yes"], "--all"),
        (["purge", "--yes", "--all", "--target", "orders"], "--all"),
        (["purge", "--yes", "--key", "k", "--target", ""], "can match no topic"),
        (["purge", "--key", "a", "--key", "b"], "give it once"),
        (["purge", "--due-before", "2h"], "'2h ago'"),
        (["purge", "--due-before", "2030-01-01T09:00"], "no offset"),
        (["list", "--due-after", "in 2h", "--due-before", "now"], "nothing could match"),
        (["list", "--header", "delay-id=x"], "--id"),
        (["list", "--after", "1h"], "--due-after"),
        (["list", "--key", "k" * 70_000], "shorter"),
        (["redrive", "--reason", "purge"], "purged"),
        (["pause", "orders-*"], "not a topic name"),
        (["pause"], "at least one"),
    ],
)
def test_a_slip_is_refused_with_advice(arguments, advice, monkeypatch):
    monkeypatch.setattr("delay_plugin.kafka.clients.admin", lambda *_: pytest.fail("it tried to connect"))
    result = CliRunner().invoke(main, [*arguments, "-b", "localhost:1"])
    assert isinstance(result.exception, SystemExit)
    assert advice in result.stderr


def test_a_key_cannot_drive_the_terminal_or_forge_a_row(capsys):
    output.table(("KEY", "N"), [(b"\x1b[2J[red]\nx\xff", 1000), ("注文", 1)])
    assert capsys.readouterr().out.splitlines() == [
        "KEY                      N",
        r"\x1b[2J[red]\nx\xff  1,000",
        "注文                     1",
    ]
