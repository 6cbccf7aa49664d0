"""The fixtures. pytest loads this module in every run, so each fixture imports what it needs when it is used."""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from delay_plugin.testing.broker import Broker
    from delay_plugin.testing.real import DelayKafka
    from delay_plugin.testing.simulated import Delay

_BACKENDS = ("auto", "container", "jars")
_CHOICE = "delay_kafka"
_choice_key = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("delay-plugin").addoption(
        "--delay-kafka",
        choices=_BACKENDS,
        default=os.environ.get("DELAY_PLUGIN_TEST_KAFKA", "").strip().lower() or "auto",
        help="Where the delay_kafka fixture's broker runs (also DELAY_PLUGIN_TEST_KAFKA). "
        "auto: in a container if a Docker engine answers, otherwise from Apache's jars.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    # Reports are what reaches the terminal from pytest-xdist's workers.
    if "delay_broker" in getattr(item, "fixturenames", ()) and _choice_key in item.config.stash:
        item.user_properties.append((_CHOICE, item.config.stash[_choice_key]))


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    reports = (report for group in terminalreporter.stats.values() for report in group)
    properties = (pair for report in reports for pair in getattr(report, "user_properties", ()))
    for choice in {value for name, value in properties if name == _CHOICE}:
        terminalreporter.write_line(f"{_CHOICE}: {choice}")


@pytest.fixture
def delay() -> "Delay":
    """No broker: `.client.schedule(...)`, `.advance("30m")`, then `.delivered(topic)` lists the records."""
    from delay_plugin.testing.simulated import Delay

    return Delay()


@pytest.fixture(scope="session")
def delay_broker(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator["Broker"]:
    """One real Kafka broker for the whole run, with no worker."""
    from delay_plugin.dev.jars import kafka_version
    from delay_plugin.errors import SetupError
    from delay_plugin.testing.backends import choose, running_kafka
    from delay_plugin.testing.broker import Broker

    wanted = pytestconfig.getoption("--delay-kafka")
    try:
        if wanted not in _BACKENDS:
            raise SetupError(f"DELAY_PLUGIN_TEST_KAFKA is {wanted!r}. Use one of: {', '.join(_BACKENDS)}.")
        backend, reason = choose(wanted)
        pytestconfig.stash[_choice_key] = f"Kafka {kafka_version()}, {backend} ({reason})"
        with running_kafka(backend, tmp_path_factory.mktemp("kafka")) as address:
            yield Broker(address)
    except SetupError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.fixture
def delay_kafka(delay_broker: "Broker", tmp_path_factory: pytest.TempPathFactory) -> Iterator["DelayKafka"]:
    """A real broker and a fresh worker: `.client.schedule(...)`, then `.delivered(topic)` waits for the record."""
    from delay_plugin.testing.real import DelayKafka

    with closing(DelayKafka(delay_broker, tmp_path_factory.mktemp("worker"))) as deployment:
        yield deployment
