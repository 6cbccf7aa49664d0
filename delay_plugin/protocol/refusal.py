"""Why a record is not delivered."""

from enum import StrEnum


class Code(StrEnum):
    """The values of a dead letter's `delayed-error` header."""

    BAD_HEADER = "bad-header"
    TOO_FAR = "too-far"
    TOO_LARGE = "too-large"
    TARGET_NOT_ALLOWED = "target-not-allowed"
    TARGET_REJECTED = "target-rejected"
    PURGED = "purged"
    DUPLICATE = "duplicate"
    ALREADY_DELIVERED = "already-delivered"
    EXPIRED = "expired"


class Refusal(ValueError):
    """A record that cannot be scheduled or delivered. The message says what was found and what to do."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
