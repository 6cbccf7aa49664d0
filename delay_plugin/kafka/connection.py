"""Tells a cluster that refuses a client from one that does not answer."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError

from delay_plugin.errors import SetupError
from delay_plugin.kafka.client_logs import CLIENT_LOG
from delay_plugin.kafka.listener import probe

_LOGIN_FIX = "Check security.protocol, sasl.mechanism, and sasl.username and sasl.password or the token."
_TLS_FIX = "Check ssl.ca.location, the broker's host name, and ssl.certificate.location if the broker wants one."
# A connection that breaks in the middle of a handshake is reported under the handshake's code.
_BROKEN = re.compile(r"transport failure|timed out|disconnected|reset by peer|unexpected eof", re.IGNORECASE)
_TIMING = re.compile(r" \(after \d+ms in state .*")


class Connection:
    """Remembers why a client last failed to connect."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._servers: str = config["bootstrap.servers"]
        self._protocol: str = config.get("security.protocol", "PLAINTEXT").upper()
        self._last_failure = ""
        self._refusal = ""
        self.answered = False

    def note(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            return
        self._last_failure = failure = _TIMING.sub("", error.str())
        if _BROKEN.search(failure):
            return
        if error.code() == KafkaError._AUTHENTICATION:
            self._refusal = f"Kafka refused the login: {failure}. {_LOGIN_FIX}"
        # With TLS 1.3 a broker objects to a client's certificate only after the handshake.
        elif error.code() == KafkaError._SSL or "SSL alert number" in failure:
            self._refusal = f"TLS to Kafka failed: {failure}. {_TLS_FIX}"
        else:
            return
        if self.answered:
            CLIENT_LOG.log(logging.ERROR, "", error.name(), "admin", failure)

    def raise_if_refused(self) -> None:
        # Settings that worked once are not wrong. A later refusal, say while a token service is down, is an outage.
        if self._refusal and not self.answered:
            raise SetupError(self._refusal)

    def check_protocol(self) -> None:
        """Raises SetupError if a broker is up but expects another `security.protocol`."""
        if self.answered:
            return
        for server in self._servers.replace(",", " ").split()[:3]:
            if listener := probe(server):
                if not listener.takes(self._protocol):
                    raise SetupError(
                        f"Kafka at {server} expects {listener.protocol}, but security.protocol is {self._protocol}. "
                        "Check the port, or set security.protocol in --kafka-config."
                    )
                return

    def explain(self, error: KafkaError) -> KafkaError:
        """The error of a request that got no answer, with the likely cause."""
        self.raise_if_refused()
        cause = self._last_failure or error.str()
        hint = "" if self.answered else " Check --bootstrap-servers, security.protocol and advertised.listeners."
        return KafkaError(error.code(), f"Kafka at {self._servers} does not answer: {cause}.{hint}")
