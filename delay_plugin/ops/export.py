"""Writes out all waiting timers, from the changelog alone: no worker is asked, or needed."""

import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from delay_plugin.core.checkpoint import unpack
from delay_plugin.core.mirror import Mirror
from delay_plugin.errors import InvariantError, SetupError
from delay_plugin.kafka.restore import changelog_reader
from delay_plugin.ops import archive
from delay_plugin.ops.archive import Saved, to_data
from delay_plugin.ops.letters import Progress
from delay_plugin.ops.link import STALL_S, Link, read_some, stalled
from delay_plugin.ops.pages import positions_left
from delay_plugin.ops.resend import as_it_stands
from delay_plugin.store.rocks import Database
from delay_plugin.wheel.page import Spot
from delay_plugin.wheel.queue import QueueState
from delay_plugin.wheel.rows import CHECKPOINT, QUEUE, WHEEL, after, scan
from delay_plugin.wheel.shelf import Shelf
from delay_plugin.wheel.timer import KEY, SEQUENCE, VALUE, Timer, due_ms, sent_headers


class Exported(msgspec.Struct):
    timers: int
    paused: list[str]
    # By input partition: how many offsets no worker had committed. What they hold is not in the file.
    unread: dict[int, int]


def export(
    link: Link, write: Callable[[bytes], object], reading: Progress | None = None, writing: Progress | None = None
) -> Exported:
    input_ends = link.offsets(link.cluster.input_topic)
    changelog_id = str(link.topic(link.cluster.changelog_topic).topic_id)
    with tempfile.TemporaryDirectory(prefix="delay-export-") as folder, closing(Database(Path(folder))) as database:
        try:
            mirrors = _restore(link, database, changelog_id, reading)
            checkpoints = {number: found for number, mirror in mirrors.items() if (found := mirror.checkpoint())}
            # By target, the latest pause or resume that any partition has committed.
            holds = dict(sorted((h for c in checkpoints.values() for h in c.holds.items()), key=lambda hold: hold[1]))
            paused = sorted(target for target, (_, is_paused) in holds.items() if is_paused)
            heading = archive.Heading(archive.FORMAT, uuid.uuid4().hex, changelog_id, len(mirrors), paused)
            write(archive.encode_lines([heading]))
            queues = {number: _queues(mirror) for number, mirror in mirrors.items()}
            done, total = 0, sum(state.waiting for states in queues.values() for state in states.values())
            for number, mirror in mirrors.items():
                for timers in _waiting(mirror, queues[number]):
                    write(archive.encode_lines([_saved(timer, number) for timer in timers]))
                    done += len(timers)
                    if writing:
                        writing(done, total)
        except InvariantError as error:
            raise SetupError(f"Cannot export: {error}. See the runbook.") from None
    write(archive.encode_lines([archive.Closing()]))
    lags = {n: end - (checkpoints[n].next_offset if n in checkpoints else 0) for n, end in input_ends.items()}
    return Exported(done, paused, {number: lag for number, lag in lags.items() if lag > 0})


def _restore(link: Link, database: Database, changelog_id: str, progress: Progress | None) -> dict[int, Mirror]:
    """Copy each partition up to a checkpoint at or past its present end.

    Stopping at the end itself would not do: it may lie within a transaction, and compaction may meanwhile remove a
    record whose successor lies beyond it.
    """
    topic = link.cluster.changelog_topic
    ends = link.offsets(topic)
    mirrors = {number: Mirror(database.rows(number)) for number in ends}
    # For each partition that is not finished: whether the last record applied was a checkpoint.
    left = {number: False for number, end in ends.items() if end}
    reader, moved_at = changelog_reader(link.cluster), time.monotonic()
    try:
        reader.add(dict.fromkeys(left, 0))
        while left:
            logs: dict[int | None, list[tuple[bytes, bytes | None]]] = {}
            for message in read_some(reader, topic):
                logs.setdefault(message.partition(), []).append((message.key() or b"", message.value()))
            for number, position in reader.positions().items():
                if number not in left or position <= mirrors[number].bookmark.next_offset:
                    continue
                moved_at, mirror, log = time.monotonic(), mirrors[number], logs.get(number, [])
                cut = max((index + 1 for index, (key, _) in enumerate(log) if key == CHECKPOINT), default=0)
                is_settled = cut > 0 or (not log and (left[number] or not mirror.bookmark.key_count))
                mirror.replay(log[:cut], changelog_id, position)
                if position >= ends[number] and is_settled and mirror.is_whole():
                    del left[number]
                else:
                    mirror.replay(log[cut:], changelog_id, position)
                    left[number] = is_settled and cut == len(log)
            if left and time.monotonic() > moved_at + STALL_S:
                raise stalled(topic, min(left))
            if progress:
                progress(sum(min(ends[n], m.bookmark.next_offset) for n, m in mirrors.items()), sum(ends.values()))
    finally:
        reader.reset()
    return mirrors


def _queues(mirror: Mirror) -> dict[int, QueueState]:
    keys = scan(mirror.rows, QUEUE, after(QUEUE))
    return {int.from_bytes(key[1:]): unpack(mirror.rows.get(key) or b"", QueueState) for key in keys}


def _waiting(mirror: Mirror, queues: dict[int, QueueState]) -> Iterator[list[Timer]]:
    shelf = Shelf(mirror.rows, 0, 0)
    for key in scan(mirror.rows, WHEEL, after(WHEEL)):
        spot = Spot.from_bytes(key, 1)
        timers, taken = shelf.timers(spot), queues[spot.queue].taken.get(spot.number, 0)
        yield [timers[position] for position in positions_left(spot, shelf.marks(spot).gone(taken))]
        shelf.forget_marks()


def _saved(timer: Timer, partition: int) -> Saved:
    headers = [(name, to_data(value)) for name, value in sent_headers(as_it_stands(timer))]
    return Saved(due_ms(timer), to_data(timer[KEY]), to_data(timer[VALUE]), headers, partition, timer[SEQUENCE])
