"""The file that `export` writes and `import` reads: JSON Lines, with a heading first and a closing line last."""

from typing import Annotated, Final

import msgspec

from delay_plugin.protocol.instants import LAST_MS

FORMAT: Final = 1

Whole = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Binary(msgspec.Struct, forbid_unknown_fields=True):
    """Bytes that are not UTF-8."""

    base64: bytes


Data = str | Binary | None


class _Line(msgspec.Struct, tag_field="type", forbid_unknown_fields=True):
    pass


class Heading(_Line, tag="export"):
    format: int
    id: str
    changelog_id: str
    partitions: int
    paused: list[str]


class Saved(_Line, tag="timer", gc=False):
    due_ms: Annotated[int, msgspec.Meta(ge=0, le=LAST_MS)]
    key: Data
    value: Data
    headers: list[tuple[str, Data]]
    # The input partition, and the order in which its records were sent.
    partition: Whole
    sequence: Whole


class Closing(_Line, tag="end"):
    """Shows that the file was not cut short."""


encode_lines: Final = msgspec.json.Encoder().encode_lines
decode_line: Final = msgspec.json.Decoder(Heading | Saved | Closing).decode


def to_data(raw: bytes | None) -> Data:
    if raw is None:
        return None
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return Binary(raw)


def to_bytes(data: Data) -> bytes | None:
    return data.encode() if isinstance(data, str) else data.base64 if data else None
