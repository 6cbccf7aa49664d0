"""Which timers or dead letters a command is about."""

from fnmatch import fnmatchcase

import msgspec

from delay_plugin.protocol.names import Header
from delay_plugin.wheel.timer import EXTRA, KEY, NEVER, OWN_HEADERS, SENT_MS, Timer, due_ms


class Selection(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """All that is given must hold. A range of time includes its start and not its end."""

    # Globs, of which one must match.
    targets: tuple[str, ...] = ()
    key: bytes | None = None
    id: bytes | None = None
    # The user's own headers. A value of None asks only that the header is there.
    headers: tuple[Header, ...] = ()
    due_from_ms: int = 0
    due_before_ms: int = NEVER + 1
    # For a dead letter, these are about when it was written.
    sent_from_ms: int = 0
    sent_before_ms: int = NEVER + 1

    @property
    def is_by_target_only(self) -> bool:
        return self == Selection(self.targets)

    def needles(self) -> list[bytes]:
        """Bytes that a packed page contains if any of its timers matches."""
        parts = [self.key, self.id, *(value or name.encode() for name, value in self.headers)]
        return [part for part in parts if part]

    def has_target(self, target: str) -> bool:
        return not self.targets or any(fnmatchcase(target, glob) for glob in self.targets)

    def has_timer(self, timer: Timer) -> bool:
        """Leaves the target to the caller, who knows it for a whole page."""
        extra = timer[EXTRA]
        headers = timer[OWN_HEADERS] if self.headers else None
        return self.has(timer[KEY], extra.id if extra else None, headers, due_ms(timer), timer[SENT_MS])

    def has(
        self, key: bytes | None, timer_id: bytes | None, headers: list[Header] | None, at_ms: int, sent_ms: int
    ) -> bool:
        return (
            (self.key is None or key == self.key)
            and (self.id is None or timer_id == self.id)
            and self.due_from_ms <= at_ms < self.due_before_ms
            and self.sent_from_ms <= sent_ms < self.sent_before_ms
            and (not self.headers or all(_has_header(headers or [], *wanted) for wanted in self.headers))
        )


def _has_header(headers: list[Header], name: str, value: bytes | None) -> bool:
    return any(found == name for found, _ in headers) if value is None else (name, value) in headers
