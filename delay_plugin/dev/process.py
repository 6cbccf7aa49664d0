"""Child processes that never outlive their parent."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

# This interpreter's own `delay-plugin`, whatever is on PATH.
DELAY_PLUGIN = (sys.executable, "-P", "-c", "from delay_plugin.cli import main; main(prog_name='delay-plugin')")

# Nobody writes to the guard's input, so `read` returns only when the parent is gone, even by SIGKILL.
_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -KILL 0")


def wait_for[T](what: str, done: Callable[[], T | None], timeout_s: float = 60, every_s: float = 0.05) -> T:
    """Return the first true result of `done`, or raise `TimeoutError` naming `what`."""
    deadline = time.monotonic() + timeout_s
    while not (result := done()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        time.sleep(every_s)
    return result


class Process:
    """A command in a process group of its own, with its output appended to `log`, or passed through if that is None.

    `env` adds to the environment.
    """

    def __init__(self, command: Sequence[str | Path], log: Path | None, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0)
        with log.open("ab") if log else nullcontext() as out:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                env={**os.environ, **(env or {})},
                process_group=self._guard.pid,
            )
        self.pid = self._child.pid

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    @property
    def output(self) -> str:
        """Standard output and standard error so far."""
        return self.log.read_text(errors="replace") if self.log else ""

    def wait(self, timeout_s: float = 60) -> int:
        """Wait for the command to end by itself and return its status."""
        return self._child.wait(timeout_s)

    def signal(self, number: int) -> None:
        """Signal the command, but not its children."""
        self._child.send_signal(number)

    def stop(self, timeout_s: float = 30) -> int:
        """Send SIGTERM and return the exit status."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout_s)

    def kill(self) -> None:
        """SIGKILL the command and its children. Harmless if they have ended."""
        if self._guard.returncode is None:
            os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self._child.wait()

    def freeze(self) -> None:
        """Suspend the command and its children, as a long pause would. Their connections stay open."""
        os.killpg(self._guard.pid, signal.SIGSTOP)
        self._guard.send_signal(signal.SIGCONT)

    def thaw(self) -> None:
        os.killpg(self._guard.pid, signal.SIGCONT)
