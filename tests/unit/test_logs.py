import json
import logging
import subprocess
import sys

from delay_plugin.kafka import client_logs

PROGRAM = r"""
import sys, structlog
from delay_plugin import logs
from delay_plugin.kafka.client_logs import CLIENT_LOG
sys.stderr.isatty = lambda: sys.argv[1] == "terminal"
logs.configure(process=2)
structlog.get_logger().warning("refused", target="a\nb\x07\x9b")
CLIENT_LOG.log(40, "", "FAIL", "producer-1", "100% down\x07")
try:
    password = "hunter" + "2"
    raise ValueError("bad\x07")
except ValueError:
    structlog.get_logger().exception("failed")
"""


def output(where):
    return subprocess.run([sys.executable, "-c", PROGRAM, where], capture_output=True, text=True, check=True).stderr


def test_logs_are_one_json_object_a_line():
    ours, librdkafkas, failure = map(json.loads, output("pipe").splitlines())
    assert (ours["event"], ours["level"], ours["target"], ours["process"]) == ("refused", "warning", "a\nb\x07\x9b", 2)
    assert (librdkafkas["event"], librdkafkas["level"], librdkafkas["facility"]) == ("100% down\x07", "error", "FAIL")
    assert "ValueError" in failure["exception"]


def test_a_terminal_gets_no_control_characters_and_no_local_variables():
    shown = output("terminal")
    assert r"a\nb\x07\x9b" in shown
    assert "ValueError" in shown
    assert not [text for text in ("\x07", "\x9b", "hunter2") if text in shown]


def test_an_outage_does_not_flood_the_log(caplog, monkeypatch):
    log = client_logs.ClientLog()
    for second in range(61):
        monkeypatch.setattr(client_logs.time, "monotonic", lambda second=second: second)
        log.log(logging.ERROR, "", "FAIL", "consumer-1", "Connection refused")
    assert [getattr(record, "similar_skipped", 0) for record in caplog.records] == [0, 29, 29]
