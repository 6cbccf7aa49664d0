"""A deployment's part of the state folder: a lock, a note of who this worker is, and the database."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from delay_plugin.errors import SetupError

# A worker that was just killed may take a moment to let go.
LOCK_WAIT_S = 3


class Identity(msgspec.Struct):
    # Kept so that a restart fences, and so aborts at once, the transaction that its crash left open.
    transactional_id: str = ""
    changelog_id: str = ""


class StateFolder:
    def __init__(self, state_dir: Path, name: str) -> None:
        self.name, self.path = name, state_dir / name
        self.database_path = self.path / "rocksdb"
        self._identity_path = self.path / "identity.json"
        self.identity = Identity()

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / "lock", timeout=LOCK_WAIT_S)
        with self._errors():
            # It will hold users' payloads.
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire()
        try:
            self._read_identity()
            yield
        finally:
            lock.release()

    def claim(self, changelog_id: str) -> None:
        """Tie the folder to a changelog topic, or refuse if it is a copy of another."""
        if self.identity.changelog_id not in ("", changelog_id):
            raise SetupError(
                f"{self.path} is a copy of another {self.name}-changelog than the one on this cluster, and was left "
                "as it is. If the topic was deleted, this folder may be the last copy of its timers. Check "
                "--bootstrap-servers; or, to give those timers up, remove the folder or choose another --state-dir."
            )
        self.identity.changelog_id = changelog_id
        self._write_identity()

    def new_transactional_id(self) -> str:
        self.identity.transactional_id = f"{self.name}-{uuid.uuid4().hex[:16]}"
        self._write_identity()
        return self.identity.transactional_id

    def discard_database(self) -> None:
        with self._errors():
            if self.database_path.exists():
                shutil.rmtree(self.database_path)

    def _read_identity(self) -> None:
        # Each partition's bookmark names its changelog too, so nothing that matters is lost with this file.
        with self._errors(), suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            self.identity = msgspec.json.decode(self._identity_path.read_bytes(), type=Identity)

    def _write_identity(self) -> None:
        draft = self._identity_path.with_suffix(".new")
        with self._errors():
            draft.write_bytes(msgspec.json.encode(self.identity))
            draft.replace(self._identity_path)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Timeout:
            raise SetupError(f"Another worker is using {self.path}. Give each worker its own --state-dir.") from None
        except OSError as error:
            raise SetupError(f"Cannot use the state folder {self.path}: {error.strerror}. Check --state-dir.") from None
