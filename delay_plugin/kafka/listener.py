"""Finds out whether a broker's port expects TLS and SASL.

A broker hangs up on a client with the wrong `security.protocol`, just as a proxy does whose broker is down. The first
is a mistake to report and the second an outage to wait out. A SASL handshake that names no mechanism tells them
apart: every listener answers it, and it carries no credentials.
"""

import socket
import ssl
import struct
from dataclasses import dataclass
from urllib.parse import urlsplit

from confluent_kafka import KafkaError

TIMEOUT_S = 1.0

_CORRELATION_ID = 0x64656C61
# Size, API key (SaslHandshake), version, correlation id, empty client id, empty mechanism.
_REQUEST = struct.pack(">ihhihh", 12, 17, 1, _CORRELATION_ID, 0, 0)
# Size, correlation id, error code.
_REPLY = struct.Struct(">iih")


@dataclass(frozen=True)
class Listener:
    tls: bool
    # None: it wants a client certificate before it says.
    sasl: bool | None

    def takes(self, protocol: str) -> bool:
        return self.tls == protocol.endswith("SSL") and self.sasl in (None, protocol.startswith("SASL"))

    @property
    def protocol(self) -> str:
        return ("SASL_" if self.sasl else "") + ("SSL" if self.tls else "PLAINTEXT")


def probe(server: str) -> Listener | None:
    """None if no Kafka listener answers at this bootstrap server."""
    address = urlsplit("//" + server.rpartition("://")[2])
    for tls in (False, True):
        try:
            error_code = _handshake(address.hostname or "", address.port or 9092, tls)
        except (OSError, ValueError, struct.error) as error:
            if isinstance(error, ssl.SSLError) and "ALERT" in str(error):
                return Listener(tls=True, sasl=None)
            continue
        if error_code in (KafkaError.UNSUPPORTED_SASL_MECHANISM, KafkaError.ILLEGAL_SASL_STATE):
            return Listener(tls, sasl=error_code == KafkaError.UNSUPPORTED_SASL_MECHANISM)
    return None


def _handshake(host: str, port: int, tls: bool) -> int | None:
    with socket.create_connection((host, port), TIMEOUT_S) as plain:
        # The certificate is not checked: nothing secret is sent, and the answer only words an error message.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with context.wrap_socket(plain, server_hostname=host) if tls else plain as connection:
            connection.sendall(_REQUEST)
            _, correlation_id, error_code = _REPLY.unpack(connection.recv(_REPLY.size))
    return int(error_code) if correlation_id == _CORRELATION_ID else None
