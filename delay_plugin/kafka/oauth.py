"""`--oauth-callback`: the user's function that fetches a SASL/OAUTHBEARER token."""

import sys
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from delay_plugin.errors import SetupError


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
