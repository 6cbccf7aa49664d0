"""One worker's life: lock the state folder, wait for the cluster, run the engine, and clean up."""

import ctypes
import gc
import platform
import sys
import threading
import time
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Final

import structlog

from delay_plugin.errors import InvariantError, SetupError
from delay_plugin.kafka import clients
from delay_plugin.kafka.layout_watch import LayoutWatch
from delay_plugin.ops.desk import Desk
from delay_plugin.settings import Settings
from delay_plugin.store.folder import StateFolder
from delay_plugin.store.janitor import Janitor
from delay_plugin.store.rocks import Database
from delay_plugin.worker.engine import Engine
from delay_plugin.worker.listener import Listener

if TYPE_CHECKING:
    from delay_plugin.watch.meter import Meter

log = structlog.get_logger()

# Damage that comes back this soon after a rebuild is in the changelog or the disk itself.
REBUILD_AGAIN_AFTER_S: Final = 600.0
# M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD; and M_MXFAST, whose bins only put off merging what a batch frees.
_MALLOC_OPTIONS: Final = {-1: 64 << 20, -2: 1 << 20, -3: 4 << 20, 1: 0}


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.engine: Engine | None = None
        self.listeners: list[Listener] = [Desk(settings)]
        self._stopping = threading.Event()

    @property
    def ready(self) -> bool:
        """Connected, and with no assigned partition still restoring."""
        engine = self.engine
        return engine is not None and engine.is_ready

    def stop(self) -> None:
        self._stopping.set()

    def measure(self) -> Meter:
        """Call before `run`. A worker that is not measured loads nothing of `watch`."""
        from delay_plugin.watch.meter import Meter

        meter = Meter(self)
        self.listeners.append(meter)
        return meter

    def run(self) -> None:
        """Until `stop`. Raises SetupError for what a person must fix."""
        folder = StateFolder(self.settings.state_dir, self.settings.cluster.name)
        with folder.locked(), ExitStack() as stack:
            if self.settings.http:
                from delay_plugin.watch.server import serving

                meter = self.measure()
                stack.enter_context(serving(self.settings.http, self.settings.cluster, lambda: [meter.read()]))
            for listener in self.listeners:
                stack.callback(listener.close)
            self._run_and_rebuild(folder)

    def _run_and_rebuild(self, folder: StateFolder) -> None:
        rebuilt_at = None
        while not self._stopping.is_set():
            try:
                with closing(Janitor(Database(folder.database_path))) as janitor:
                    janitor.start()
                    while not self._stopping.is_set():
                        self._run_connected(folder, janitor)
                return
            except InvariantError as error:
                if rebuilt_at is not None and time.monotonic() < rebuilt_at + REBUILD_AGAIN_AFTER_S:
                    raise SetupError(f"Even after a rebuild from the changelog, {error}. See the runbook.") from error
                log.error("rebuilding the state folder from the changelog", error=str(error))
                rebuilt_at = time.monotonic()
            # RocksDB stays locked until the last reference to it is gone.
            gc.collect()
            folder.discard_database()

    def _run_connected(self, folder: StateFolder, janitor: Janitor) -> None:
        """Until the worker is to stop, or needs new Kafka clients."""

        def goes_on() -> bool:
            if error := layouts.error or janitor.error:
                raise error
            if is_stranded := admin.is_stranded or (self.engine is not None and self.engine.targets.is_stranded):
                log.warning("Kafka answers new clients but not this worker's; connecting anew")
            return not is_stranded and not self._stopping.is_set()

        admin = clients.admin(self.settings.cluster, {"retry.backoff.ms": 10})
        layouts = LayoutWatch(self.settings, admin)
        layouts.start()
        with ExitStack() as stack:
            stack.callback(layouts.stop)
            while layouts.layout is None:
                if not goes_on():
                    return
                time.sleep(0.01)
            folder.claim(layouts.layout.changelog_id)
            engine = self.engine = Engine(self.settings, admin, layouts, folder, janitor.database, self.listeners)
            stack.callback(setattr, self, "engine", None)
            # The next engine must have the rows to itself. With none to follow, a stuck restore is left behind.
            stack.callback(lambda: engine.restorer.join(3 if self._stopping.is_set() else None))
            stack.callback(engine.close)
            log.info("started", name=self.settings.cluster.name, state=str(folder.path))
            while goes_on():
                engine.step()


def tune_interpreter() -> None:
    """For a process that is a worker and nothing else."""
    # Timers make no cycles, and looking through a batch of them for one costs a third of the time it takes to read it.
    gc.freeze()
    gc.set_threshold(1_000_000, 2, 2)
    # The engine gives up the interpreter in every call to Kafka, and must get it back soon from a restore.
    sys.setswitchinterval(0.001)
    # glibc would give each batch's memory back to the system, and fault it in again for the next: a tenth of the time.
    if platform.libc_ver()[0] == "glibc":
        for option, size_bytes in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size_bytes)
