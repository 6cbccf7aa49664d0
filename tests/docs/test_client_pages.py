"""The examples on the pages about headers, the Python client, consuming, Faust and the two how-tos."""

import os
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from helpers import DELAY_PLUGIN, ROOT, values, wait_for

from delay_plugin.protocol import names
from delay_plugin.protocol.durations import parse_duration
from delay_plugin.protocol.instants import parse_instant
from delay_plugin.protocol.refusal import Code

EXAMPLES = ROOT / "examples/python"


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(name, language="python"):
    """The page's code, without excerpts of files."""
    return re.findall(rf"(?<!-->\n)^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)


@pytest.fixture
def topics(broker):
    """Creates topics with the names that the examples use, and deletes them afterwards."""
    made = []
    yield lambda *wanted: made.extend(broker.create_topic(name, 2) for name in wanted)
    broker.delete_topics(made)


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.mark.parametrize("name", ["consuming", "faust", "order-timeouts", "reminders"])
def test_excerpts_match_their_files(name):
    excerpts = re.findall(r"<!-- from (\S+) -->\n```python\n(.*?)```", page(name), re.DOTALL)
    assert excerpts
    for path, code in excerpts:
        assert code in (ROOT / path).read_text()


def test_every_header_and_code_has_its_row():
    rows = "".join(line.split("|")[1] for line in (page("headers") + page("consuming")).splitlines() if "|" in line)
    assert {*names.REQUEST_NAMES, *names.DELAYED_NAMES, *Code} <= set(re.findall("`(.*?)`", rows))


@pytest.mark.parametrize(("section", "parser"), [("Durations", parse_duration), ("Instants", parse_instant)])
def test_listed_spellings_are_read_or_refused_as_listed(section, parser):
    table = page("headers").split(f"## {section}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (.*?) \| (`.*`) \|$", table, re.MULTILINE)
    assert len(rows) > 3
    for form, texts in rows:
        for text in re.findall("`(.*?)`", texts):
            if form.startswith("Refused"):
                with pytest.raises(ValueError):
                    parser(text)
            else:
                assert parser(text) > 0


@pytest.mark.parametrize("name", ["order-timeouts", "reminders"])
def test_a_how_tos_own_test_passes(name, delay, examples):
    (code,) = blocks(name)
    exec(code, scope := {})
    (test,) = (function for key, function in scope.items() if key.startswith("test_"))
    test(delay)


def test_python_examples_send_and_print_what_they_say(deployment, topics, capsys):
    topics("delay-in", "orders")
    for code in [*blocks("python-client"), *blocks("consuming")]:
        exec(code.replace("localhost:9092", deployment.broker.address), {})
        assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)

    assert len(deployment.read("delay-in").take(15, then_s=0.3)) == 15


def test_shell_examples_send(deployment, topics):
    topics("delay-in")
    (script,) = blocks("headers", "sh")
    script = script.replace("delay-plugin", shlex.join(DELAY_PLUGIN))
    subprocess.run(["sh", "-ec", script.replace("localhost:9092", deployment.broker.address)], check=True, timeout=120)

    assert set(values(deployment.read("delay-in").take(5))) == {b"hello", b"unpaid", None, b'{"report": "sales"}\n'}


def test_the_how_to_programs_run(deployment, topics):
    topics("order-timeouts", "reminders")
    deployment.start("--allow-target", "order-timeouts,reminders")
    programs = [
        deployment.spawn([sys.executable, EXAMPLES / name, deployment.broker.address, deployment.name])
        for name in ("order_timeout.py", "reminders.py")
    ]

    assert [program.wait() for program in programs] == [0, 0]
    assert re.findall(r"closing (\w+)", programs[0].output) == ["forgotten", "extended"]
    assert b"tea" in values(deployment.read("reminders").take(1, then_s=0.3))
    assert deployment.dead_letters(0, then_s=0.3) == []


def test_the_idempotent_consumer_applies_a_delivery_once(deployment, delay, tmp_path):
    delay.client.schedule("fees", b"", key="account", id="x", every="1h", count=2)
    delay.advance("2h")
    for record in delay.delivered("fees") * 2:
        deployment.producer.produce(deployment.target, record.value, record.key, headers=record.headers)
    deployment.flush()
    path = tmp_path / "fees.db"
    arguments = [EXAMPLES / "idempotent_consumer.py", deployment.broker.address, deployment.target, path]
    consumer = deployment.spawn([sys.executable, *arguments])

    wait_for("four records", lambda: consumer.output.count("handled offset") == 4)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT * FROM late_fees").fetchall() == [(b"account",)] * 2


def test_a_failed_effect_leaves_its_delivery_unhandled(examples):
    from idempotent_consumer import SCHEMA, handle

    def record(key):
        return SimpleNamespace(headers=lambda: [("delayed-delivery-id", b"1")], key=lambda: key)

    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SCHEMA)
        with pytest.raises(sqlite3.Error):
            handle(database, record(object()))
        handle(database, record(b"account"))
        assert database.execute("SELECT * FROM late_fees").fetchall() == [(b"account",)]


def test_the_faust_app_checks_its_order(deployment, request):
    request.addfinalizer(lambda: deployment.broker.delete_topics({"order-checks"} & deployment.broker.topics().keys()))
    (code,) = blocks("faust")
    code = code.replace("localhost:9092", deployment.broker.address)
    (deployment.folder / "shop.py").write_text(code.replace("Delay(app)", f"Delay(app, name={deployment.name!r})"))
    command = ["-A", "shop", "--datadir", deployment.folder / "faust", "worker", "--without-web", "-l", "info"]
    app = deployment.spawn([sys.executable, "-m", "faust", *command], {"PYTHONPATH": os.fspath(deployment.folder)})

    assert wait_for("the order", lambda: "checking order 17" in app.output, 120)
    assert app.stop(60) == 0
