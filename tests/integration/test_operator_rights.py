"""The operator's commands on a cluster with ACLs, against a worker whose clock is wrong."""

import sys

from click.testing import CliRunner
from secured_kafka import SecuredKafka

from delay_plugin.cli import main
from delay_plugin.testing.broker import Broker

AHEAD = (
    "import time; from delay_plugin import cli, clock; "
    "clock.now_ms = lambda: time.time_ns() // 10**6 + 600_000; cli.main()"
)


def test_an_operator_s_rights_suffice_and_a_producer_s_grant_nothing(deploy_on, tmp_path):
    with SecuredKafka(tmp_path) as kafka:
        kafka.add_users(Broker(kafka.direct_address).admin, "admin", "operator", "app")
        site = deploy_on(kafka, kafka.address_of("SASL"))

        def run(user, *arguments):
            login = [word for setting in kafka.scram(user).items() for word in ("-X", "{}='{}'".format(*setting))]
            return CliRunner().invoke(main, [*map(str, arguments), *site.options, *login], catch_exceptions=False)

        run("admin", "topics", "create", "--partitions", 2)
        run("admin", "topics", "acls", "--create", "--operator", "User:operator", "--producer", "User:app")
        options = ["-b", kafka.direct_address, "--name", site.name, "--state-dir", str(tmp_path / "state")]
        worker = site.spawn([sys.executable, "-c", AHEAD, "run", *options, "--allow-target", site.target_name("*")])
        site.send(b"", b"k", for_="1d")
        site.settle(watch=worker)

        for command in (
            ["stats"],
            ["list"],
            ["pause", site.target],
            ["purge", "--all", "--yes"],
            ["dlq"],
            ["export", "-"],
        ):
            refused = run("app", *command)
            assert (refused.exit_code, "topics acls" in refused.stderr) == (1, True), refused.output
        assert run("app", "redrive", "--yes").exit_code == 1

        def output(*arguments):
            return run("operator", *arguments, "--timeout", "60s").output

        assert "Exported 1 timer" in output("export", tmp_path / "timers.jsonl")
        assert "Moved 1 timer" in output("purge", "--all", "--yes")
        assert "Sent 1 dead letter" in output("redrive", "--yes")
        assert "Sent 1 timer" in output("import", tmp_path / "timers.jsonl", "--force")
        report = output("doctor")
        assert "has an operator's rights" in report
        assert "ahead of" in report
