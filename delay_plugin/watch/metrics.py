"""Readings as Prometheus metrics. Several processes show as one worker."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Final

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from delay_plugin.protocol.refusal import Code
from delay_plugin.watch.lateness import BOUNDS_MS, combined
from delay_plugin.watch.reading import Reading, Readings

PREFIX: Final = "delay_plugin_"
# The other dead letters are what a producer or an operator asked for.
FAILURES: Final = (Code.BAD_HEADER, Code.TOO_FAR, Code.TOO_LARGE, Code.TARGET_NOT_ALLOWED, Code.TARGET_REJECTED)

_BOUNDS: Final = [*(str(bound_ms / 1000) for bound_ms in BOUNDS_MS), "+Inf"]


class Metrics(Collector):
    def __init__(self, deployment: str, readings: Readings) -> None:
        self._deployment, self._readings = deployment, readings

    def collect(self) -> Iterator[Metric]:
        readings = self._readings()
        yield from self._counters(readings)
        yield self._lateness(readings)
        yield from self._gauges(readings)

    def _counters(self, readings: list[Reading]) -> Iterator[Metric]:
        outcomes: Counter[tuple[str, ...]] = Counter()
        for reading in readings:
            outcomes.update(reading.outcomes)
        # These start at zero, since Prometheus sees no increase in a series that begins with its first failure.
        failures = {(code.value,): sum(n for (_, name), n in outcomes.items() if name == code) for code in FAILURES}
        transactions = {
            ("committed",): sum(reading.commits for reading in readings),
            ("aborted",): sum(reading.aborts for reading in readings),
        }
        yield self._family("records_total", "Records, by what became of them.", outcomes, "target", "outcome")
        yield self._family("failures_total", "Dead letters that nobody asked for.", failures, "outcome")
        yield self._family("transactions_total", "Kafka transactions.", transactions, "result")

    def _lateness(self, readings: list[Reading]) -> Metric:
        family = HistogramMetricFamily(
            PREFIX + "lateness_seconds", "From the due time to the commit.", labels=["deployment", "target"]
        )
        for target in sorted({target for reading in readings for target in reading.lateness}):
            total = combined(reading.lateness[target] for reading in readings if target in reading.lateness)
            buckets = list(zip(_BOUNDS, accumulate(total.counts), strict=True))
            family.add_metric([self._deployment, target], buckets, total.sum_ms / 1000)
        return family

    def _gauges(self, readings: list[Reading]) -> Iterator[Metric]:
        gauges = [reading.gauges for reading in readings]
        waiting: Counter[tuple[str, ...]] = Counter()
        overdue: dict[tuple[str, ...], float] = {}
        for each in gauges:
            waiting.update({(target,): count for target, count in each.waiting.items()})
            overdue |= {key: max(age_ms / 1000, overdue.get(key, 0)) for key, age_ms in each.overdue_ms.items()}
        yield self._family("waiting_timers", "Timers not yet delivered.", waiting, "target")
        yield self._family("overdue_seconds", "Age of the oldest overdue timer.", overdue, "target", "reason")
        for name, meaning, value in (
            ("input_lag_offsets", "Input not yet read.", sum(each.input_lag for each in gauges)),
            ("partitions", "Partitions of the whole deployment.", max(each.partitions for each in gauges)),
            ("owned_partitions", "Partitions assigned to this worker.", sum(each.owned for each in gauges)),
            ("restoring_partitions", "Assigned partitions not yet ready.", sum(each.restoring for each in gauges)),
            ("restore_lag_offsets", "Changelog left to read.", sum(each.restore_offsets_left for each in gauges)),
            ("state_bytes", "Size of the database's files.", sum(each.state_bytes for each in gauges)),
            ("connected", "1 if Kafka answers.", all(reading.is_connected for reading in readings)),
            ("ready", "1 if /readyz is green.", not any(reading.why_not_ready for reading in readings)),
            ("healthy", "1 if /healthz is green.", not any(reading.is_stuck for reading in readings)),
        ):
            yield self._family(name, meaning, {(): value})

    def _family[Labels: tuple[str, ...]](
        self, name: str, meaning: str, values: Mapping[Labels, float], *labels: str
    ) -> Metric:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(PREFIX + name, meaning, labels=["deployment", *labels])
        for key, value in sorted(values.items()):
            family.add_metric([self._deployment, *key], value)
        return family
