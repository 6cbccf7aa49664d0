"""The errors that end a command."""


class SetupError(Exception):
    """A setting, topic or folder is wrong. The message says what was found and what to do; no traceback is shown."""


class InvariantError(Exception):
    """Stored state contradicts itself. Going on with it could lose or repeat a timer."""


def invariant(holds: object, what: str, **values: object) -> None:
    if not holds:
        raise InvariantError(f"{what}: {values}")
