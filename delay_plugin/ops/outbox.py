"""Sends records to the input topic in order of due time, each transaction together with a note of how far it got."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Final, NamedTuple

import msgspec
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from delay_plugin import clock
from delay_plugin.core.outgoing import Record
from delay_plugin.errors import SetupError
from delay_plugin.kafka import clients
from delay_plugin.kafka.describe import DEFAULT_MAX_BYTES, configs
from delay_plugin.kafka.reading import is_denied
from delay_plugin.ops.letters import Progress
from delay_plugin.ops.link import REQUEST_S, Link, explained, failure
from delay_plugin.ops.resend import due_again
from delay_plugin.protocol.names import Header

# An open transaction holds up the input, and with it timers that have an id, so each is kept to some 100 ms.
TRANSACTION_RECORDS: Final = 10_000
TRANSACTION_BYTES: Final = 8 << 20
PATIENCE_S: Final = 30.0
# Kafka's default for offset.metadata.max.bytes.
NOTE_BYTES: Final = 4096

# Due time, then the order in which the records were first sent, then whatever makes it unique.
Rank = tuple[int, int, int, int]
# By partition of the topic that the notes are committed to.
Notes = Mapping[int, str]


class Entry(NamedTuple):
    # Of the input topic, or -1 to go by the key.
    partition: int
    key: bytes | None
    value: bytes | None
    headers: list[Header]
    # None leaves the headers as they are.
    due_ms: int | None

    def fits(self, max_bytes: int) -> bool:
        # Measuring exactly is slow. The last margin is for a longer time header.
        return len(_encode(self)) * 2 + 256 <= max_bytes or Record(*self[1:4]).wire_bytes() + 32 <= max_bytes


_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(Entry).decode


class Outbox:
    """Only one of each `kind` is at work in a deployment: making another stops the first."""

    def __init__(self, link: Link, kind: str, notes_topic: str) -> None:
        self._link, self._kind, self._notes_topic = link, kind, notes_topic
        cluster = link.cluster
        self.partitions = len(link.partitions(cluster.input_topic))
        with explained(f"get the settings of {cluster.input_topic}"):
            config = configs(link.admin, [cluster.input_topic], REQUEST_S)[cluster.input_topic]
        self.max_bytes = DEFAULT_MAX_BYTES if isinstance(config, KafkaError) else int(config["max.message.bytes"])
        self._group = {"group.id": f"{cluster.group}-redrive", "isolation.level": "read_committed"}
        self._producer: Producer | None = None

    def claim(self) -> None:
        """Stop any other run, and settle the transaction that an interrupted one left open."""
        tuning = {"transaction.timeout.ms": 20_000, "retry.backoff.ms": 10, "batch.size": min(self.max_bytes, 500_000)}
        fixed = {
            "transactional.id": f"{self._link.cluster.name}-{self._kind}",
            "message.max.bytes": max(self.max_bytes + 1000, 500_000),
            "delivery.report.only.error": True,
        }
        self._producer = clients.producer(self._link.cluster, tuning, fixed)
        with explained("begin a transaction"):
            self._producer.init_transactions(PATIENCE_S)

    def notes(self) -> Notes:
        wanted = [TopicPartition(self._notes_topic, number) for number in self._link.partitions(self._notes_topic)]
        doing, give_up_at = f"read the progress kept in group {self._group['group.id']}", time.monotonic() + PATIENCE_S
        with closing(clients.consumer(self._link.cluster, fixed=self._group)) as consumer:
            while True:
                try:
                    offsets = consumer.committed(wanted, PATIENCE_S)
                    error = next((offset.error for offset in offsets if offset.error), None)
                except KafkaException as raised:
                    error = raised.args[0]
                if error is None:
                    return {offset.partition: offset.metadata or "" for offset in offsets}
                # On a new cluster, the group's coordinator takes a moment to settle.
                if is_denied(error) or time.monotonic() > give_up_at:
                    raise failure(error, doing)
                time.sleep(0.1)

    def send(self, queued: Sorted, notes_after: Callable[[Rank], Notes], progress: Progress | None) -> None:
        producer, topic, done = self._producer, self._link.cluster.input_topic, 0
        assert producer is not None
        with closing(clients.consumer(self._link.cluster, fixed=self._group)) as consumer:
            group = consumer.consumer_group_metadata()
        try:
            for rank, entries in queued.batches():
                offsets = [TopicPartition(self._notes_topic, n, 0, note) for n, note in notes_after(rank).items()]
                now_ms = clock.now_ms()
                producer.begin_transaction()
                producer.send_offsets_to_transaction(offsets, group, PATIENCE_S)
                for partition, key, value, headers, due_ms in entries:
                    for again in [headers] if due_ms is None else due_again(headers, due_ms, now_ms):
                        producer.produce(topic, value, key, partition, headers=again)  # type: ignore[arg-type]
                producer.commit_transaction(PATIENCE_S)
                if progress:
                    progress(done := done + len(entries), queued.length)
        except BaseException as error:
            # Left open, the transaction would hold up the input until it timed out.
            with suppress(KafkaException):
                producer.abort_transaction(3)
            if not isinstance(error, KafkaException):
                raise
            if error.args[0].code() == KafkaError._FENCED:
                raise SetupError(f"Another {self._kind} has begun, so this one stops. Run it again later.") from None
            stopped = failure(error.args[0], f"write to {topic}")
            raise SetupError(f"{stopped} Run the command again: it goes on where it stopped.") from None


class Sorted:
    """Entries in a temporary file, so that memory stays flat however many there are."""

    def __init__(self, database: sqlite3.Connection, entries: Iterable[tuple[Rank, Entry]]) -> None:
        self._database = database
        database.execute("create table entries (a, b, c, d, entry)")
        rows = ((*rank, _encode(entry)) for rank, entry in entries)
        self.length = database.executemany("insert into entries values (?, ?, ?, ?, ?)", rows).rowcount

    def drop_through(self, rank: Rank) -> int:
        dropped = self._database.execute("delete from entries where (a, b, c, d) <= (?, ?, ?, ?)", rank).rowcount
        self.length -= dropped
        return dropped

    def batches(self) -> Iterator[tuple[Rank, list[Entry]]]:
        """Each with the rank of its last entry."""
        entries, size_bytes = [], 0
        for row in self._database.execute("select * from entries order by a, b, c, d"):
            entries.append(_decode(row[4]))
            size_bytes += len(row[4])
            if len(entries) == TRANSACTION_RECORDS or size_bytes >= TRANSACTION_BYTES:
                yield row[:4], entries
                entries, size_bytes = [], 0
        if entries:
            yield row[:4], entries


@contextmanager
def sorted_on_disk(entries: Iterable[tuple[Rank, Entry]]) -> Iterator[Sorted]:
    # An empty name is a private file that SQLite removes, also after a crash.
    with closing(sqlite3.connect("")) as database:
        try:
            yield Sorted(database, entries)
        except sqlite3.OperationalError as error:
            raise SetupError(f"Cannot sort in a temporary file: {error}. Set TMPDIR to a folder with room.") from None
