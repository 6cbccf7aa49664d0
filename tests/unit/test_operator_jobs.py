"""A partition's work for operators, on the real core, while its pages are rewritten and its transactions abort."""

import random
from collections import Counter

import pytest

from delay_plugin.core.layout import Layout
from delay_plugin.core.mirror import Mirror
from delay_plugin.core.scheduler import Scheduler
from delay_plugin.core.target import Target
from delay_plugin.ops import census, lookup, purge
from delay_plugin.ops.job import Job
from delay_plugin.ops.messages import AskCount, AskHistogram, AskIdentity, AskList, AskPurge
from delay_plugin.ops.selection import Selection
from delay_plugin.protocol.runs import Records
from delay_plugin.settings import DAY_MS, Cluster, Settings
from delay_plugin.store.memory import MemoryRows
from delay_plugin.wheel.page import Codec, Spot
from delay_plugin.wheel.rows import DIGEST, PAGE, WHEEL, after, scan

START_MS = 1_900_000_000_000
BAD = Selection(("orders",), headers=(("release", b"bad"),))


class Targets:
    def get(self, topic):
        return Target()

    def refresh(self, topics):
        pass


class Site:
    def __init__(self, seed=0):
        self.rng, self.now_ms, self.rows = random.Random(seed), START_MS, MemoryRows()
        layout = Layout(1, "i", "c", "k", 1 << 20, 8192, 1 << 20, 1 << 20)
        self.scheduler = Scheduler(Settings(Cluster("memory"), ("*",)), layout, Targets())
        self.partition = self.scheduler.add(0, Mirror(self.rows))
        self.letters, self.delivered, self.job = [], [], None

    def send(self, *records):
        """Each is a key, a due time and more headers."""
        inbox = self.partition.inbox
        usual = [("delay-target", b"orders")]
        rows = [
            (offset, self.now_ms, key, b"value of " + key, [*usual, ("delay-until", b"%d" % due_ms), *more])
            for offset, (key, due_ms, more) in enumerate(records, inbox.next_offset)
        ]
        inbox.add(Records(*zip(*rows, strict=True)), self.now_ms)
        inbox.chunks[-1].read_ms = 0
        self.transact()

    def fill(self, batches=8, each=300, span_ms=DAY_MS):
        """Returns the due time of each bad key."""
        bad = {}
        for batch in range(batches):
            records = []
            for number in range(each):
                key, due_ms = b"k%d-%d" % (batch, number), START_MS + DAY_MS + self.rng.randrange(span_ms)
                release = self.rng.choice([b"bad", b"good"])
                records.append((key, due_ms, [("release", release), *[("delay-id", b"x")] * (number % 2)]))
                if release == b"bad":
                    bad[key] = due_ms
            self.send(*records)
        return bad

    def transact(self, abort=False):
        self.partition.inbox.note_end(self.partition.inbox.next_offset, self.now_ms)
        batches = self.scheduler.decide(self.now_ms)
        if abort:
            return self.scheduler.aborted(batches, self.now_ms)
        self.scheduler.committed(batches)
        for batch in batches:
            self.letters += batch.letters
            self.delivered += [record.key for delivery in batch.deliveries for record in delivery.records()]
            if self.job and self.job.pages:
                self.job.pages.note(batch)
        return None

    def rewrite_some(self):
        spots = [Spot.from_bytes(key, 1) for key in scan(self.rows, WHEEL, after(WHEEL))]
        if spots:
            book = self.partition.book
            book.touch(book.queues[spots[0].queue]).rewrite(self.rng.sample(spots, min(3, len(spots))), self.now_ms)
            self.partition._upkeep.commit_soon()
            self.transact()

    def work(self, function, question, *, turbulent=False, meanwhile=lambda: None):
        self.job = Job(self.partition, self.scheduler.gates)
        for pause in function(self.job, question):
            meanwhile()
            if turbulent and self.rng.random() < 0.15:
                self.rewrite_some()
            if pause:
                self.transact(abort=turbulent and self.rng.random() < 0.4)
        return self.job.answer

    def ends(self):
        return {0: self.partition.inbox.next_offset}

    def run_out(self):
        self.now_ms += 30 * DAY_MS
        self.transact()
        while self.partition.book.queues:
            self.transact()


@pytest.mark.parametrize("seed", range(4))
def test_a_count_is_exact_while_pages_are_rewritten(seed):
    site = Site(seed)
    bad = site.fill()
    assert site.work(purge.count, AskCount(BAD, site.ends()), turbulent=True).counts == {"orders": len(bad)}


@pytest.mark.parametrize("seed", range(4))
def test_a_purge_is_complete_and_exact_through_rewrites_and_aborts(seed, monkeypatch):
    monkeypatch.setattr(purge, "EDIT_WEIGHT", 40_000)
    site = Site(seed)
    bad = site.fill()
    assert site.work(purge.purge, AskPurge(BAD, site.ends()), turbulent=True).counts == {"orders": len(bad)}
    assert Counter(letter.key for letter in site.letters) == Counter(bad.keys())
    site.run_out()
    assert len(site.delivered) == len(set(site.delivered) - bad.keys()) == 2400 - len(bad)


def test_a_purge_spares_what_is_sent_after_it_began():
    site = Site()
    bad = site.fill(batches=2)
    late = [(b"late%d" % number, START_MS + DAY_MS, [("release", b"bad")]) for number in range(5)]
    site.work(purge.purge, AskPurge(BAD, site.ends()), meanwhile=lambda: late and site.send(late.pop()))
    assert not late
    assert {letter.key for letter in site.letters} == bad.keys()


def test_a_purged_identity_is_unknown_and_can_be_sent_again():
    site = Site()
    record = (b"k", START_MS + DAY_MS, [("delay-id", b"x")])
    site.send(record)
    site.work(purge.purge, AskPurge(Selection(), site.ends()))
    fate = site.work(lookup.identity, AskIdentity("orders", b"k", b"x"))
    assert (fate.timers, fate.ended) == ([], None)
    site.send(record)
    site.run_out()
    assert site.delivered == [b"k"]


def test_erasing_takes_the_bytes_out_of_pages_even_those_of_a_cancelled_timer():
    site = Site()
    due_ms, others = START_MS + DAY_MS, [b"other%d" % number for number in range(20)]
    site.send((b"alice", due_ms, []), *((key, due_ms, []) for key in others[:10]))
    site.send((b"alice", due_ms, [("delay-id", b"x")]), *((key, due_ms, []) for key in others[10:]))
    site.send((b"alice", due_ms, [("delay-id", b"x"), ("delay-action", b"cancel")]))
    assert site.work(purge.purge, AskPurge(Selection(key=b"alice"), site.ends(), erase=True)).counts == {"orders": 1}
    stored = [
        timer[3] for key in scan(site.rows, PAGE, after(PAGE)) for timer in Codec().page(site.rows.get(key)).timers
    ]
    assert sorted(stored) == sorted(others)
    assert site.letters == []


def test_pages_of_a_listing_give_each_timer_once_in_order_while_pages_are_rewritten():
    site = Site()
    bad = site.fill(batches=4, each=150, span_ms=200)
    listed, place = [], None
    while timers := site.work(lookup.listing, AskList(BAD, 70, place), turbulent=True).timers:
        listed += sorted(timers, key=lambda timer: timer.place)
        place = listed[-1].place
    assert [(timer.key, timer.due_ms) for timer in listed] == sorted(bad.items(), key=lambda item: item[1])


@pytest.mark.parametrize(("batches", "tolerance"), [(2, 0), (40, 0.1)])
def test_the_histogram_shows_a_spike_and_says_when_it_is_an_estimate(batches, tolerance):
    site = Site()
    bad = site.fill(batches)
    site.work(purge.purge, AskPurge(Selection(headers=(("release", b"good"),)), site.ends()))
    spike_ms = START_MS + DAY_MS + 7 * 3_600_000 + 5
    site.send(*((b"spike", spike_ms, []) for _ in range(3000)))
    edges = [START_MS + DAY_MS + quarter * DAY_MS // 4 for quarter in range(4)]
    answer = site.work(census.histogram, AskHistogram(edges))
    truth = Counter(sum(edge <= due_ms for edge in edges) for due_ms in [*bad.values(), *[spike_ms] * 3000])
    assert answer.buckets == pytest.approx([truth[index] for index in range(5)], rel=tolerance)
    assert answer.is_estimate == bool(tolerance)


def test_an_even_load_leaves_no_gap_in_the_histogram():
    site = Site()
    for _ in range(3):
        site.send(*((b"k", START_MS + DAY_MS + site.rng.randrange(30 * DAY_MS), []) for _ in range(6000)))
    answer = site.work(census.histogram, AskHistogram([START_MS + DAY_MS + n * DAY_MS // 8 for n in range(1, 240)]))
    assert answer.is_estimate and min(answer.buckets) > 0


@pytest.mark.parametrize("has_digests", [True, False])
def test_a_key_is_found_with_or_without_digests_and_none_outlives_its_page(has_digests, monkeypatch):
    site, read = Site(), []
    site.fill(batches=4, span_ms=1000)
    site.send(*((key, START_MS + DAY_MS + 7, []) for key in (b"k2-17", b"", *[b"other"] * 20)))
    if not has_digests:
        site.rows.write(dict.fromkeys(scan(site.rows, DIGEST, after(DIGEST))))
    monkeypatch.setattr(site.rows, "get", lambda key, get=site.rows.get: read.append(key[:1]) or get(key))

    assert len(site.work(lookup.listing, AskList(Selection(key=b"k2-17"), 20, None)).timers) == 2
    assert (read.count(PAGE) < len(list(scan(site.rows, PAGE, after(PAGE)))) / 2) == has_digests
    assert len(site.work(lookup.listing, AskList(Selection(key=b""), 20, None)).timers) == 1
    site.run_out()
    assert not list(scan(site.rows, DIGEST, after(DIGEST)))
