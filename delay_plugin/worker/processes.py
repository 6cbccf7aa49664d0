"""The life of `delay-plugin run`: signals, exit statuses, and one process for each worker.

A call into librdkafka can block for a minute, and Python handles signals only between calls of the main thread. So
the worker runs in another thread, and the main thread only watches. If the worker does not stop in time, the process
ends without it, which is as safe as any crash.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from delay_plugin.errors import SetupError
from delay_plugin.printable import printable
from delay_plugin.settings import Settings

if TYPE_CHECKING:
    from delay_plugin.worker.worker import Worker

# Both leave a loaded machine some slack within the ten seconds that SIGTERM promises.
WORKER_GRACE_S = 7.0
CHILD_GRACE_S = 8.0
# The parent's replacement is about to want the state folder.
ORPHAN_GRACE_S = 1.0
WATCH_S = 0.1


class _StopSignal:
    """Notes SIGTERM and SIGINT. A plain flag, since a handler that takes a lock can deadlock."""

    def __init__(self) -> None:
        self.received = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._note)

    def _note(self, *_: object) -> None:
        self.received = True


class _WorkerThread(threading.Thread):
    def __init__(self, settings: Settings, log_context: dict[str, int], readings: Connection | None) -> None:
        super().__init__(name="worker", daemon=True)
        self._settings = settings
        self._log_context = log_context
        self._readings = readings
        self.worker: Worker | None = None
        self.status = 0

    def run(self) -> None:
        # Imported here, so that a signal during these slow imports is already handled.
        import structlog

        from delay_plugin import logs

        logs.configure(**self._log_context)
        try:
            from delay_plugin.worker.worker import Worker, tune_interpreter

            tune_interpreter()
            self.worker = Worker(self._settings)
            if self._readings:
                from delay_plugin.watch.relay import send_readings

                send_readings(self.worker.measure(), self._readings)
            self.worker.run()
        except SetupError as error:
            self.status = 1
            _report(error)
        except BaseException:
            self.status = 1
            structlog.get_logger().exception("the worker failed")

    def stop(self, grace_s: float) -> None:
        deadline = time.monotonic() + grace_s
        while self.worker is None and self.is_alive() and time.monotonic() < deadline:
            self.join(WATCH_S)
        if self.worker is not None:
            self.worker.stop()
        self.join(max(0, deadline - time.monotonic()))


def serve(settings: Settings) -> NoReturn:
    """Run the workers until a signal comes or one of them fails, then end this process."""
    if settings.processes == 1:
        _run_worker(settings, {}, None)
    stop = _StopSignal()
    with ExitStack() as stack:
        try:
            pipes = _serve_http(settings, settings.http, stack) if settings.http else {}
        except SetupError as error:
            _report(error)
            _exit(1)
        _supervise(settings, pipes, stop)


def state_dir_of(settings: Settings, process: int) -> Path:
    """Process 0 has the folder itself, so it keeps its disk when `--processes` changes."""
    return settings.state_dir / f"process-{process}" if process else settings.state_dir


def _run_worker(settings: Settings, log_context: dict[str, int], readings: Connection | None) -> NoReturn:
    stop = _StopSignal()
    parent = multiprocessing.parent_process()
    thread = _WorkerThread(settings, log_context, readings)
    thread.start()
    while thread.is_alive():
        if stop.received:
            thread.stop(WORKER_GRACE_S)
            break
        if parent and not parent.is_alive():
            thread.stop(ORPHAN_GRACE_S)
            break
        thread.join(WATCH_S)
    _exit(thread.status)


def _serve_http(settings: Settings, address: tuple[str, int], stack: ExitStack) -> dict[int, Connection]:
    """Serve for all the processes. Returns the pipe through which each is to report."""
    from delay_plugin import logs
    from delay_plugin.watch.relay import Receiver
    from delay_plugin.watch.server import serving

    logs.configure()
    pipes = [multiprocessing.Pipe(duplex=False) for _ in range(settings.processes)]
    receivers = [Receiver(out) for out, _ in pipes]
    stack.enter_context(serving(address, settings.cluster, lambda: [receiver.latest for receiver in receivers]))
    return {number: into for number, (_, into) in enumerate(pipes)}


def _supervise(settings: Settings, pipes: dict[int, Connection], stop: _StopSignal) -> NoReturn:
    spawn = multiprocessing.get_context("spawn")
    children = [
        spawn.Process(
            target=_run_worker,
            args=(
                replace(settings, processes=1, http=None, state_dir=state_dir_of(settings, number)),
                {"process": number},
                pipes.get(number),
            ),
            name=f"Process {number}",
        )
        for number in range(settings.processes)
    ]
    for child in children:
        child.start()
    while not stop.received and not wait([child.sentinel for child in children], WATCH_S):
        pass

    deadline = time.monotonic() + CHILD_GRACE_S
    for child in children:
        child.terminate()
    for child in children:
        child.join(max(0, deadline - time.monotonic()))
    # A child that is still starting has no handlers yet, and dies of the signal that asks it to stop.
    failed = [child for child in children if child.exitcode not in (None, 0, -signal.SIGTERM)]
    for child in children:
        child.kill()
    if stop.received:
        _exit(0)
    for child in failed:
        sys.stderr.write(f"Error: {child.name} ended with status {child.exitcode}, so the others were stopped.\n")
    _exit(1 if failed else 0)


def _report(error: SetupError) -> None:
    sys.stderr.write(f"Error: {printable(str(error), keep_lines=True)}\n")


def _exit(status: int) -> NoReturn:
    """Skip the interpreter's clean-up, in which a Kafka client would wait for a broker that may be gone."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
