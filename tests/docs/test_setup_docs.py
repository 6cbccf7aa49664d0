"""The pages on configuration, topics and security say what the code does."""

import re
import shlex
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from delay_plugin.cli import main
from delay_plugin.cli.run import run
from delay_plugin.cli.topics import create
from delay_plugin.kafka.acls import grants
from delay_plugin.kafka.clients import client_config
from delay_plugin.kafka.definitions import definitions
from delay_plugin.kafka.properties import read_properties
from delay_plugin.kafka.user_settings import Kind
from delay_plugin.settings import Cluster

DOCS = Path(__file__).parents[2] / "docs"
PAGES = {name: (DOCS / f"{name}.md").read_text() for name in ("configuration", "topics", "security")}


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", "".join(PAGES.values()), re.DOTALL)


def rows(page, first_cell):
    cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in PAGES[page].splitlines())
    return [row for row in cells if row and re.fullmatch(first_cell, row[0])]


def test_every_option_is_listed_with_its_default():
    listed = {flag.strip("`"): default.strip("`") for flag, default, _ in rows("configuration", "`-[-\\w]+`")}
    defaults = {option.opts[0]: option.to_info_dict()["default"] for option in run.params}
    assert listed == {flag: "" if default is None else str(default) for flag, default in defaults.items()}


def test_the_table_of_topics_has_their_settings():
    listed = {row[0].strip("`"): dict(re.findall(r"`(\S+)=(\w+)`", row[3])) for row in rows("topics", "`delay-\\w+`")}
    common = {"unclean.leader.election.enable": "false", "min.insync.replicas": "2"}
    assert {topic: settings | common for topic, settings in listed.items()} == {
        topic: definition.config(3) for topic, definition in definitions("delay").items()
    }


@pytest.mark.parametrize(("column", "role"), [(1, "worker"), (2, "operator"), (3, "producer")])
def test_the_table_of_rights_is_what_is_granted(column, role):
    listed = {row[0]: row[column] for row in rows("security", "(topic|group|transactional-id) `.*`") if row[column]}
    assert listed == {
        f"{grant.resource} `{grant.name}{'*' * grant.prefixed}`": ", ".join(grant.operations)
        for grant in grants(Cluster("localhost:9092"), role, ["orders-*"])
    }


@pytest.mark.parametrize("text", blocks("properties"))
def test_the_example_files_are_accepted(text, tmp_path, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", "secret")
    (file := tmp_path / "kafka.properties").write_text(text)
    kafka = dict(read_properties(file))
    callback = (lambda _: ("token", time.time() + 60)) if "OAUTHBEARER" in text else None
    config = client_config(Kind.PRODUCER, Cluster("localhost:9092", kafka=kafka, oauth_callback=callback))
    assert "SSL" in config["security.protocol"]
    assert kafka.items() <= config.items()


def test_the_example_commands_are_accepted(tmp_path, monkeypatch):
    """Those that would connect stop just before."""
    expiry_s = int(time.time()) + 900
    signer = SimpleNamespace(generate_auth_token=lambda region: ("signed", expiry_s * 1000))
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", SimpleNamespace(MSKAuthTokenProvider=signer))
    (tmp_path / "msk.py").write_text(*blocks("python"))
    monkeypatch.syspath_prepend(tmp_path)
    served = []
    monkeypatch.setattr("delay_plugin.cli.run.serve", served.append)
    monkeypatch.setattr(create, "callback", lambda **_: None)

    script = "".join(blocks("sh")).replace("\\\n", "").replace("$MSK_IAM_BROKERS", "localhost:9098")
    for words in filter(None, (shlex.split(line, comments=True) for line in script.splitlines())):
        result = CliRunner().invoke(main, words[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output

    assert client_config(Kind.ADMIN, served[-1].cluster)["oauth_cb"](None) == ("signed", expiry_s)


@pytest.mark.parametrize(
    ("glob", "printed"),
    [
        ("orders", "--topic orders --resource-pattern-type literal"),
        ("orders-*", "--topic orders- --resource-pattern-type prefixed"),
        ("*", "--topic '*' --resource-pattern-type literal"),
        ("*-eu", "An ACL cannot express"),
    ],
)
def test_a_target_glob_becomes_an_acl_that_is_no_wider(glob, printed):
    arguments = ["topics", "acls", "-b", "localhost:9092", "--worker", "User:w", "--allow-target", glob]
    assert printed in CliRunner().invoke(main, arguments).output
