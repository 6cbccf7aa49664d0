"""TLS, SASL and ACLs on a real broker. Users have exactly the rights that `delay-plugin topics acls` gives."""

import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import NewPartitions
from helpers import values, wait_for
from secured_kafka import PASSWORD, SecuredKafka, forged_token, token
from watching import watching

from delay_plugin.core.target import Health
from delay_plugin.errors import SetupError
from delay_plugin.kafka import clients
from delay_plugin.kafka.acls import Grant, create_acls, grants
from delay_plugin.kafka.topics import ensure_topics
from delay_plugin.settings import Cluster, Settings
from delay_plugin.testing.broker import Broker


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with SecuredKafka(tmp_path_factory.mktemp("secured")) as secured:
        secured.add_users(Broker(secured.direct_address).admin, "admin", "worker", "operator")
        yield secured


@pytest.fixture
def deployment(kafka, deploy_on, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    return deploy_on(kafka, kafka.address_of("SASL"))


def config_file(deployment, settings):
    """The options that pass these settings in a file, as Notepad would save it."""
    text = "".join(f"{key} = {value}\r\n" for key, value in settings.items()).replace(PASSWORD, "${KAFKA_PASSWORD}")
    file = deployment.folder / f"{time.monotonic_ns()}.properties"
    file.write_bytes(text.encode("utf-8-sig"))
    return ["--kafka-config", file]


def token_login(kafka, deployment, user):
    return [*config_file(deployment, kafka.oauth(user)), "--oauth-callback", "secured_kafka:token"]


def prepare(kafka, deployment):
    """An administrator creates the topics and ACLs."""
    admin = config_file(deployment, kafka.scram("admin"))
    roles = ["--worker", "User:worker", "--worker", "User:certified", "--operator", "User:operator"]
    for command in (
        ["create", "--partitions", deployment.partitions],
        ["acls", "--create", *roles, "--producer", "User:shop", "--allow-target", deployment.target_name("*")],
    ):
        result = deployment.command("topics", *command, *admin)
        assert result.returncode == 0, result.stderr


def grant(kafka, *granted):
    create_acls(clients.admin(Cluster(kafka.direct_address)), "User:worker", granted)
    # The broker applies metadata in order, so once it shows a later topic it has the ACLs.
    Broker(kafka.direct_address).create_topic(f"after-acls-{time.monotonic_ns()}")


def as_worker(kafka, deployment):
    return Cluster(deployment.broker.address, deployment.name, kafka.scram("worker"))


def ensure(cluster):
    return ensure_topics(clients.admin(cluster), Settings(cluster, ("*",), partitions=2))


@pytest.mark.parametrize("login", ["scram", "certificate"])
def test_the_least_rights_are_enough_for_a_worker(kafka, deployment, login):
    prepare(kafka, deployment)
    options = {
        "scram": config_file(deployment, kafka.scram("worker")),
        "certificate": [*config_file(deployment, kafka.mutual()), "-b", kafka.address_of("MUTUAL")],
    }[login]
    first = deployment.start(*options)
    deployment.send(b"cancelled", b"key", id="a", for_="1h", input_partition=0)
    deployment.send(b"kept", b"key", id="b", for_="5s")
    deployment.send(b"unreadable", for_="soon")
    deployment.settle()
    deployment.send(None, b"key", id="a", action="cancel", input_partition=1)
    assert first.stop() == 0
    second = deployment.start(*options, disk="new")

    assert values(deployment.read().take(1)) == [b"kept"]
    assert values(deployment.dead_letters(1)) == [b"unreadable"]
    assert PASSWORD not in first.output + second.output
    assert "authoriz" not in (first.output + second.output).lower()


@pytest.mark.timeout(600)
def test_every_command_works_with_a_token_and_the_least_rights(kafka, deployment):
    def run(user, *arguments):
        result = deployment.command(*arguments, *token_login(kafka, deployment, user))
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    prepare(kafka, deployment)
    deployment.start(*token_login(kafka, deployment, "worker"))
    timer, backup = ["--target", deployment.target, "--key", "k", "--id", "invoice-7"], deployment.folder / "backup"
    patient = ["--timeout", "60s"]
    run("shop", "send", *timer, "--for", "1h", "hello")
    deployment.settle()

    assert deployment.target in run("operator", "stats", "--json", *patient)
    assert "invoice-7" in run("operator", "list", "--json", *patient)
    assert "waiting" in run("operator", "show", *timer, *patient)
    run("operator", "doctor", *patient)
    run("operator", "pause", deployment.target, *patient)
    run("operator", "resume", deployment.target, *patient)
    run("operator", "export", backup, *patient)
    run("operator", "purge", "--all", "--yes", *patient)
    assert "purged" in run("operator", "dlq", *patient)
    run("operator", "redrive", "--reason", "purged", "--yes", *patient)
    deployment.settle()
    assert "invoice-7" in run("operator", "list", "--json", *patient)
    run("operator", "import", backup, "--force", *patient)
    run("shop", "cancel", *timer)


@pytest.mark.parametrize("resource", ["group", "transactional-id"])
def test_a_worker_that_lacks_a_right_says_which(kafka, deployment, resource):
    ensure(Cluster(kafka.direct_address, deployment.name))
    grant(kafka, *(each for each in grants(deployment.cluster, "worker") if each.resource != resource))
    worker = deployment.launch(*config_file(deployment, kafka.scram("worker")))
    assert worker.wait() == 1
    assert resource.removesuffix("-id") in worker.output.splitlines()[-1].lower()
    assert "Traceback" not in worker.output


def test_a_wrong_password_ends_the_worker_with_a_plain_message(kafka, deployment):
    worker = deployment.launch(*config_file(deployment, kafka.scram("worker")), env={"KAFKA_PASSWORD": "hunter2"})
    assert worker.wait() == 1
    assert worker.output.splitlines()[-1].startswith("Error: Kafka refused the login")
    assert "hunter2" not in worker.output


def test_each_mistake_in_the_connection_is_named(kafka):
    scram, sasl, mutual = kafka.scram("worker"), kafka.address_of("SASL"), kafka.address_of("MUTUAL")
    tls_only = {"security.protocol": "SSL", "ssl.ca.location": str(kafka.ca_file)}
    mistakes = [
        (sasl, scram | {"sasl.password": "wrong"}, "refused the login.*invalid credentials"),
        (sasl, scram | {"sasl.mechanism": "PLAIN"}, "supported mechanisms: .*SCRAM-SHA-512"),
        (sasl, scram | {"ssl.ca.location": str(kafka.other_ca_file)}, "certificate verify failed"),
        (sasl, scram | {"ssl.ca.location": "missing.pem"}, r"ssl\.ca\.location failed"),
        (sasl, {}, "expects SASL_SSL, but security.protocol is PLAINTEXT"),
        (sasl, tls_only, "expects SASL_SSL, but security.protocol is SSL"),
        (kafka.address_of("CLEAR"), {}, "expects SASL_PLAINTEXT"),
        (kafka.address, scram, "expects PLAINTEXT"),
        (mutual, {}, "expects SSL"),
        (mutual, tls_only, r"TLS to Kafka failed.*ssl\.certificate\.location"),
    ]
    for address, settings, says in mistakes:
        with pytest.raises(SetupError, match=says):
            clients.check_connection(Cluster(address, kafka=settings), timeout_s=30)
    with pytest.raises(SetupError, match="invalid_token"):
        clients.check_connection(Cluster(sasl, kafka=kafka.oauth("worker"), oauth_callback=forged_token))


def test_every_kind_of_client_renews_its_token_while_idle(kafka):
    cluster = Cluster(kafka.address_of("SASL"), kafka=kafka.oauth("admin", lifetime_s=4), oauth_callback=token)
    made = [make(cluster) for make in (clients.producer, clients.consumer, clients.admin)]
    time.sleep(4.5)

    def brokers_of(client):
        # A request can meet a connection that is just being renewed.
        with suppress(KafkaException):
            return client.list_topics(timeout=5).brokers

    assert [len(wait_for("an answer", partial(brokers_of, client))) for client in made] == [1, 1, 1]


def test_an_administrator_logs_in_with_a_token(kafka, deployment):
    assert deployment.command("topics", "create", *token_login(kafka, deployment, "admin")).returncode == 0
    assert deployment.input in deployment.broker.topics()


def test_each_missing_topic_right_is_explained(kafka, deployment):
    cluster = as_worker(kafka, deployment)
    with pytest.raises(SetupError, match=r"refused to describe topic.*topics acls"):
        ensure(cluster)

    grant(kafka, Grant("topic", deployment.name, ["Read"], prefixed=True))
    with pytest.raises(SetupError, match=r"refused to create topic.*Have an administrator"):
        ensure(cluster)

    grant(kafka, Grant("topic", deployment.name, ["Create"], prefixed=True))
    with pytest.raises(SetupError, match=f"lacks Write on topic {deployment.changelog}, DescribeConfigs"):
        ensure(cluster)

    grant(kafka, *grants(cluster, "worker"))
    assert ensure(cluster).partitions == 2

    deployment.broker.admin.create_partitions([NewPartitions(deployment.input, 3)])[deployment.input].result()
    with pytest.raises(SetupError, match=f"--alter --topic {deployment.changelog} --partitions 3"):
        wait_for("the refusal", lambda: not ensure(cluster))


def test_a_denied_target_is_rejected_until_it_is_granted(kafka, deployment):
    hidden, read_only = deployment.target, deployment.create_target("read-only")
    grant(kafka, Grant("topic", read_only, ["Read"]))
    with watching(as_worker(kafka, deployment)) as watch:
        for topic in (hidden, read_only):
            assert (watch.first(topic).health, "may not write" in watch.first(topic).reason) == (Health.REJECTED, True)

        grant(kafka, Grant("topic", "to-" + deployment.name, ["Write"], prefixed=True))
        # Without DescribeConfigs the topic's limit stays unknown.
        assert watch.becomes(hidden, Health.READY).max_bytes is None
        missing = [deployment.target_name(number) for number in range(1000)]
        watch.refresh(missing)
        assert all("does not exist" in watch.first(topic).reason for topic in missing)


def test_only_an_administrator_creates_acls(kafka, deployment):
    login = config_file(deployment, kafka.scram("operator"))
    result = deployment.command("topics", "acls", "--create", "--operator", "User:operator", *login)
    assert result.returncode == 1
    assert "needs Alter on the cluster" in result.stderr
