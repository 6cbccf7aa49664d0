import json
import random
import re
import subprocess
import time
from bisect import bisect_left
from collections import Counter
from types import SimpleNamespace

import pytest
import yaml
from helpers import ROOT, need_tool
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from delay_plugin.core.batch import Batch
from delay_plugin.core.gates import Wait
from delay_plugin.protocol.refusal import Code
from delay_plugin.watch import reading
from delay_plugin.watch.lateness import BOUNDS_MS, Lateness
from delay_plugin.watch.meter import MOST_TARGETS, OTHER_TARGETS, Meter
from delay_plugin.watch.metrics import Metrics
from delay_plugin.watch.reading import Gauges, Reading

NOW_MS = 1_800_000_000_000
ALERTS = ROOT / "deploy/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
BUSY = Reading(
    outcomes=Counter({("a", "delivered"): 1, ("a", "too-far"): 2, ("a", "duplicate"): 5, ("a", "expired"): 7}),
    lateness={"a": Lateness([1] + [0] * len(BOUNDS_MS), 3)},
    gauges=Gauges(Counter(a=4), {("a", "paused"): 1500}, partitions=12, owned=6),
)


def timer(due_ms, sent_ms=0):
    return (due_ms, 0, sent_ms, None, None, None, None, None)


def exposed(*readings):
    return generate_latest(Metrics("delay", lambda: list(readings))).decode()


def samples(*readings):
    return [sample for family in text_string_to_metric_families(exposed(*readings)) for sample in family.samples]


def promtool(*arguments, stdin=None):
    done = subprocess.run([need_tool("promtool"), *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("seed", range(20))
def test_lateness_counts_are_those_of_looking_at_every_timer(seed):
    rng = random.Random(seed)
    near_bounds = [bound + step for bound in (0, *BOUNDS_MS) for step in (-1, 0, 1)]
    late_ms = sorted(rng.choices(near_bounds, k=rng.choice([1, 2, 10, 1000])), reverse=True)
    lateness = Lateness()
    lateness.observe([timer(NOW_MS - ms) for ms in late_ms], NOW_MS)
    expected = Counter(bisect_left(BOUNDS_MS, ms) for ms in late_ms)
    assert lateness.counts == [expected[index] for index in range(len(BOUNDS_MS) + 1)]


def test_a_timer_sent_with_a_past_instant_is_late_only_from_when_it_was_sent():
    lateness = Lateness()
    lateness.observe([timer(NOW_MS - 86_400_000, NOW_MS - 4)] * 3, NOW_MS)
    assert (lateness.counts[0], lateness.sum_ms) == (3, 12)


def test_producers_cannot_make_labels_without_end():
    meter, batch = Meter(SimpleNamespace(engine=None, ready=False)), Batch(0, "", b"", 0)
    for number in range(MOST_TARGETS + 500):
        batch.deliver(f"topic-{number}", [timer(NOW_MS)])
    meter.on_commit([batch], NOW_MS)
    assert len({sample.labels.get("target") for sample in samples(meter.read())} - {None}) == MOST_TARGETS + 1
    assert meter.read().outcomes[OTHER_TARGETS, "delivered"] == 500


@pytest.mark.parametrize("is_connected", [True, False])
def test_a_loop_that_stands_still_is_stuck_only_if_kafka_answers(monkeypatch, is_connected):
    engine = SimpleNamespace(layouts=SimpleNamespace(is_connected=is_connected))
    meter, later = Meter(SimpleNamespace(engine=engine, ready=True)), time.monotonic() + reading.STUCK_S + 1
    assert not meter.read().is_stuck
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: later)
        is_stuck = meter.read().is_stuck
    assert is_stuck is is_connected


def test_processes_add_up_and_only_real_failures_count_as_such():
    totals = Counter()
    for sample in samples(BUSY, BUSY):
        totals[sample.name.removeprefix("delay_plugin_")] += sample.value
    expected = {"failures_total": 4, "records_total": 30, "waiting_timers": 8, "lateness_seconds_count": 2}
    expected |= {"overdue_seconds": 1.5, "partitions": 12, "owned_partitions": 12}
    assert {name: totals[name] for name in expected} == expected


def test_promtool_accepts_the_metrics_and_the_rules_and_their_cases():
    promtool("check", "metrics", stdin=exposed(BUSY))
    promtool("check", "rules", "--lint-fatal", ALERTS)
    cases = ROOT / "tests/unit/alert_cases.yaml"
    promtool("test", "rules", cases)
    assert set(re.findall(r'alertname="(\w+)"', cases.read_text())) == {rule["alert"] for rule in RULES}


def test_the_dashboards_queries_parse(tmp_path):
    rules = [{"record": f"q{n}", "expr": q.replace("$__rate_interval", "1m")} for n, q in enumerate(PANEL_QUERIES)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_rules_and_dashboard_name_only_metrics_labels_and_values_that_exist():
    labels = {sample.name: {"instance", *sample.labels} for sample in samples(BUSY)}
    values = {*Code, *Wait, "scheduled", "delivered", "cancelled", "replaced", "committed", "aborted"}
    variables = [variable["query"] for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]
    for query in [*PANEL_QUERIES, *variables, *(rule["expr"] for rule in RULES if "up{" not in rule["expr"])]:
        names = re.findall(r"delay_plugin_\w+", query)
        assert names, query
        assert set(names) <= labels.keys(), query
        used = re.findall(r"(\w+)=~?\"", query) + re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert all(set(used) <= labels[name] for name in names), query
        for choices in re.findall(r'(?:outcome|reason|result)=~?"(.*?)"', query):
            assert set(choices.split("|")) <= values, query


def test_the_manual_lists_every_metric_and_alert():
    manual = (ROOT / "docs/monitoring.md").read_text()
    names = {re.sub(r"^delay_plugin_|_(bucket|count|sum)$", "", sample.name) for sample in samples(BUSY)}
    assert [name for name in [*names, *(rule["alert"] for rule in RULES)] if f"`{name}`" not in manual] == []
