"""The plugin as a user's own test run meets it."""

import os
import subprocess
import sys

import pytest
from helpers import ROOT, values

from delay_plugin.errors import SetupError
from delay_plugin.testing import backends


@pytest.fixture
def user_run(tmp_path):
    def run(source, *options, env=None):
        (tmp_path / "test_user.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "-q", *options]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | (env or {}), capture_output=True, text=True)

    return run


def example(name):
    return (ROOT / "examples/testing" / name).read_text()


@pytest.mark.parametrize("name", ["test_order_timeout.py", "test_on_kafka.py"])
def test_the_docs_show_the_example_as_it_is(name):
    assert example(name) in (ROOT / "docs/testing.md").read_text()


def test_the_broker_free_example_passes(user_run):
    done = user_run(example("test_order_timeout.py"))
    assert done.returncode == 0, done.stdout
    assert "delay_kafka:" not in done.stdout


def test_the_broker_example_passes_without_testcontainers_and_says_where_kafka_ran(user_run):
    hide = "import sys; sys.modules['testcontainers'] = None\n"
    done = user_run(hide + example("test_on_kafka.py"), "--delay-kafka=auto")
    assert done.returncode == 0, done.stdout
    assert ", jars (testcontainers is not installed" in done.stdout


def test_a_run_that_uses_no_fixture_loads_none_of_our_libraries(user_run):
    libraries = {"confluent_kafka", "rocksdict", "jgo", "testcontainers", "msgspec"}
    done = user_run(f"import sys\ndef test_it(): assert not {libraries} & sys.modules.keys()")
    assert done.returncode == 0, done.stdout


def test_a_misspelt_choice_is_named(user_run):
    done = user_run(example("test_on_kafka.py"), env={"DELAY_PLUGIN_TEST_KAFKA": "jar"})
    assert done.returncode == 1
    assert "DELAY_PLUGIN_TEST_KAFKA is 'jar'. Use one of: auto, container, jars." in done.stdout


def test_forcing_a_container_never_falls_back_to_jars(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    assert backends.choose("auto") == ("jars", "no Docker engine answers")
    with pytest.raises(SetupError, match="no Docker engine answers"):
        backends.choose("container")


@pytest.mark.parametrize("value", [b"one test", b"another"])
def test_each_test_sees_only_its_own_records(delay_kafka, value):
    delay_kafka.client.schedule("shared-name", value, after="100ms")
    assert values(delay_kafka.delivered("shared-name")) == [value]


def test_a_record_that_never_comes_is_explained_by_its_dead_letter(delay_kafka, broker):
    producer = broker.producer()
    producer.produce(delay_kafka.input_topic, b"x", headers={"delay-target": "never", "delay-for": "30"})
    producer.flush(60)
    assert delay_kafka.dead_letters()[0].header("delayed-error") == "bad-header"
    with pytest.raises(TimeoutError, match=r"Dead letter: .*delay-for"):
        delay_kafka.delivered("never", timeout_s=0.5)
