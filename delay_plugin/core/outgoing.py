"""The records that leave: deliveries and dead letters, and whether Kafka will take them."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final, NamedTuple, Self

from delay_plugin.core.checkpoint import offset_of
from delay_plugin.core.target import Target
from delay_plugin.protocol import names
from delay_plugin.protocol.names import Header
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.wheel.timer import EXTRA, KEY, NEVER, SEQUENCE, VALUE, Timer, due_ms, sent_headers

# The arguments of confluent-kafka's `produce`, by position, which is fastest:
# topic, value, key, partition, two callbacks, timestamp, headers.
Send = Callable[[str, bytes | None, bytes | None, int, None, None, int, list[Header]], object]

BATCH_HEADER_BYTES: Final = 61
# More than a record batch's framing and the headers that a delivery gains.
OVERHEAD_BYTES: Final = 256


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: list[Header]

    def wire_bytes(self) -> int:
        """Its size, uncompressed and alone in a batch, as a topic's `max.message.bytes` counts it."""
        fields = [self.key, self.value, *(part for name, value in self.headers for part in (name.encode(), value))]
        body = 3 + _varint_bytes(len(self.headers)) + sum(_varint_bytes(n := len(f or b"")) + n for f in fields)
        return BATCH_HEADER_BYTES + _varint_bytes(body) + body


def _varint_bytes(number: int) -> int:
    return number.bit_length() // 7 + 1


@dataclass(frozen=True, slots=True)
class Delivery:
    """Timers of one partition for one target, in the order of their due times."""

    target: str
    timers: list[Timer]
    # What makes a timer's sequence unique in the world: the first input topic's id and the partition.
    id_prefix: bytes

    def send(self, produce: Send) -> None:
        target, id_format = self.target, self.id_prefix + b"%d"
        due_name, id_name = names.DELAYED_DUE, names.DELAYED_DELIVERY_ID
        last_ms, due_header = NEVER, (due_name, b"")
        for at_ms, sequence, _, key, value, own_headers, extra, _ in self.timers:
            if at_ms != last_ms:
                last_ms, due_header = at_ms, (due_name, b"%d" % at_ms)
            headers: list[Header] = [due_header, (id_name, id_format % sequence)]
            partition = -1
            if extra is not None:
                partition = extra.partition
                if extra.was_due_ms is not None:
                    headers[0] = due_name, b"%d" % extra.was_due_ms
                if extra.repeat is not None:
                    headers[1] = id_name, id_format % sequence + b":%d" % extra.delivered
                if extra.id is not None:
                    headers.append((names.DELAYED_ID, extra.id))
            if own_headers:
                headers = own_headers + headers
            produce(target, value, key, partition, None, None, 0, headers)

    def split(self, now_ms: int) -> tuple[Self, Self]:
        """The timers that are due by this time, and the rest."""
        due = bisect_left(self.timers, (now_ms + 1,))
        return replace(self, timers=self.timers[:due]), replace(self, timers=self.timers[due:])

    def records(self) -> list[Record]:
        records: list[Record] = []
        self.send(lambda _t, value, key, _p, _c, _d, _s, headers: records.append(Record(key, value, headers)))
        return records


def surely_fits(packed_bytes: int, limit: int) -> bool:
    """Packed, a record takes nearly what it does on the wire. That spares most the cost of measuring exactly."""
    return packed_bytes * 33 // 32 + OVERHEAD_BYTES <= limit


def misfit(timer: Timer, name: str, target: Target, id_prefix: bytes, *, check_size: bool = True) -> Refusal | None:
    """Why the broker would refuse to put this timer on its target, if it would."""
    extra = timer[EXTRA]
    if extra is not None and target.partitions is not None and extra.partition >= target.partitions:
        return Refusal(
            Code.TARGET_REJECTED,
            f"delay-partition is {extra.partition}, but {name} has partitions 0 to {target.partitions - 1}. "
            "Name one of those, or leave the header out.",
        )
    if target.compacted and timer[KEY] is None:
        return Refusal(Code.TARGET_REJECTED, f"The record has no key, but {name} is compacted. Give it a key.")
    if target.max_bytes is None or not check_size:
        return None
    return too_large(Delivery(name, [timer], id_prefix).records()[0].wire_bytes(), name, target.max_bytes)


def too_large(size_bytes: int, topic: str, max_bytes: int) -> Refusal | None:
    if size_bytes <= max_bytes:
        return None
    return Refusal(
        Code.TOO_LARGE,
        f"The record takes {size_bytes:,} bytes uncompressed, and {topic} has room for {max_bytes:,}. "
        "Send a smaller record, or raise that topic's max.message.bytes.",
    )


def dead_letter(timer: Timer, refusal: Refusal, source: str, max_bytes: int) -> Record:
    """`source` is the input topic and partition. A timer filed under NEVER is a record whose due time is unknown."""

    def letter(key: bytes | None, value: bytes | None, headers: list[Header], note: str) -> Record:
        added: list[Header] = [
            (names.DELAYED_ERROR, refusal.code.encode()),
            (names.DELAYED_ERROR_MESSAGE, (refusal.message + note).encode(errors="backslashreplace")),
            (names.DELAYED_SOURCE, f"{source}:{offset_of(timer[SEQUENCE])}".encode()),
        ]
        if due_ms(timer) < NEVER:
            added.append((names.DELAYED_DUE, b"%d" % due_ms(timer)))
        return Record(key, value, headers + added)

    key, value, headers = timer[KEY], timer[VALUE], sent_headers(timer)
    for parts, left_out in (
        ((key, value, headers), ""),
        ((key, None, headers), "value"),
        ((key, None, []), "value and headers"),
    ):
        record = letter(*parts, LEFT_OUT.format(left_out) if left_out else "")
        if record.wire_bytes() <= max_bytes:
            return record
    return letter(None, None, [], LEFT_OUT.format("key, value and headers"))


LEFT_OUT_MARK: Final = " Left out of this dead letter"
LEFT_OUT: Final = LEFT_OUT_MARK + ", for size: the record's {}."
