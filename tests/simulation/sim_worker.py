"""A worker: the real scheduler, mirrors and rows, driven as the engine drives them, with faults at every step."""

from collections import defaultdict

from sim_kafka import LossyRows

from delay_plugin.core import scheduler
from delay_plugin.core.gates import Failure
from delay_plugin.core.mirror import Mirror
from delay_plugin.core.untangling import Untangling
from delay_plugin.protocol.refusal import Code, Refusal
from delay_plugin.protocol.runs import Records
from delay_plugin.store.rocks import Database
from delay_plugin.wheel import queue
from delay_plugin.worker.pace import GATHER_MS, LEAD_MS

REFUSED = Refusal(Code.TARGET_REJECTED, "The broker said no.")
FAULTS = ("abort", "outage", "crash before", "crash in", "crash after", "doubt, aborted", "doubt, committed")


class Worker:
    def __init__(self, world, path):
        self._world, self._rng, self._path = world, world.rng, path
        self._database = path and Database(path)
        self._memory = defaultdict(LossyRows)
        self._start()

    def rows(self, number):
        return self._database.rows(number) if self._database else self._memory[number]

    def close(self):
        if self._database:
            self._database.close()

    def crash(self):
        numbers = list(self.scheduler.partitions)
        if self._database:
            self.close()
            self._database = Database(self._path)
        for rows in self._memory.values():
            rows.lose(self._rng.choice([0, 1, 3, 20]))
        self._start()
        for number in numbers:
            self._world.hand_over(number)

    def take_over(self, number):
        world, rng, log = self._world, self._rng, self._world.changelogs[number]
        mirror = Mirror(self.rows(number))
        assert mirror.bookmark.next_offset <= log.end, "the disk leads the changelog"
        world.seen[{0: "fresh disk", log.end: "current disk"}.get(mirror.bookmark.next_offset, "stale disk")] += 1
        self._replay(mirror, log)
        if not mirror.is_whole() or getattr(mirror.checkpoint(), "commits", 0) < world.commits[number]:
            world.seen["rebuilt"] += 1
            mirror.clear()
            self._replay(mirror, log)
            assert mirror.is_whole(), "the changelog does not add up"
        partition = self.scheduler.add(number, mirror)
        partition.control_goal = len(world.control)
        assert partition.inbox.next_offset == world.admitted[number]
        if rng.random() < 0.5:
            self.check(number)

    def step(self):
        """One turn of the loop. Returns when the next is needed."""
        world, clock = self._world, self._world.clock
        is_behind = self._read()
        self._untangling.step(clock.now_ms)
        wake_ms = self.scheduler.wake_ms(clock.now_ms)
        if wake_ms > clock.now_ms + LEAD_MS:
            self._futile = 0
            return clock.now_ms + 100 if is_behind else wake_ms
        is_overdue = wake_ms <= clock.now_ms
        clock.broker_ms += self.scheduler.gather_ms(max(wake_ms, clock.now_ms), GATHER_MS) - clock.now_ms
        forwards_bytes = self._forwards_bytes()
        batches = self.scheduler.decide(clock.now_ms, world.batch_weight, world.batch_weight, self._read_meanwhile)
        has_progressed = batches or self._forwards_bytes() < forwards_bytes
        self._futile = self._futile + 1 if is_overdue and not has_progressed else 0
        assert self._futile < 10, "a busy loop"
        if batches:
            while self.scheduler.unpack_ahead():
                world.seen["unpacked ahead"] += 1
            self._transact(batches)
        # A wait for facts is polled for. Skipping most polls changes nothing but the cost of a run.
        return clock.now_ms + (0 if batches or is_overdue else 50)

    def check(self, number):
        book = self.scheduler.partitions[number].book
        self._world.model.check_counts(number, {name: each.state.waiting for name, each in book.by_target.items()})
        opened = [each._open for each in book.queues.values()]
        assert all(len(pages) < queue.MOST_OPEN for pages in opened)
        assert book.shelf.open_weight == sum(spot.weight for pages in opened for spot in pages)
        assert sum(p.book.shelf.open_weight for p in self.scheduler.partitions.values()) <= scheduler.OPEN_WEIGHT

    def forget_rate(self):
        self._tokens, self._refilled_ms = 0, 0

    def _forwards_bytes(self):
        return sum(partition.forwards.size_bytes for partition in self.scheduler.partitions.values())

    def _start(self):
        self.scheduler = scheduler.Scheduler(self._world.settings, self._world.layout, self._world.targets)
        self._untangling = Untangling(self.scheduler)
        self._futile = 0
        self.forget_rate()

    def _replay(self, mirror, log):
        while (start := mirror.bookmark.next_offset) < log.end:
            stop = min(log.end, start + self._rng.choice([1, 7, 60, 5000]))
            mirror.replay(log.read(start, stop), "changelog", stop)
            if self._world.strikes():
                log.compact(self._rng.randint(0, log.end), drop_tombstones=False)

    def _read(self):
        """Returns whether something is left to read, or to ask."""
        world, now_ms, partitions = self._world, self._world.clock.now_ms, self.scheduler.partitions
        self.scheduler.wake_ms(now_ms)
        if not world.strikes(5):
            start = min((partition.control_offset for partition in partitions.values()), default=len(world.control))
            for offset, (key, value, _) in enumerate(world.control[start:], start):
                self.scheduler.read_control(offset, key, value, now_ms)
        is_behind = False
        for number, partition in partitions.items():
            log, inbox = world.inputs[number], partition.inbox
            if not world.strikes(5):
                inbox.note_end(len(log.entries), now_ms)
            if number not in world.lagging and not self.scheduler.is_full:
                self._read_input(number)
            is_behind |= inbox.next_offset < len(log.entries) or bool(partition.forwards.size_bytes)
        return is_behind

    def _read_input(self, number):
        log, inbox = self._world.inputs[number], self.scheduler.partitions[number].inbox
        now_ms = self._world.clock.now_ms
        stop = min(log.stable_end, inbox.next_offset + self._rng.choice([1, 5, 50, 500]))
        entries = [(n, log.entries[n]) for n in range(inbox.next_offset, stop) if log.entries[n]]
        for _, sent in entries:
            sent.read_ms = now_ms
        if entries:
            rows = [(n, s.sent_ms, s.key, s.value, s.headers + s.own_headers) for n, s in entries]
            inbox.add(Records(*zip(*rows, strict=True)), now_ms)
        inbox.skip_to(stop, now_ms)

    def _read_meanwhile(self):
        """It reports no work, so that no second thread starts and a seed always runs alike."""
        for number in sorted(self.scheduler.partitions.keys() - set(self._world.lagging)):
            self._read_input(number)
        return False

    def _transact(self, batches):
        world, rng, now_ms = self._world, self._rng, self._world.clock.now_ms
        failures = self._refusals(batches)
        fault = "refused" if failures else rng.choice(FAULTS) if world.strikes() else "commit"
        world.seen[fault] += 1
        is_committed = fault in ("commit", "crash after", "doubt, committed")
        for batch in batches:
            world.model.attempted(batch)
            if is_committed:
                self._check_rate(batch, now_ms)
                world.commit(batch, self.scheduler.partitions[batch.partition])
            elif fault != "crash before":
                world.changelogs[batch.partition].abort(rng.randint(0, len(batch.changelog)))
                world.append_control(batch.control[: rng.randint(0, 2)])
            world.purged.pop(batch.partition, None)
        if fault == "commit":
            self.scheduler.committed(batches)
            for batch in batches:
                self.check(batch.partition)
        elif fault.startswith("crash"):
            self.scheduler.committed(batches[: rng.randint(0, len(batches))] if is_committed else [])
            self.crash()
        else:
            self.scheduler.aborted(batches, now_ms, [Failure(None)] if fault == "outage" else failures)
            for batch in batches if fault.startswith("doubt") else ():
                world.hand_over(batch.partition, self)

    def _refusals(self, batches):
        world = self._world
        deliveries = [delivery for batch in batches for delivery in batch.deliveries]
        if world.is_locked and any(delivery.target == "locked" for delivery in deliveries):
            return [Failure(self._rng.choice(["locked", None]), REFUSED)]
        records = [record for delivery in deliveries if delivery.target == "picky" for record in delivery.records()]
        if any(int(record.headers[0][1]) in world.poison for record in records):
            return [Failure("picky", REFUSED, of_a_record=True)]
        return []

    def _check_rate(self, batch, now_ms):
        per_ms = self._world.settings.rate_limit("slow") / 1000
        self._tokens = min(self._tokens + max(0, now_ms - self._refilled_ms) * per_ms, 100 * per_ms)
        self._tokens -= sum(len(delivery.timers) for delivery in batch.deliveries if delivery.target == "slow")
        self._refilled_ms = now_ms
        assert self._tokens > -1, "over the rate limit"
