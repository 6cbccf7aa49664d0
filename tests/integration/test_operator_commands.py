"""The operator's commands, on a real broker with two workers. Each test has targets of its own."""

import json
import re
import shlex
from contextlib import closing

import pytest
from click.testing import CliRunner
from helpers import ROOT, Deployment, now_ms, values, wait_for

from delay_plugin.cli import main
from delay_plugin.ops import ledger, outbox
from delay_plugin.ops.client import Operator
from delay_plugin.ops.letters import LetterFilter
from delay_plugin.ops.redrive import Redrive
from delay_plugin.ops.selection import Selection

PATIENT = ["--timeout", "60s"]


def invoke(site, *arguments, status=0):
    command, *rest = map(str, arguments)
    result = CliRunner().invoke(main, [command, *PATIENT, *rest, *site.options], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def ask(site, *arguments, status=0):
    return json.loads(invoke(site, *arguments, "--json", status=status).stdout)


def start_two(site):
    site.partitions = 4
    workers = [site.launch(disk="b"), site.start()]
    wait_for("two owners", lambda: len({p["worker"] for p in ask(site, "stats")["partitions"]}) == 2)
    return workers


@pytest.fixture(scope="module")
def site(broker, tmp_path_factory):
    with closing(Deployment(broker, tmp_path_factory.mktemp("operator"))) as deployment:
        start_two(deployment)
        yield deployment


def test_wrong_timers_are_paused_counted_purged_and_brought_back(site):
    target, due_ms = site.create_target("incident"), now_ms() - 5000
    invoke(site, "pause", target)
    for number in range(3000):
        release = [("release", "41" if number % 10 == 0 else "42")]
        site.send(b"%d" % number, b"k%d" % (number % 7), target=target, until=due_ms + number // 9, headers=release)
    site.settle()
    [row] = [row for row in ask(site, "stats")["targets"] if row["target"] == target]
    assert (row["waiting"], row["overdue"], row["paused"], row["reasons"]) == (3000, 3000, True, ["paused"])
    wrong = ["--target", target, "--header", "release=42"]
    assert "Found 2,700 timers. Nothing was removed" in invoke(site, "purge", *wrong).stdout
    assert ask(site, "purge", *wrong, "--yes")["by_target"] == {target: 2700}
    invoke(site, "resume", target)
    reader = site.read(target)
    assert sorted(map(int, values(reader.take(300, then_s=0.5)))) == list(range(0, 3000, 10))

    [group] = ask(site, "dlq", "--target", target)["groups"]
    assert (group["reason"], group["count"]) == ("purged", 2700)
    assert ask(site, "redrive", "--target", target)["total"] == 2700
    assert ask(site, "redrive", "--target", target, "--reason", "purged", "--yes")["total"] == 2700
    again = reader.take(3000, then_s=0.5)[300:]
    for key in {record.key for record in again}:
        expected = [number for number in range(3000) if number % 10 and b"k%d" % (number % 7) == key]
        assert [int(record.value) for record in again if record.key == key] == expected
    assert all(int(record.header("delayed-due")) == due_ms + int(record.value) // 9 for record in again)


def test_list_and_show_find_timers_and_keep_values_off_the_control_topic(site):
    target, due_ms = site.create_target("see"), now_ms() + 3_600_000
    for number in range(30):
        site.send(
            b"secret", b"k%d" % number, target=target, until=due_ms - number, id="a", headers=[("n", str(number))]
        )
    site.send(b"secret", b"gone", target=target, ms=0, id="a")
    site.send(None, b"k0", target=target, id="a", action="cancel")
    site.settle()
    first = ask(site, "list", "--target", target)
    rest = ask(site, "list", "--target", target, "--after", first["next"])
    assert [timer["key"] for timer in first["timers"] + rest["timers"]] == [f"k{n}" for n in range(29, 0, -1)]
    for wanted in (["--key", "k5"], ["-H", "n=5"], ["--due-after", due_ms - 5, "--due-before", due_ms - 4]):
        assert [timer["key"] for timer in ask(site, "list", "-t", target, *wanted)["timers"]] == ["k5"]
    assert ask(site, "list", "-t", target, "--sent-before", "1h ago")["timers"] == []
    invoke(site, "purge", "-t", target, "--key", "k2", "--yes")
    invoke(site, "purge", "-t", target, "--key", "k3", "--erase", "--yes")
    fates = {"k1": "waiting", "k0": "cancelled", "gone": "delivered", "k2": "dead-lettered", "k3": "unknown"}
    assert {key: ask(site, "show", "-t", target, "-k", key, "--id", "a")["state"] for key in fates} == fates
    assert not any(b"secret" in (value or b"") for value in values(site.read(site.control).during(1)))


def test_an_interrupted_redrive_and_one_with_another_filter_send_each_letter_once(site, monkeypatch):
    target = site.create_target("redrive")
    invoke(site, "pause", target)
    for number in range(200):
        site.send(b"%d" % number, b"k%d" % number, target=target, ms=0, headers=[("half", str(number % 2))])
    for _ in range(2):
        site.send(b"200", b"twice", target=target, ms=0, id="a")
    site.send(b"never", target=target, ms="soon")
    site.flush()
    invoke(site, "purge", "-t", target, "--yes")
    invoke(site, "resume", target)

    def interrupt(done, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(outbox, "TRANSACTION_RECORDS", 60)
    odd = LetterFilter(Selection((target,), headers=(("half", b"1"),)))
    with pytest.raises(KeyboardInterrupt):
        Redrive(Operator(site.cluster).link, odd).send(sending=interrupt)
    done = ask(site, "redrive", "-t", target, "--yes")
    assert (done["total"], done["skipped"]) == (141, {"already-sent": 60, "duplicate": 1, "unreadable": 1})
    assert ask(site, "redrive", "-t", target, "-H", "half=1", "--yes")["total"] == 0
    assert sorted(map(int, values(site.read(target).take(201, then_s=1)))) == list(range(201))


def test_a_purged_series_comes_back_with_its_last_occurrence(site):
    target, first_ms = site.create_target("series"), now_ms() - 1_800_000
    site.send(b"", b"k", target=target, every="1h", until=first_ms, count=2, id="s")
    site.send(b"", b"ending", target=target, every="1h", end=now_ms() + 3_660_000, id="s")
    site.read(target).take(1)
    site.settle()
    before = ask(site, "list", "-t", target)["timers"]
    assert ask(site, "purge", "-t", target, "--yes")["total"] == 2
    assert ask(site, "redrive", "-t", target, "--yes")["total"] == 2
    site.settle()
    after = ask(site, "list", "-t", target)["timers"]
    assert [(t["key"], t["due_ms"], t["partition"]) for t in after] == [
        (t["key"], t["due_ms"], t["partition"]) for t in before
    ]
    assert after[0]["repeat"] == "every 1h, 1 times"


def test_an_import_delivers_what_was_exported_once_however_often_it_is_run(site, deployment, tmp_path, monkeypatch):
    target, file, due_ms = site.create_target("move"), tmp_path / "timers.jsonl", now_ms() - 1000
    site.send(b"tick", b"series", target=target, every="1h", until=due_ms - 3_590_000, count=2, id="s")
    reader = site.read(target)
    reader.take(1)
    invoke(site, "pause", target)
    sent = [(None, None), (b"", b""), (b"\xff", b"\x00\xfe"), *((b"k", b"%d" % number) for number in range(50))]
    own = [("h", b"\xff"), ("h", None), ("é", b"")]
    for key, value in sent:
        site.send(value, key, target=target, until=due_ms, headers=own)
    site.send(b"cancelled", b"k", target=target, until=due_ms, id="c")
    site.send(None, b"k", target=target, action="cancel", id="c")
    site.settle()
    wait_for("no lag", lambda: not any(p["lag"] for p in ask(site, "stats")["partitions"]))
    assert target in ask(site, "export", file)["paused"]
    assert "exists" in invoke(site, "export", file, status=1).stderr
    assert "same deployment" in invoke(site, "import", file, status=1).stderr
    heading, *timers, end = file.read_text(encoding="utf-8").splitlines()
    lines = [heading, *(line for line in timers if target in line), end]

    deployment.start("--allow-target", target)
    for damaged, advice in ((lines[:-1], "cut short"), ([*lines[:9], "{", end], "Line 10"), (lines[1:], "begin")):
        file.write_text("\n".join(damaged), encoding="utf-8")
        assert advice in invoke(deployment, "import", file, status=1).stderr
    file.write_text("\n".join(lines), encoding="utf-8")
    monkeypatch.setattr(outbox, "TRANSACTION_RECORDS", 20)
    assert ask(deployment, "import", file) == {"timers": 54, "already_imported": 0, "paused": [target]}
    file.write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert ask(deployment, "import", file)["already_imported"] == 54
    file.write_text("\n".join([heading, *lines[2:]]), encoding="utf-8")
    assert "twice" in invoke(deployment, "import", file, status=1).stderr

    invoke(deployment, "resume", target)
    arrived = reader.take(55, then_s=1)[1:]
    [tick] = [record for record in arrived if record.key == b"series"]
    assert int(tick.header("delayed-due")) == due_ms + 10_000
    assert ask(deployment, "list")["timers"] == []
    arrived.remove(tick)
    assert sorted(repr((record.key, record.value)) for record in arrived) == sorted(map(repr, sent))
    assert [record.value for record in arrived if record.key == b"k"] == [value for _, value in sent[3:]]
    assert all(record.headers[:3] == own and int(record.header("delayed-due")) == due_ms for record in arrived)


def test_a_pause_holds_with_workers_down_and_a_purge_survives_a_killed_worker(deployment, monkeypatch):
    invoke_topics = CliRunner().invoke(main, ["topics", "create", "--partitions", "4", *deployment.options])
    assert invoke_topics.exit_code == 0
    brief = ["--timeout", "1s"]
    assert "no worker is running" in invoke(deployment, "pause", deployment.target, *brief).stderr
    assert "partitions 0, 1, 2, 3" in invoke(deployment, "stats", *brief, status=3).stderr
    assert ["problem", "workers"] in [
        line.split()[:2] for line in invoke(deployment, "doctor", *brief, status=1).stdout.splitlines()
    ]
    for number in range(40_000):
        deployment.send(b"", b"%d" % number, ms=0)
    # A request that nobody heard must not be carried out by workers that start later.
    invoke(deployment, "purge", "--all", "--yes", *brief, status=3)
    workers = start_two(deployment)
    assert ask(deployment, "purge", "--all")["total"] == 40_000

    def kill_once(so_far):
        if any(reply.answer.counts for reply in so_far.attempts.values()):
            workers[0].kill()

    assert Operator(deployment.cluster, 60).purge(Selection(), watch=kill_once).missing == {}
    assert not workers[0].alive
    letters = deployment.dead_letters(40_000, then_s=0.5)
    assert sorted(int(letter.key) for letter in letters) == list(range(40_000))
    assert deployment.read().during(0.5) == []

    monkeypatch.setattr(ledger, "KEPT_MS", 0)
    assert ask(deployment, "redrive", "--key", "7", "--yes")["skipped"] == {"old": 1}
    assert ask(deployment, "redrive", "--key", "7", "--yes", "--include-old")["total"] == 1
    assert ask(deployment, "redrive", "--key", "7", "--yes", "--include-old")["skipped"] == {"already-sent": 1}


def test_doctor_names_a_dangerous_setting_and_its_fix(site, deployment):
    findings = ask(site, "doctor")
    assert {finding["check"] for finding in findings} >= {"connection", "rights", "settings", "clocks", "lag"}
    assert "Check --name" in invoke(deployment, "doctor", status=1).stdout
    for topic in (deployment.input, deployment.changelog, deployment.control, deployment.dlq):
        deployment.broker.create_topic(topic)
    assert "--add-config cleanup.policy=compact" in invoke(deployment, "doctor", "--timeout", "1s", status=1).stdout


def test_the_manual_s_commands_run(site, deployment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    target = site.create_target("manual")
    site.send(b"", b"order-17", target=target, for_="1h", id="timeout", headers=[("release", "42")])
    site.settle()
    assert CliRunner().invoke(main, ["topics", "create", *deployment.options]).exit_code == 0
    manual = (ROOT / "docs" / "operations.md").read_text(encoding="utf-8")
    commands = re.findall(r"^(?:\$ )?delay-plugin (.*)", manual.replace("orders", target), re.MULTILINE)
    assert len(commands) > 10
    for name, *arguments in (shlex.split(command, comments=True) for command in commands):
        if name == "export":
            wait_for("no lag", lambda: not any(p["lag"] for p in ask(site, "stats")["partitions"]))
        if name == "import":
            invoke(deployment, name, *arguments, "--timeout", "1s")
        else:
            assert invoke(site, name, *arguments).output


def test_doctor_names_an_option_that_workers_differ_in(deployment):
    deployment.start()
    deployment.launch("--allow-target", "extra", disk="b")

    assert "--allow-target extra,to-" in wait_for(
        "both workers", lambda: "same value" in (said := deployment.command("doctor").stdout) and " ".join(said.split())
    )
