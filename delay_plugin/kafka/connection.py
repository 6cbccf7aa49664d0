"""What a client's connection errors mean."""

import logging

from confluent_kafka import KafkaError

from delay_plugin.errors import SetupError
from delay_plugin.kafka.client_logs import CLIENT_LOG

_FIXES = {
    KafkaError._AUTHENTICATION: "Check sasl.mechanism, sasl.username and sasl.password, or --oauth-callback.",
    KafkaError._SSL: "Check security.protocol, ssl.ca.location and the client certificate.",
}


class Connection:
    """Remembers why a client last failed to connect."""

    def __init__(self, servers: str) -> None:
        self._servers = servers
        self._last_failure = ""
        self._refusal = ""
        self.answered = False

    def note(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            return
        self._last_failure = error.str()
        if fix := _FIXES.get(error.code()):
            self._refusal = f"Kafka refused the connection: {error.str()}. {fix}"
            CLIENT_LOG.log(logging.ERROR, "", error.name(), "admin", error.str())

    def raise_if_refused(self) -> None:
        # Settings that worked once are not wrong. A later refusal, say while a token service is down, is an outage.
        if self._refusal and not self.answered:
            raise SetupError(self._refusal)

    def explain(self, error: KafkaError) -> KafkaError:
        """The error of a request that got no answer, with the likely cause."""
        self.raise_if_refused()
        cause, self._last_failure = self._last_failure or error.str(), ""
        return KafkaError(error.code(), f"Kafka at {self._servers} does not answer: {cause}")
