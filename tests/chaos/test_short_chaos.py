import sys

import pytest

from chaos.faults import WEIGHTS
from chaos.run import run


@pytest.mark.skipif(sys.platform != "linux", reason="a full disk is made with prlimit")
@pytest.mark.timeout(600)
def test_every_record_is_accounted_for_through_one_fault_of_each_kind(tmp_path):
    report = run(tmp_path, seed=1, timers=10_000, faults=len(WEIGHTS), seconds=35)
    assert report.problems[:10] == []
    assert report.figures["faults"].keys() == WEIGHTS.keys()
    assert report.figures["outcomes"].keys() >= {"delivered", "withdrawn", "cancel", "duplicate", "refused"}
