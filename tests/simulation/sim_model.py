"""The contract as plain dicts. It is shown each committed batch, and objects to whatever the contract forbids."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from sim_workload import Sent

from delay_plugin.core.target import Health


@dataclass(eq=False)
class Waiting:
    sent: Sent
    # Before jitter. Of a repeating timer, the first occurrence that has not fired.
    due_ms: int
    delivered: int = 0
    shift_ms: int | None = None
    # The latest (due time, uid) with its key that went while it waited.
    passed: tuple = (0, 0)


def _uid(record):
    return int(dict(record.headers)["uid"])


class Model:
    def __init__(self, settings, targets, seen):
        self._settings, self._targets, self._seen = settings, targets, seen
        # By partition, then by uid or identity.
        self.waiting = defaultdict(dict)
        self._named = defaultdict(dict)
        self._ended = defaultdict(dict)
        # By identity: the last stray cancel or replace that was sent.
        self._superseded_by = {}
        self._delivery_ids, self._committed_ids = {}, set()
        # By partition: when it last committed, and since when each target has had a backlog that is being worked off.
        self._backlogs = {}

    def timers(self):
        return [timer for waiting in self.waiting.values() for timer in waiting.values()]

    def sent(self, sent):
        if sent.is_stray and sent.action != "schedule":
            self._superseded_by[sent.identity] = sent.uid

    def attempted(self, batch):
        for delivery in batch.deliveries:
            for record in delivery.records():
                timer = self.waiting[batch.partition].get(_uid(record))
                attempt = _uid(record), timer.delivered if timer else 0
                delivery_id = dict(record.headers)["delayed-delivery-id"]
                assert self._delivery_ids.setdefault(attempt, delivery_id) == delivery_id, "a redo has another id"

    def committed(self, batch, now_ms, admitted, unadmitted, purged, paused):
        letters = defaultdict(list)
        for letter in batch.letters:
            letters[_uid(letter)].append(letter)
        for sent in admitted:
            self._admit(sent, letters)
        waiting = self.waiting[batch.partition]
        for timer in [timer for timer in waiting.values() if timer.sent.target in purged]:
            if letters[timer.sent.uid] or not self.is_doomed(timer):
                self._expect_letter(timer.sent, "purged", letters)
            self._end(timer, None)
        for uid, letter in [(uid, letter) for uid, some in letters.items() for letter in some]:
            assert uid in waiting, f"a dead letter for a record that does not wait: {letter}"
            self._give_up(waiting[uid], letter, now_ms)
        until_ms = now_ms - now_ms % self._settings.tick_ms
        last_ms, since_ms = self._backlogs.get(batch.partition, (0, {}))
        since_ms = since_ms if 0 <= now_ms - last_ms < 1000 else {}
        for delivery in batch.deliveries:
            assert delivery.target not in paused, "delivered to a paused target"
            assert self._targets.health(delivery.target) is Health.READY, "sent to a target that is known to be down"
            for record in delivery.records():
                assert _uid(record) in waiting, f"delivered twice, or after a cancel: {record}"
                timer = waiting[_uid(record)]
                assert delivery.target == timer.sent.target
                self._deliver(timer, record, now_ms, since_ms.get(delivery.target, until_ms), unadmitted)
        behind = {timer.sent.target for timer in waiting.values() if timer.due_ms <= until_ms}.difference(paused)
        self._backlogs[batch.partition] = now_ms, {target: since_ms.get(target, until_ms) for target in behind}

    def check_counts(self, partition, counts):
        timers = self.waiting[partition].values()
        most = Counter(timer.sent.target for timer in timers)
        least = Counter(timer.sent.target for timer in timers if not self.is_doomed(timer))
        assert least <= Counter(counts) <= most, f"partition {partition} counts {counts}, not {dict(most)}"

    def strays_have_arrived(self):
        for timer in filter(self.is_doomed, self.timers()):
            self._end(timer, None)

    def clock_went_back(self):
        for timer in self.timers():
            timer.passed = (0, 0)

    def is_doomed(self, timer):
        return timer.sent.is_stray and self._superseded_by.get(timer.sent.identity, -1) > timer.sent.uid

    def _admit(self, sent, letters):
        timer = self._named[sent.partition].get(sent.identity)
        codes = [dict(letter.headers)["delayed-error"].decode() for letter in letters[sent.uid]]
        refusal = sent.refusal
        if self._targets.health(sent.target) is Health.REJECTED and refusal not in ("bad-header", "too-far"):
            # A cancel or replace may go through all the same. It must if its timer waits.
            if sent.action == "schedule" or (not timer and "target-rejected" in codes):
                refusal = "target-rejected"
            elif refusal not in codes:
                refusal = None
        if refusal:
            self._expect_letter(sent, refusal, letters)
            return
        how, at_ms, is_sure = self._ended[sent.partition].get(sent.identity, (None, 0, True))
        forgotten_ms = at_ms + self._settings.dedup_window_ms
        how = how if sent.sent_ms < forgotten_ms else None
        # A clock that ran ahead may have ended the window early.
        is_sure = not how or (is_sure and sent.highest_ms < forgotten_ms)
        if sent.action == "cancel":
            if timer:
                self._end(timer, ("cancelled", sent.sent_ms, True))
            elif how == "delivered" and ((is_sure and not sent.is_stray) or codes):
                self._expect_letter(sent, "already-delivered", letters)
            elif not how or not is_sure:
                at_ms = max(sent.sent_ms, at_ms) if how else sent.sent_ms
                self._ended[sent.partition][sent.identity] = "cancelled", at_ms, is_sure
        elif sent.action == "schedule" and (timer or (how and (is_sure or "duplicate" in codes))):
            self._expect_letter(sent, "duplicate", letters)
        else:
            if timer:
                self._end(timer, None)
            timer = self.waiting[sent.partition][sent.uid] = Waiting(sent, sent.due_ms)
            if sent.id:
                self._named[sent.partition][sent.identity] = timer

    def _expect_letter(self, sent, code, letters):
        assert len(letters[sent.uid]) == 1, f"no {code} letter for {sent}"
        self._check_letter(sent, letters.pop(sent.uid)[0], code)

    def _check_letter(self, sent, letter, code):
        added = dict(letter.headers)
        assert (added["delayed-error"].decode(), added["delayed-source"].decode()) == (code, sent.source), sent
        assert letter.key == sent.key
        assert letter.value == sent.value or b"Left out" in added["delayed-error-message"]
        assert [header for header in letter.headers if header[0][:8] != "delayed-"] == sent.headers + sent.own_headers
        self._seen[code] += 1

    def _give_up(self, timer, letter, now_ms):
        sent, added = timer.sent, dict(letter.headers)
        due_ms, code = int(added["delayed-due"]), added["delayed-error"].decode()
        self._check_letter(sent, letter, code)
        if code == "expired":
            assert now_ms - due_ms > sent.expire_after_ms, f"expired too soon: {sent}"
        else:
            assert code == "target-rejected"
            is_rejected = self._targets.health(sent.target) is Health.REJECTED
            assert is_rejected or sent.is_poison or sent.target == "locked", f"harmed by another: {sent}"
            assert now_ms - due_ms >= self._settings.retry_for_ms, f"given up too soon: {sent}"
            self._seen["given up"] += 1
        self._fire(timer, due_ms, None)

    def _deliver(self, timer, record, now_ms, back_ms, unadmitted):
        sent, added = timer.sent, dict(record.headers[2:])
        due_ms, until_ms = int(added.pop("delayed-due")), now_ms - now_ms % self._settings.tick_ms
        assert due_ms <= until_ms, f"early: {sent}"
        assert (record.key, record.value, record.headers[:2]) == (sent.key, sent.value, sent.own_headers)
        assert added["delayed-delivery-id"] not in self._committed_ids, "a delivery id was used twice"
        self._committed_ids.add(added.pop("delayed-delivery-id"))
        assert added == ({"delayed-id": sent.id.encode()} if sent.id else {})
        assert sent.expire_after_ms is None or now_ms - due_ms <= sent.expire_after_ms, f"expired: {sent}"
        for later, is_read in unadmitted:
            if sent.id and later.identity == sent.identity and later.action != "schedule":
                assert later.highest_ms >= due_ms - 1000, f"a timely {later.action} lost: {sent}"
            if is_read and not later.id and not later.refusal and later.identity[:2] == sent.identity[:2]:
                assert not later.read_ms < later.due_ms < due_ms - later.jitter_ms, f"{sent} overtook {later}"
        self._check_order(timer, (due_ms, sent.uid))
        timer.delivered += 1
        self._seen["repeated" if timer.delivered > 1 else "delivered"] += 1
        self._fire(timer, due_ms, ("delivered", now_ms, True))
        if sent.every_ms and sent.uid in self.waiting[sent.partition]:
            # A backlog that comes within a second of the last one is the same downtime's.
            assert timer.due_ms + timer.shift_ms > back_ms - 1000, f"not the latest missed occurrence: {sent}"

    def _check_order(self, timer, place):
        assert timer.passed < place, f"out of order: {timer}"
        for other in self.waiting[timer.sent.partition].values():
            sent = other.sent
            if sent.key != timer.sent.key or sent.target != timer.sent.target or other is timer:
                continue
            if sent.every_ms:
                other.passed = max(other.passed, place)
            elif not sent.is_poison and not self.is_doomed(other):
                assert (other.due_ms + sent.jitter_ms, sent.uid) > place, f"{timer} overtook {other}"

    def _fire(self, timer, due_ms, ending):
        sent = timer.sent
        shift_ms = (due_ms - timer.due_ms) % sent.every_ms if sent.every_ms else due_ms - timer.due_ms
        assert due_ms >= timer.due_ms and shift_ms <= sent.jitter_ms, f"due at {due_ms}: {timer}"
        assert timer.shift_ms in (None, shift_ms), f"drifted: {timer}"
        if sent.every_ms:
            last_ms = sent.end_ms or float("inf")
            assert due_ms - shift_ms <= last_ms, f"past its end: {timer}"
            timer.due_ms, timer.shift_ms = due_ms - shift_ms + sent.every_ms, shift_ms
            if timer.delivered != sent.count and timer.due_ms <= last_ms:
                return
        self._end(timer, ending)

    def _end(self, timer, ending):
        sent = timer.sent
        del self.waiting[sent.partition][sent.uid]
        if sent.id:
            del self._named[sent.partition][sent.identity]
            self._ended[sent.partition][sent.identity] = ending or (None, 0, True)
