"""The operator's view of a whole deployment, as a library."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME

from delay_plugin.core.control import Hold
from delay_plugin.ops import messages
from delay_plugin.ops.exchange import Exchange, Gathered, Watcher
from delay_plugin.ops.letters import RECENT_LETTERS, LetterFilter, LetterSummary, summarize
from delay_plugin.ops.link import Link
from delay_plugin.ops.messages import MOST_EDGES, MOST_TIMERS, Place, Reply
from delay_plugin.ops.results import Fate, Histogram, Listing, PartitionStats, Result, Skews, Stats, Tally, add_up
from delay_plugin.ops.selection import Selection
from delay_plugin.settings import Cluster

_EVERYTHING: Final = Selection()
_ALL_LETTERS: Final = LetterFilter()


class Operator:
    """Connects on first use, and may be shared by threads. Calls block, and raise SetupError if Kafka fails them.

    A partition that is silent or restoring for `patience_s` is left out of a result and named in its `missing`.
    """

    def __init__(self, cluster: Cluster, patience_s: float = 5.0) -> None:
        self.cluster, self.patience_s = cluster, patience_s
        self.link = Link(cluster)
        self._exchange = Exchange(self.link)

    def stats(self) -> Stats:
        ends = self.link.offsets(self.cluster.input_topic)
        gathered = self._ask(messages.AskStats())
        answers = [reply.answer for reply in gathered.done.values()]
        return Stats(
            add_up(target for answer in answers for target in answer.targets),
            [_partition_stats(number, end, gathered.done.get(number)) for number, end in ends.items()],
            any(answer.is_estimate for answer in answers),
            missing=gathered.missing,
        )

    def histogram(self, edges_ms: Sequence[int], targets: tuple[str, ...] = ()) -> Histogram:
        """How many timers are due between rising instants. Reads a sample of each partition's pages."""
        edges = list(edges_ms)
        if not 0 < len(edges) <= MOST_EDGES or edges != sorted(edges):
            raise ValueError(f"give 1 to {MOST_EDGES} edges, in rising order")
        gathered = self._ask(messages.AskHistogram(edges, targets))
        answers = [reply.answer for reply in gathered.done.values()]
        counts = [sum(answer.buckets[index] for answer in answers) for index in range(len(edges) + 1)]
        return Histogram(edges, counts, any(answer.is_estimate for answer in answers), missing=gathered.missing)

    def timers(self, selection: Selection = _EVERYTHING, most: int = 20, after: Place | None = None) -> Listing:
        """One page of waiting timers, soonest first. A page has at most MOST_TIMERS."""
        most = max(1, min(most, MOST_TIMERS))
        gathered = self._ask(messages.AskList(selection, most, after))
        found = sorted((t for reply in gathered.done.values() for t in reply.answer.timers), key=lambda t: t.place)
        return Listing(found[:most], found[most - 1].place if len(found) >= most else None, missing=gathered.missing)

    def search(self, text: bytes, most: int = 20) -> Listing:
        """Waiting timers whose key or id is exactly `text`."""
        by_key, by_id = self.timers(Selection(key=text), most), self.timers(Selection(id=text), most)
        found = {timer.place: timer for timer in by_key.timers + by_id.timers}
        return Listing([found[place] for place in sorted(found)[:most]], None, missing=by_key.missing | by_id.missing)

    def show(self, target: str, key: bytes, timer_id: bytes) -> Fate:
        gathered = self._ask(messages.AskIdentity(target, key, timer_id))
        answers = [reply.answer for reply in gathered.done.values()]
        timer = next((timer for answer in answers for timer in answer.timers), None)
        ended = max((answer.ended for answer in answers if answer.ended), key=lambda e: e.at_ms, default=None)
        return Fate(timer, None if timer else ended, missing=gathered.missing)

    def dead_letters(self, wanted: LetterFilter = _ALL_LETTERS, most: int = 20) -> LetterSummary:
        """Recent dead letters: counts by reason and target, and the newest few. Needs Read on their topic."""
        return summarize(self.link, wanted, most, RECENT_LETTERS)

    def hold(self, targets: Iterable[str], *, paused: bool) -> Result:
        """Pause or resume. A partition that is missing from the result does so before it next delivers."""
        self.link.topic(self.cluster.control_topic)
        for target in targets:
            kind, value, _ = Hold(target, paused).record()
            self._exchange.post(kind, value)
        # Workers read the control topic in order, so one that answers this has applied what came before.
        return Result(missing=self._ask(messages.Ping()).missing)

    def clock_skews_ms(self) -> Skews:
        """Against the broker's clock if the control topic stamps LogAppendTime, and otherwise this machine's."""
        kind, before_ms = self._exchange.post(None, None).timestamp()
        began_at, first_seen_s = time.monotonic(), dict[int, float]()

        def watch(gathered: Gathered) -> None:
            for number in gathered.done:
                first_seen_s.setdefault(number, time.monotonic() - began_at)

        skews: dict[str, int] = {}
        for number, reply in self._ask(messages.Ping(), watch).done.items():
            ahead_ms = reply.answer.clock_ms - before_ms
            skews.setdefault(reply.worker, ahead_ms - max(0, min(ahead_ms, round(first_seen_s[number] * 1000))))
        return Skews("the broker" if kind == TIMESTAMP_LOG_APPEND_TIME else "this machine", skews)

    def count(self, selection: Selection, watch: Watcher | None = None) -> Tally:
        """What `purge` would remove."""
        gathered = self._ask(messages.AskCount(selection, self.link.offsets(self.cluster.input_topic)), watch)
        return tally(gathered.done.values(), gathered)

    def purge(self, selection: Selection, *, erase: bool = False, watch: Watcher | None = None) -> Tally:
        """Remove the matching timers that were sent before this call."""
        gathered = self._ask(messages.AskPurge(selection, self.link.offsets(self.cluster.input_topic), erase), watch)
        return tally(gathered.attempts.values(), gathered)

    def _ask(self, question: messages.Question, watch: Watcher | None = None) -> Gathered:
        return self._exchange.ask(question, self.patience_s, watch)


def tally(replies: Iterable[Reply], gathered: Gathered) -> Tally:
    counts: Counter[str] = Counter()
    for reply in replies:
        counts.update(reply.answer.counts)
    return Tally(dict(sorted((+counts).items())), missing=gathered.missing)


def _partition_stats(number: int, end: int, reply: Reply | None) -> PartitionStats:
    if reply is None:
        return PartitionStats(number, None, None, None)
    waiting = sum(target.waiting for target in reply.answer.targets)
    return PartitionStats(number, reply.worker, waiting, max(0, end - reply.answer.next_offset), reply.rules)
