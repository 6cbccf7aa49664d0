"""Runs `delay-plugin run` with faults patched in, so that the product needs no hooks for tests.

hold      A step of the commit path. The process suspends itself there, in its first delivery to the test's target.
without   A part of the fence to take out.
clock_ms  How far ahead the clock is. `move_clock` goes on to the next value.
"""

import json
import signal
import sys
import threading
import time

from helpers import wait_for

HOUR_MS = 3_600_000
STEPS = {
    "after poll": ("_send_offsets", "before"),
    "after offsets": ("_send_offsets", "after"),
    "after produce": ("_end", "before"),
    "after commit": ("_end", "after"),
    "before the disk write": ("commit", "after"),
}


def launch_patched(deployment, *options, disk="a", **patches):
    usual = ["--partitions", deployment.partitions, "--state-dir", deployment.folder / disk]
    arguments = [*deployment.options, *usual, "--allow-target", deployment.target_name("*"), *options]
    command = [sys.executable, __file__, json.dumps(patches), "run", *map(str, arguments)]
    return deployment.spawn(command, {"PYTHONPATH": ":".join(sys.path)})


def wait_until_logged(worker, text, times=1):
    wait_for(repr(text), lambda: not worker.alive or worker.output.count(text) >= times, 90)
    assert worker.alive, worker.output


def move_clock(worker):
    moves = worker.output.count("clock moved")
    worker.signal(signal.SIGUSR1)
    wait_until_logged(worker, "clock moved", moves + 1)


def _shift_clock(shifts_ms):
    real = time.time_ns
    time.time_ns = lambda: real() + shifts_ms[0] * 1_000_000

    def move(*_):
        del shifts_ms[0]
        print("clock moved", flush=True)

    signal.signal(signal.SIGUSR1, move)


def _hold(transactions, method, side):
    step, is_chosen, has_held = getattr(transactions, method), False, False

    def suspend(here):
        nonlocal has_held
        if here == side and is_chosen and not has_held:
            has_held = True
            print("worker held", flush=True)
            signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)

    def held_step(*arguments):
        suspend("before")
        result = step(*arguments)
        suspend("after")
        return result

    setattr(transactions, method, held_step)
    commit = transactions.commit

    def watched_commit(self, batches, *arguments):
        nonlocal is_chosen
        is_chosen = any(delivery.target.endswith("-out") for batch in batches for delivery in batch.deliveries)
        outcome = commit(self, batches, *arguments)
        if has_held:
            print("worker released", flush=True)
        return outcome

    transactions.commit = watched_commit


def _main(hold=None, without=None, clock_ms=(0,)):
    from delay_plugin import cli
    from delay_plugin.kafka import clients, takeover
    from delay_plugin.kafka.transactions import Transactions

    _shift_clock(list(clock_ms))
    if without == "offsets":
        Transactions._send_offsets = lambda *_: None
    if without == "waiting":
        # Such a consumer is told the last committed offset, even while a transaction holds a newer one.
        def impatient(self, cluster, *arguments, init=takeover.Takeover.__init__):
            init(self, cluster, *arguments)
            self._consumer = clients.consumer(cluster, {}, {"isolation.level": "read_uncommitted"})

        takeover.Takeover.__init__ = impatient
        takeover.Takeover._fence = lambda *_: None
    if hold:
        _hold(Transactions, *STEPS[hold])
    cli.main(sys.argv[2:])


if __name__ == "__main__":
    _main(**json.loads(sys.argv[1]))
