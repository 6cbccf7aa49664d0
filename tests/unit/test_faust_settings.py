"""What the Faust integration does without a broker."""

import asyncio
import ssl
from types import SimpleNamespace

import faust
import pytest
from aiokafka.errors import UnknownTopicOrPartitionError

from delay_plugin.errors import SetupError
from delay_plugin.faust import Delay
from delay_plugin.faust.engine import cluster_of


def test_the_engine_gets_the_apps_brokers_and_password():
    credentials = faust.SASLCredentials(username="u", password="p", ssl_context=ssl.create_default_context())
    app = faust.App("shop", broker="kafka://one:9093;kafka://[::1]", broker_credentials=credentials)

    cluster = cluster_of(app, "delay", {"ssl.ca.location": "ca.pem"}, None)

    assert cluster.bootstrap_servers == "one:9093,[::1]:9092"
    assert cluster.kafka == {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "PLAIN",
        "sasl.username": "u",
        "sasl.password": "p",
        "ssl.ca.location": "ca.pem",
    }


def test_an_app_with_tls_never_gets_a_plaintext_engine():
    context = ssl.create_default_context()
    with pytest.raises(SetupError, match="librdkafka settings"):
        cluster_of(faust.App("shop", broker_credentials=context), "delay", {}, None)
    app = faust.App("shop", broker_credentials=faust.SASLCredentials(username="u", password="p", ssl_context=context))
    assert cluster_of(app, "delay", {}, None).kafka["security.protocol"] == "SASL_SSL"


def test_a_driver_that_drops_headers_is_refused():
    app = faust.App("shop", broker="confluent://localhost")
    with pytest.raises(SetupError, match="drop headers"):
        Delay(app)
        app.conf  # noqa: B018


def test_settings_may_be_loaded_after_the_call():
    app = faust.App("shop")
    Delay(app).run_engine("orders")
    app.config_from_object({"broker": "kafka://later:9092"})
    assert cluster_of(app, "delay", {}, None).bootstrap_servers == "later:9092"


def test_a_failed_event_is_not_lost_to_a_failed_send(monkeypatch):
    app, sends = faust.App("shop"), []

    async def send_and_wait(topic, key, value, partition, timestamp, headers):
        sends.append((topic, value, headers))
        if len(sends) == 1:
            raise UnknownTopicOrPartitionError

    async def producer():
        return SimpleNamespace(send_and_wait=send_and_wait)

    monkeypatch.setattr(app, "maybe_start_producer", producer)
    headers = [("trace", b"t"), ("retry-attempt", b"5"), ("delayed-due", b"1"), ("delay-ms", b"1")]
    event = SimpleNamespace(message=SimpleNamespace(key=None, value=b"v", headers=headers))

    assert asyncio.run(Delay(app).retry(event, give_up_to="failed")) is False
    assert sends == [("failed", b"v", [("trace", b"t"), ("retry-gave-up-after", b"5")])] * 2
