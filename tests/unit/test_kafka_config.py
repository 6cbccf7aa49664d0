import pickle
import sys

import pytest

from delay_plugin.errors import SetupError
from delay_plugin.kafka.clients import client_config, producer
from delay_plugin.kafka.oauth import NamedCallback
from delay_plugin.kafka.properties import read_properties
from delay_plugin.kafka.user_settings import Kind
from delay_plugin.settings import Cluster

CLEAN = "security.protocol=SASL_SSL\nsasl.password=hunter2#=ü\\n\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        (file := tmp_path / "kafka.properties").write_bytes(content if isinstance(content, bytes) else content.encode())
        return dict(read_properties(file))

    return write_and_read


def config(kind, kafka, **layers):
    return client_config(kind, Cluster("127.0.0.1:9092", kafka=kafka), **layers)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.rstrip(),
        "# a comment\n\n! another\n; a third\n" + CLEAN,
        "  security.protocol = SASL_SSL  # for the cloud\n\tsasl.password: hunter2#=ü\\n \n",
        "Security.Protocol=\"SASL_SSL\"\nsasl.password='hunter2#=ü\\n' # rotated monthly\n",
        "security.protocol=PLAINTEXT\n" + CLEAN,
        "security.protocol=SASL_${LAYER}\nsasl.password=${PASSWORD}\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, monkeypatch, saved):
    monkeypatch.setenv("LAYER", "SSL")
    monkeypatch.setenv("PASSWORD", "hunter2#=ü\\n\n")
    assert read(saved) == {"security.protocol": "SASL_SSL", "sasl.password": "hunter2#=ü\\n"}


def test_a_variables_value_is_taken_as_it_is(read, monkeypatch):
    monkeypatch.setenv("PASSWORD", "'a #b${HOME}'")
    assert read("a=${PASSWORD}\nb=$${PASSWORD}$x") == {"a": "'a #b${HOME}'", "b": "${PASSWORD}$x"}


@pytest.mark.parametrize(
    ("saved", "says"),
    [
        ("acks=all\nhunter2\n", "line 2: expected KEY=VALUE"),
        ("sasl.password=hunter2 # old\n", "Quote the value"),
        ("sasl.password=${NOT_SET_ANYWHERE}\n", "NOT_SET_ANYWHERE, which is not set"),
        ("sasl.password=${A:-hunter2}\n", "not a variable's name"),
        ('sasl.jaas.config=Module required \\\n password="hunter2";\n', "Use sasl.username and sasl.password"),
        ("ssl.truststore.password=hunter2\n", "ssl.ca.location"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        pytest.param("#" * 2**21, "over 1 MiB", id="huge"),
    ],
)
def test_an_unreadable_file_is_explained_without_showing_a_secret(read, saved, says):
    with pytest.raises(SetupError, match=says) as refusal:
        read(saved)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "setting",
    [
        "acks=1",
        "topic.request.required.acks=0",
        "enable.idempotence=false",
        "isolation.level=read_uncommitted",
        "enable.auto.commit=true",
        "auto.offset.reset=latest",
        "allow.auto.create.topics=true",
        "group.id=other",
        "transactional.id=mine",
    ],
)
def test_a_setting_that_would_break_a_promise_is_refused(setting):
    with pytest.raises(SetupError, match="is refused"):
        config(Kind.ADMIN, dict([setting.split("=")]))


def test_each_client_gets_only_its_own_settings():
    kafka = {"acks": "all", "session.timeout.ms": "45000", "client.rack": "a"}
    assert {kind: config(kind, kafka).keys() & kafka.keys() for kind in Kind} == {
        Kind.PRODUCER: {"acks", "client.rack"},
        Kind.CONSUMER: {"session.timeout.ms", "client.rack"},
        Kind.ADMIN: {"client.rack"},
    }


def test_the_user_overrides_tuning_but_not_what_is_fixed():
    made = config(
        Kind.PRODUCER,
        {"queue.buffering.max.ms": "2", "batch.size": "2"},
        tuning={"linger.ms": 1, "retries": 1},
        fixed={"batch.size": 3},
    )
    assert (made["retries"], made["linger.ms"], made["batch.size"]) == (1, "2", 3)
    assert made["partitioner"] == "murmur2_random"


def test_a_setting_that_librdkafka_does_not_know_is_named():
    with pytest.raises(SetupError, match=r"sasl\.usrname"):
        producer(Cluster("127.0.0.1:9092", kafka={"sasl.usrname": "me"}))


@pytest.mark.parametrize(
    ("callback", "says"),
    [
        (None, "Give --oauth-callback"),
        (lambda _: 1 / 0, "failed with ZeroDivisionError"),
        (lambda _: "hunter2", "must return a pair"),
        (lambda _: ("hunter2", 4_000_000_000_000), "epoch seconds"),
        (lambda _: ("hunter2", 900), "in the future"),
    ],
)
def test_a_broken_token_callback_is_explained_without_showing_the_token(callback, says):
    kafka = {"security.protocol": "sasl_ssl", "sasl.mechanisms": "OAUTHBEARER"}
    with pytest.raises(SetupError, match=says) as refusal:
        client_config(Kind.ADMIN, Cluster("127.0.0.1:9092", kafka=kafka, oauth_callback=callback))
    assert "hunter2" not in str(refusal.value)


def test_a_callback_in_the_current_folder_reaches_child_processes(tmp_path, monkeypatch):
    (tmp_path / "local_tokens.py").write_text("fetch = lambda config: (config, 1)\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    assert pickle.loads(pickle.dumps(NamedCallback("local_tokens:fetch")))("a") == ("a", 1)
