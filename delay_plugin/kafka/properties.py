"""Reads `--kafka-config` files and `-X` values. No message quotes a line, since any line may hold a password."""

import os
import re
from pathlib import Path

from delay_plugin.errors import SetupError
from delay_plugin.kafka.user_settings import refuse_java_setting

MAX_FILE_BYTES = 1 << 20

_LINE = re.compile(r"(?P<key>[A-Za-z][A-Za-z0-9._]{0,99})\s*[=:]\s*(?P<value>.*)", re.DOTALL)
_QUOTED = re.compile(r"""(["'])(?P<value>.*?)\1(\s+#.*)?""", re.DOTALL)
_COMMENT = re.compile(r"\s#.*")
_VARIABLE = re.compile(r"\$(?P<escaped>\$?)\{(?P<name>[^{}]*)\}")
_SECRET_KEY = re.compile(r"password|passphrase|secret|oauthbearer\.config")


def read_properties(path: Path) -> list[tuple[str, str]]:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise SetupError(f"--kafka-config {path} is over 1 MiB, so it is not a file of KEY=VALUE settings.")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise SetupError(f"Cannot read --kafka-config {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError(f"--kafka-config {path} is not UTF-8 text. Save it as UTF-8.") from None
    lines = enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), start=1)
    return [parse_property(line, f"{path}, line {number}") for number, line in lines if line and line[0] not in "#!;"]


def parse_property(text: str, place: str) -> tuple[str, str]:
    if not (line := _LINE.fullmatch(text)):
        raise SetupError(f"{place}: expected KEY=VALUE on one line, such as security.protocol=SASL_SSL.")
    key, value = line["key"].lower(), line["value"]
    refuse_java_setting(key)
    if quoted := _QUOTED.fullmatch(value):
        value = quoted["value"]
    elif _COMMENT.search(value):
        if _SECRET_KEY.search(key):
            raise SetupError(f"{place}: the ' #' in {key} may begin a comment or belong to the value. Quote the value.")
        value = _COMMENT.sub("", value).rstrip()
    return key, _VARIABLE.sub(lambda reference: _expand(reference, f"{place}: {key}"), value)


def _expand(reference: re.Match[str], place: str) -> str:
    name = reference["name"]
    if reference["escaped"]:
        return f"${{{name}}}"
    if not name.isidentifier():
        raise SetupError(f"{place} has a ${{...}} that is not a variable's name. Write $${{ for a literal ${{.")
    if name not in os.environ:
        raise SetupError(f"{place} refers to the environment variable {name}, which is not set.")
    # A secret made from a file often ends in that file's newline.
    return os.environ[name].rstrip("\r\n")
