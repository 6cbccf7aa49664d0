"""Who may see what."""

import hmac
import os
import re
from ipaddress import ip_address
from typing import Final

from delay_plugin.errors import SetupError

TOKEN_VARIABLE: Final = "DELAY_PLUGIN_HTTP_TOKEN"

_TOKEN: Final = re.compile(r"[!-~]{16,1024}")
# No one else's DNS can answer for an address or for localhost.
_LOCAL_HOST: Final = re.compile(r"localhost|[0-9]+(\.[0-9]+){3}|\[[0-9a-f:.]+\]")


def token_from_environment() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if token and not _TOKEN.fullmatch(token):
        raise SetupError(
            f"{TOKEN_VARIABLE} must be 16 to 1024 ASCII characters with no spaces. Make one with: openssl rand -hex 16"
        )
    return token or None


class Access:
    def __init__(self, host: str, bound_address: str, token: str | None) -> None:
        self._host, self._token = host.lower(), token
        self._is_loopback = ip_address(bound_address).is_loopback

    @property
    def has_token(self) -> bool:
        return self._token is not None

    def allows_host(self, header: str) -> bool:
        """A site can point its own name at 127.0.0.1 and have a visitor's browser read this server for it."""
        name = re.sub(r":[0-9]*$", "", header.strip().lower())
        return not self._is_loopback or name == self._host or bool(_LOCAL_HOST.fullmatch(name))

    def shows_keys(self, authorization: str) -> bool:
        """A token that is set counts on loopback too, where a proxy may be passing on anyone's requests."""
        if self._token is None:
            return self._is_loopback
        scheme, _, offered = authorization.strip().partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(offered.strip().encode(), self._token.encode())
