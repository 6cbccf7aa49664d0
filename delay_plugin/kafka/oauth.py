"""`--oauth-callback`: the user's function that fetches a SASL/OAUTHBEARER token."""

import functools
import logging
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from delay_plugin.errors import SetupError
from delay_plugin.kafka.client_logs import CLIENT_LOG

# Any expiry in epoch seconds is below this, and any in milliseconds above.
_MILLISECONDS_FROM = 10**11


class NamedCallback:
    """A function given as MODULE:FUNCTION. It travels to a child process by name, so it may be any callable."""

    def __init__(self, name: str) -> None:
        self._name = name
        # As `python -m` would, but last, so that a file in this folder cannot stand in for a library.
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            self._function: Callable[..., Any] = resolve_name(name)
        except Exception as error:
            raise SetupError(
                f"Cannot load --oauth-callback {name}: {error}. Give MODULE:FUNCTION, such as tokens:fetch for "
                "fetch() in tokens.py, in the current folder or on PYTHONPATH."
            ) from None
        if not callable(self._function):
            raise SetupError(f"--oauth-callback {name} is not a function. Give MODULE:FUNCTION.")

    def __call__(self, config: str | None) -> Any:
        return self._function(config)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return NamedCallback, (self._name,)


def oauth_settings(config: Mapping[str, Any], callback: Callable[..., Any] | None) -> dict[str, Any]:
    """What a client with this config needs on top. Refuses the mixes with which it would wait for ever."""
    mechanism = config.get("sasl.mechanism", "OAUTHBEARER" if callback else "")
    uses_tokens = mechanism == "OAUTHBEARER" and config.get("security.protocol", "").upper().startswith("SASL_")
    if callback is None:
        if uses_tokens and not config.keys() & {"sasl.oauthbearer.method", "enable.sasl.oauthbearer.unsecure.jwt"}:
            raise SetupError("OAUTHBEARER needs tokens. Give --oauth-callback, or set sasl.oauthbearer.method=oidc.")
        return {}
    if not uses_tokens:
        raise SetupError("--oauth-callback needs security.protocol=SASL_SSL and sasl.mechanism=OAUTHBEARER.")
    _try_once(callback, config.get("sasl.oauthbearer.config"))
    return {"sasl.mechanism": mechanism, "oauth_cb": functools.partial(_renew, callback)}


@functools.cache
def _try_once(callback: Callable[..., Any], config: str | None) -> None:
    """A client whose callback fails waits ten seconds, and then does not say why."""
    _fetch(callback, config)


def _renew(callback: Callable[..., Any], config: str | None) -> tuple[Any, ...]:
    try:
        return _fetch(callback, config)
    except SetupError as error:
        CLIENT_LOG.log(logging.ERROR, "", "OAUTH", "callback", str(error))
        raise


def _fetch(callback: Callable[..., Any], config: str | None) -> tuple[Any, ...]:
    try:
        result = callback(config)
    except Exception as error:
        raise SetupError(f"--oauth-callback failed with {type(error).__name__}: {error}") from None
    match result:
        case (str(), int() | float() as expiry_s, *_):
            if time.time() < expiry_s < _MILLISECONDS_FROM:
                return tuple(result)
            raise SetupError(
                f"--oauth-callback gave the expiry {expiry_s}. It must be in the future, in epoch seconds."
            )
    # The result is not shown, since it probably is the token.
    raise SetupError("--oauth-callback must return a pair: the token as text, and its expiry in epoch seconds.")
