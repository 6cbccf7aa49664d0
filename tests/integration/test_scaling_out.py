from concurrent.futures import ThreadPoolExecutor

from chaos.checker import Audit
from chaos.load import Load
from chaos.run import STAMPED, drain, read_history
from patched_worker import wait_until_logged

READY = "partition ready"


def test_workers_and_processes_join_and_leave_under_load_with_48_partitions(deployment):
    deployment.partitions = 48
    targets = [deployment.create_target("stamped", 2, STAMPED)]
    first = deployment.launch()
    wait_until_logged(first, READY, 48)
    load = Load(deployment, targets, seed=2, timers=8000, seconds=15)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(load.run)
        pair = deployment.launch("--processes", 2, disk="b")
        wait_until_logged(pair, READY, 32)
        # The partitions that stayed were not taken over again.
        assert first.output.count(READY) == 48
        assert first.stop() == 0
        wait_until_logged(pair, READY, 48)
        wait_until_logged(deployment.launch(), READY, 16)
        assert pair.stop() == 0
        sending.result()
    drain(deployment, targets, load)
    audit = Audit(read_history(deployment, targets, load))
    assert audit.problems[:10] == []
    assert audit.outcomes.total() > 8000
