"""A broker that demands TLS and a login, and denies whatever no ACL allows."""

import base64
import json
import time

import trustme
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion
from cryptography.hazmat.primitives import serialization

from delay_plugin.dev.kafka import LocalKafka

PASSWORD = "s3cret #pass=word"
SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
OAUTH = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;"


def token(config):
    """An `--oauth-callback`. `config` is "USER LIFETIME_S". The broker's default validator takes unsigned tokens."""
    user, lifetime_s = config.split()
    expiry_s = time.time() + float(lifetime_s)
    parts = [{"alg": "none"}, {"sub": user, "iat": time.time() - 100, "exp": expiry_s}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts]
    return ".".join([*encoded, ""]), expiry_s


def forged_token(config):
    return "not.a.token", time.time() + 60


class SecuredKafka(LocalKafka):
    """Listeners: `SASL` (TLS with SCRAM or OAUTHBEARER) and `MUTUAL` (TLS with a client certificate).

    `DIRECT`, which the tests' own clients use, and the SCRAM user `admin` may do anything.
    """

    def __init__(self, folder):
        self.folder = folder
        self.ca_file, self.other_ca_file, self.client_file, broker_file = (
            folder / f"{name}.pem" for name in ("ca", "other-ca", "client", "broker")
        )
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        trustme.CA().cert_pem.write_to_path(self.other_ca_file)
        _write_key_and_certificate(authority.issue_cert("127.0.0.1"), broker_file)
        _write_key_and_certificate(authority.issue_cert("worker.test", common_name="certified"), self.client_file)
        settings = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:admin",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": broker_file,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "ssl.principal.mapping.rules": "RULE:^CN=([^,]*).*$/$1/,DEFAULT",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": SCRAM,
            "listener.name.sasl.oauthbearer.sasl.jaas.config": OAUTH,
            "listener.name.clear.sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.clear.scram-sha-512.sasl.jaas.config": SCRAM,
            # Cuts a connection whose token has expired, so a client that does not renew it is found out.
            "listener.name.sasl.oauthbearer.connections.max.reauth.ms": 3_600_000,
        }
        listeners = {"SASL": "SASL_SSL", "MUTUAL": "SSL", "CLEAR": "SASL_PLAINTEXT"}
        super().__init__(folder, listeners=listeners, settings=settings)

    def add_users(self, admin, *users):
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        changes = [UserScramCredentialUpsertion(user, scram, PASSWORD.encode()) for user in users]
        for change in admin.alter_user_scram_credentials(changes).values():
            change.result()

    def scram(self, user):
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.ca_file),
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": user,
            "sasl.password": PASSWORD,
        }

    def oauth(self, user, lifetime_s=3600):
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.ca_file),
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.config": f"{user} {lifetime_s}",
        }

    def mutual(self):
        return {
            "security.protocol": "SSL",
            "ssl.ca.location": str(self.ca_file),
            "ssl.certificate.location": str(self.client_file),
            "ssl.key.location": str(self.client_file),
        }


def _write_key_and_certificate(issued, path):
    # Kafka reads only PKCS#8 keys.
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
