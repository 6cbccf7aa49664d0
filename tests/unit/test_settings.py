from pathlib import Path

import pytest
from click.testing import CliRunner

from delay_plugin.cli import main
from delay_plugin.errors import SetupError
from delay_plugin.settings import Cluster, Settings

CLUSTER = Cluster("127.0.0.1:9092")
LEAST = ["-b", "127.0.0.1:9092", "--allow-target", "*"]


@pytest.fixture
def run(monkeypatch):
    """Parses a `run` command line. Returns its settings, or the message if it is refused."""
    served = []
    monkeypatch.setattr("delay_plugin.cli.run.serve", served.append)

    def parse(*arguments, **env):
        result = CliRunner().invoke(main, ["run", *arguments], env=env, catch_exceptions=False)
        return result.output if result.exit_code else served.pop()

    return parse


def test_the_command_and_the_class_have_the_same_defaults(run):
    assert run(*LEAST) == Settings(CLUSTER, ("*",))


def test_every_option_is_also_an_environment_variable(run):
    options = {
        "--bootstrap-servers": "a:1, b:2",
        "--name": "pay",
        "--allow-target": "orders-*, 'mail',",
        "--state-dir": "disk",
        "--partitions": "3",
        "--replication-factor": "2",
        "--processes": "4",
        "--tick": "10ms",
        "--rate-limit": "mail=5/s, orders-* = 30/min",
        "--dedup-window": "2h",
        "--max-delay": "7d",
        "--retry-for": "0s",
        "--http": "[::1]:8080",
        "-X": "client.rack=a",
    }
    cluster = Cluster("a:1,b:2", "pay", {"client.rack": "a"})
    limits = (("mail", 5), ("orders-*", 0.5))
    expected = Settings(
        cluster, ("orders-*", "mail"), Path("disk"), 3, 2, 4, 10, limits, 7_200_000, 604_800_000, 0, ("::1", 8080)
    )
    variables = {"DELAY_PLUGIN_" + flag.lstrip("-").replace("-", "_").upper(): text for flag, text in options.items()}

    assert run(*(word for pair in options.items() for word in pair)) == expected
    assert run(**variables) == expected


def test_a_comma_inside_a_kafka_setting_does_not_end_it(run):
    settings = run(*LEAST, DELAY_PLUGIN_X="ssl.cipher.suites=A,B, linger.ms=5")
    assert settings.cluster.kafka == {"ssl.cipher.suites": "A,B", "linger.ms": "5"}


def test_the_option_wins_over_the_file(run, tmp_path):
    (file := tmp_path / "kafka.properties").write_text("bootstrap.servers=file:1\nqueue.buffering.max.ms=1\n")
    from_file = ["--allow-target", "*", "--kafka-config", str(file)]

    assert run(*from_file).cluster == Cluster("file:1", kafka={"linger.ms": "1"})
    assert run(*from_file, "-b", "flag:1", "-X", "linger.ms=2").cluster == Cluster("flag:1", kafka={"linger.ms": "2"})


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--allow-target", "*"], "--bootstrap-servers"),
        (["-b", "a:1"], "no default"),
        ([*LEAST, "-b", "a:99999"], "HOST:PORT"),
        ([*LEAST, "-b", "kafka://me:hunter2@a:1"], "HOST:PORT"),
        ([*LEAST, "--name", "a b\x1b[2J"], "--name"),
        ([*LEAST, "--allow-target", "^orders-.+$"], "not a regular expression"),
        ([*LEAST, "--partitions", "0"], "--partitions is 0"),
        ([*LEAST, "--processes", "-1"], "--processes is -1"),
        ([*LEAST, "--tick", "10"], "--tick"),
        ([*LEAST, "--tick", "0ms"], "--tick"),
        ([*LEAST, "--rate-limit", "mail=5"], "GLOB=N/s"),
        ([*LEAST, "--rate-limit", "mail=0/s"], "above zero"),
        ([*LEAST, "--http", ":8080"], "127.0.0.1:8080"),
        ([*LEAST, "--kafka-config", "no-such-file"], "No such file"),
        ([*LEAST, "-X", "hunter2"], "KEY=VALUE"),
        ([*LEAST, "-X", "request.required.acks=1"], "acks=1 is refused"),
        ([*LEAST, "--oauth-callback", "no_such_module:fetch"], "Cannot load"),
        ([*LEAST, "--oauth-callback", "os"], "not a function"),
    ],
)
def test_a_wrong_option_gets_a_plain_message(run, arguments, says):
    message = run(*arguments)
    assert says in message
    assert "hunter2" not in message
    assert "\x1b" not in message


def test_no_glob_allows_the_deployments_own_topics_or_kafkas():
    settings = Settings(CLUSTER, ("*",))
    names = ["delay-in", "delay-changelog", "delay-control", "delay-dlq", "__consumer_offsets", "delay-out", "_schemas"]
    assert [name for name in names if settings.allows(name)] == ["delay-out", "_schemas"]


def test_a_glob_matches_the_whole_name_with_its_case():
    settings = Settings(CLUSTER, ("orders-*", "mail"))
    names = ["orders-eu", "mail", "Mail", "mailbox", "old-orders-eu"]
    assert [name for name in names if settings.allows(name)] == ["orders-eu", "mail"]


def test_one_string_is_not_taken_for_a_list_of_globs():
    with pytest.raises(SetupError, match="not one string"):
        Settings(CLUSTER, "orders-*")


def test_the_lowest_matching_rate_limit_applies():
    settings = Settings(CLUSTER, ("*",), rate_limits=(("mail-*", 100), ("mail-bulk", 5)))
    assert [settings.rate_limit(name) for name in ("mail-bulk", "mail-eu", "orders")] == [5, 100, None]


def test_printing_settings_shows_no_password():
    assert "hunter2" not in repr(Settings(Cluster("a:1", kafka={"sasl.password": "hunter2"}), ("*",)))
