import sys

import psutil
import pytest
from helpers import values, wait_for

from delay_plugin.dev.kafka import LocalKafka
from delay_plugin.errors import SetupError


def test_the_shared_broker_runs_transactions(deployment):
    producer = deployment.broker.producer({"transactional.id": deployment.name})
    producer.init_transactions(60)
    for value, finish in (b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction):
        producer.begin_transaction()
        producer.produce(deployment.target, value, partition=0)
        producer.flush(60)
        finish(60)
    assert values(deployment.read().take(1)) == [b"committed"]
    assert values(deployment.read(isolation="read_uncommitted").take(2)) == [b"aborted", b"committed"]


def test_a_taken_port_is_named(broker, tmp_path):
    port = int(broker.address.rpartition(":")[2])
    with pytest.raises(SetupError, match=f"Port {port} is taken"):
        LocalKafka(tmp_path, port=port)


PARENT = """
import pathlib, sys, time
from delay_plugin.dev.process import Process
child = Process(["sleep", "600"], pathlib.Path(sys.argv[1]))
if sys.argv[2] == "frozen":
    child.freeze()
print(child.pid, flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("state", ["running", "frozen"])
def test_a_child_ends_when_its_parent_is_killed(tmp_path, state):
    with psutil.Popen([sys.executable, "-c", PARENT, tmp_path / "log", state], stdout=-1) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()

    def ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_for("the child to end", ended)
