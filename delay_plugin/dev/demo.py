"""A short show: records arrive on time, and a killed worker loses none of them."""

import time
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from pathlib import Path

from delay_plugin.dev.kafka import LocalKafka
from delay_plugin.dev.worker import start_worker
from delay_plugin.errors import SetupError
from delay_plugin.protocol import names
from delay_plugin.settings import Cluster
from delay_plugin.testing.broker import Broker, Reader, Record

_TARGET = "reminders"
_BEFORE_KILL_S = (2, 3, 4)
_AFTER_KILL_S = (12, 13, 14)
_DELAYS_S = _BEFORE_KILL_S + _AFTER_KILL_S


def run_demo(folder: Path, say: Callable[[str], None]) -> None:
    say("Starting Kafka and a worker on this machine...")
    with LocalKafka(folder) as kafka:
        cluster, broker = Cluster(kafka.address), Broker(kafka.address)
        broker.create_topic(_TARGET)
        worker = start_worker(cluster, folder / "state", folder / "worker.log")
        try:
            with closing(Reader(broker, _TARGET)) as reader:
                _schedule(broker, cluster, say)
                _show(reader, len(_BEFORE_KILL_S), say)

                worker.kill()
                say(f"\nKilled the worker (SIGKILL) with {len(_AFTER_KILL_S)} timers waiting. Starting another...")
                killed_at = time.monotonic()
                worker = start_worker(cluster, folder / "state", folder / "worker.log")
                say(f"It took over after {time.monotonic() - killed_at:.1f} s.\n")
                _show(reader, len(_DELAYS_S), say)
                arrived = [record.value for record in reader.during(1)]
        finally:
            worker.kill()
    if arrived != [_value(delay_s).encode() for delay_s in _DELAYS_S]:
        raise SetupError(f"Each record should have arrived once and in order, but these did: {arrived}")
    say(f"\nAll {len(arrived)} arrived, once each. For a broker and worker that stay up, run `delay-plugin dev`.")


def _value(delay_s: int) -> str:
    return f"remind me in {delay_s}s"


def _schedule(broker: Broker, cluster: Cluster, say: Callable[[str], None]) -> None:
    say(f"\nSending to {cluster.input_topic}, last one first:")
    producer = broker.producer()
    for delay_s in reversed(_DELAYS_S):
        headers = {names.TARGET: _TARGET, names.FOR: f"{delay_s}s"}
        producer.produce(cluster.input_topic, _value(delay_s), "demo", headers=[*headers.items()])
        say(f"  {_value(delay_s):<18}" + "  ".join(f"{name}: {value}" for name, value in headers.items()))
    producer.flush()
    say(f"\nKafka has them at {datetime.now():%H:%M:%S}. Reading {_TARGET}:")


def _show(reader: Reader, until_count: int, say: Callable[[str], None]) -> None:
    while (shown := len(reader.records)) < until_count:
        for record in reader.take(shown + 1, timeout_s=120)[shown:]:
            say(_describe(record))


def _describe(record: Record) -> str:
    late_ms = record.seen_ms - int(record.header(names.DELAYED_DUE) or 0)
    clock = datetime.fromtimestamp(record.seen_ms / 1000).time().isoformat("milliseconds")
    return f"  {(record.value or b'').decode():<18}arrived at {clock}, {late_ms} ms late"
