"""The faults, and the workers that they happen to."""

import resource
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random
from subprocess import TimeoutExpired

from chaos.proxy import END_TXN, Fate

# How often each is drawn. A run goes through all kinds before it draws any.
WEIGHTS = {
    "kill_worker": 5,
    "restart_worker": 3,
    "freeze_worker": 5,
    "lose_disk": 2,
    "stale_disk": 2,
    "corrupt_disk": 2,
    "fill_disk": 1,
    "kill_broker": 1,
    "restart_broker": 1,
    "freeze_broker": 2,
    "cut_connections": 5,
    "isolate_worker": 3,
    "lose_commit_answer": 4,
}
# A fault waits this long for a worker that is starting: one with nothing to lose proves little.
PATIENCE_S = 15
# The only reasons for which a worker may end by itself.
DISK_TROUBLE = ("Cannot write to the state folder", "Cannot use the state folder", "Even after a rebuild")


class Worker:
    """Started again whenever it has ended, as a supervisor would."""

    def __init__(self, deployment, number, problems):
        self.name, self.lock = f"worker-{number}", threading.Lock()
        self.disk = deployment.folder / self.name
        self._deployment, self._problems = deployment, problems
        self.launch()

    @property
    def is_serving(self):
        return "partition ready" in self.process.output

    def launch(self):
        self.process = self._deployment.launch("-X", f"client.id={self.name}", disk=self.name)

    def kill(self):
        process = self.process
        if not process.alive and process.wait() and not any(reason in process.output for reason in DISK_TROUBLE):
            self._problems.append(("a worker ended", (process.log, process.output[-1000:])))
        process.kill()

    def revive(self):
        if not self.process.alive:
            self.kill()
            self.launch()


class Faults:
    """Faults overlap, except that each worker has one of its own at a time, and so have the brokers together."""

    def __init__(self, deployment, kafka, proxies):
        self.problems, self.counts, self.while_starting = [], Counter(), 0
        self.workers = [Worker(deployment, number, self.problems) for number in range(3)]
        self._kafka, self._proxies, self._broker_lock = kafka, proxies, threading.Lock()
        self._diary = deployment.folder / "faults.log"

    def run(self, seed, count, seconds):
        random, began_at = Random(seed), time.monotonic()
        kinds = random.sample(list(WEIGHTS), len(WEIGHTS))
        kinds += random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=count)
        with ThreadPoolExecutor(32) as pool:
            running = []
            for index, kind in enumerate(kinds[:count]):
                at = began_at + (index + random.random()) * seconds / count
                while time.monotonic() < at:
                    self.supervise()
                    time.sleep(0.1)
                running.append(pool.submit(self._inflict, kind, random.randrange(3), Random(random.random())))
            for fault in running:
                fault.result()

    def supervise(self):
        for worker in self.workers:
            if worker.lock.acquire(blocking=False):
                worker.revive()
                worker.lock.release()

    def _inflict(self, kind, number, random):
        # On a slow machine, restarts would otherwise queue up until after the load has ended.
        if kind.endswith("broker") and self._broker_lock.locked() and self.counts[kind]:
            kind = "cut_connections"
        is_broker = kind.endswith("broker")
        victim = self._kafka.brokers[number] if is_broker else self.workers[number]
        deadline = time.monotonic() + PATIENCE_S
        with self._broker_lock if is_broker else victim.lock:
            if not is_broker:
                victim.revive()
                while not victim.is_serving and time.monotonic() < deadline:
                    time.sleep(0.2)
                self.while_starting += not victim.is_serving
            with self._diary.open("a") as diary:
                print(time.strftime("%T"), kind, number, file=diary)
            getattr(self, kind)(victim, random)
            self.counts[kind] += 1

    def kill_worker(self, worker, random, meanwhile=lambda: None):
        worker.kill()
        meanwhile()
        time.sleep(random.uniform(0, 3))
        worker.launch()

    def restart_worker(self, worker, random):
        # A process that is still starting has no signal handler yet.
        is_running = "started" in worker.process.output
        if worker.process.stop(120) and is_running:
            self.kill_worker(worker, random)
        else:
            worker.process.kill()
            worker.launch()

    def freeze_worker(self, worker, random):
        self.freeze_broker(worker.process, random)

    def lose_disk(self, worker, random):
        self.kill_worker(worker, random, lambda: shutil.rmtree(worker.disk, ignore_errors=True))

    def stale_disk(self, worker, random):
        """It gets a folder that it, or another worker, had at an earlier such fault."""

        def swap():
            saved = sorted(worker.disk.parent.glob("saved-*"))
            if worker.disk.exists():
                worker.disk.rename(worker.disk.with_name(f"saved-{time.monotonic_ns()}"))
            if saved:
                shutil.copytree(random.choice(saved), worker.disk)

        self.kill_worker(worker, random, swap)

    def corrupt_disk(self, worker, random):
        def overwrite():
            files = sorted(path for path in worker.disk.rglob("*") if path.is_file())
            for path in random.sample(files, len(files) // 2):
                with suppress(FileNotFoundError), path.open("r+b") as file:
                    file.seek(random.randrange(path.stat().st_size + 1))
                    file.write(random.randbytes(64))

        if random.random() < 0.5:
            overwrite()
        else:
            self.kill_worker(worker, random, overwrite)

    def fill_disk(self, worker, random):
        """No file may grow much past the worker's log, until its next flush has failed."""
        limit_bytes = worker.process.log.stat().st_size + 8192
        with suppress(ProcessLookupError):
            resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (limit_bytes, limit_bytes))
        deadline = time.monotonic() + 12
        while worker.process.alive and time.monotonic() < deadline:
            time.sleep(0.1)
        self.kill_worker(worker, random)

    def kill_broker(self, broker, random):
        broker.kill()
        time.sleep(random.uniform(0, 3))
        # One that is slow to come back is only a longer fault.
        with suppress(TimeoutError):
            broker.start()

    def restart_broker(self, broker, random):
        with suppress(TimeoutExpired):
            broker.stop()
        self.kill_broker(broker, random)

    def freeze_broker(self, process, random):
        process.freeze()
        time.sleep(random.uniform(0.5, 11))
        process.thaw()

    def cut_connections(self, _, random):
        """Those of all workers to one broker."""
        _apply(lambda *_: Fate.CUT, [random.choice(self._proxies)], random.uniform(0.2, 2))

    def isolate_worker(self, worker, random):
        fate = random.choice(list(Fate))
        _apply(lambda name, _: fate if name == worker.name else None, self._proxies, random.uniform(0.5, 9))

    def lose_commit_answer(self, worker, random):
        lost = (worker.name, END_TXN)
        _apply(lambda *request: Fate.UNANSWERED if request == lost else None, self._proxies, random.uniform(1, 8))


def _apply(rule, proxies, seconds):
    for proxy in proxies:
        proxy.rules.append(rule)
    time.sleep(seconds)
    for proxy in proxies:
        proxy.rules.remove(rule)
        proxy.cut_muted()
