"""The checker passes a true history, and names what is wrong with each doctored one."""

import pytest

from chaos.checker import Audit, Entry, History


class Story(History):
    def send(self, value, at_ms, **delay):
        headers = {"delay-" + name.replace("_", "-"): str(text) for name, text in ({"target": "out"} | delay).items()}
        self.sent.append(Entry("in", 0, len(self.sent), at_ms, b"k", value, headers))
        self.acked_ms[value] = at_ms + 10

    def deliver(self, value, due_ms, **headers):
        headers = {"delayed-due": str(due_ms), "delayed-delivery-id": f"{value}{due_ms}"} | {
            f"delayed-{name}": text for name, text in headers.items()
        }
        self.delivered.append(Entry("out", 0, len(self.delivered), due_ms + 5, b"k", value, headers))

    def refuse(self, value, code, at_ms=0):
        self.letters.append(Entry("dlq", 0, len(self.letters), at_ms, b"k", value, {"delayed-error": code}))

    def take(self, value):
        delivery = next(delivery for delivery in self.delivered if delivery.value == value)
        self.delivered.remove(delivery)
        return delivery

    def change(self, value, headers=(), **fields):
        index = [delivery.value for delivery in self.delivered].index(value)
        old = self.delivered[index]
        self.delivered[index] = old._replace(headers=old.headers | dict(headers), **fields)


@pytest.fixture
def story():
    story = Story(["out"])
    story.send(b"slow", 0, ms=9000)
    story.send(b"tied", 0, until=9000)
    story.send(b"quick", 0, ms=4000)
    story.send(b"cancelled", 0, ms=20_000, id="a")
    story.send(b"replaced", 0, ms=21_000, id="b")
    story.send(b"missed", 0, ms=500, id="c")
    story.send(b"series", 0, every="10000ms", count=2, id="d")
    story.send(b"stale", 0, ms=10, expire_after="100ms")
    story.send(b"stray", 0, ms=10, target="forbidden")
    story.send(b"cancel", 100, action="cancel", id="a")
    story.send(b"replacement", 100, action="replace", ms=900, id="b")
    story.send(b"late cancel", 100, action="cancel", id="c")
    story.send(b"resend", 200, ms=0, id="a")
    story.deliver(b"missed", 500, id="c")
    story.deliver(b"replacement", 1000, id="b")
    story.deliver(b"quick", 4000)
    story.deliver(b"slow", 9000)
    story.deliver(b"tied", 9000)
    story.deliver(b"series", 10_000, id="d")
    story.deliver(b"series", 20_000, id="d")
    story.refuse(b"stale", "expired", 500)
    story.refuse(b"stray", "target-not-allowed")
    story.refuse(b"late cancel", "already-delivered")
    story.refuse(b"resend", "duplicate")
    return story


def test_a_true_history_passes_and_every_record_has_one_outcome(story):
    audit = Audit(story)
    assert audit.problems == []
    assert audit.outcomes.total() == len(story.sent)


DOCTORED = {
    "a delivery missing": ("lost", lambda s: s.take(b"quick")),
    "a replacement missing": ("lost", lambda s: s.take(b"replacement")),
    "an occurrence missing": ("lost", lambda s: s.take(b"series")),
    "a dead letter missing": ("lost", lambda s: s.letters.pop()),
    "an expiry missing": ("lost", lambda s: s.letters.pop(0)),
    "a delivery twice": ("repeated", lambda s: s.delivered.append(s.delivered[-3])),
    "an occurrence too many": ("repeated", lambda s: s.deliver(b"series", 30_000, id="d")),
    "a dead letter twice": ("repeated", lambda s: s.refuse(b"stray", "target-not-allowed")),
    "delivered and dead-lettered": ("repeated", lambda s: s.refuse(b"quick", "target-rejected")),
    "a resend delivered": ("repeated", lambda s: s.deliver(b"resend", 200, id="a")),
    "one millisecond early": ("early", lambda s: s.change(b"quick", at_ms=3999)),
    "early, with a false due time": ("early", lambda s: s.change(b"quick", {"delayed-due": "3000"}, at_ms=3001)),
    "early, then aborted": ("early", lambda s: s.aborted.append(s.delivered[0]._replace(at_ms=1))),
    "expired too soon": ("early", lambda s: s.letters.append(s.letters.pop(0)._replace(at_ms=50))),
    "a series that drifts": ("wrong due time", lambda s: s.change(b"series", {"delayed-due": "10003"})),
    "a tie reversed": ("out of order", lambda s: s.delivered.insert(4, s.take(b"slow"))),
    "overtaken though read in time": ("out of order", lambda s: s.delivered.insert(3, s.take(b"quick"))),
    "a cancel ignored": ("delivered after a timely cancel", lambda s: s.deliver(b"cancelled", 20_000, id="a")),
    "a replace ignored": ("delivered after a timely cancel", lambda s: s.deliver(b"replaced", 21_000, id="b")),
    "another key": ("altered", lambda s: s.change(b"quick", key=b"other")),
    "from nowhere": ("invented", lambda s: s.deliver(b"ghost", 1)),
}


@pytest.mark.parametrize(("kind", "doctor"), DOCTORED.values(), ids=DOCTORED)
def test_a_doctored_history_fails(story, kind, doctor):
    doctor(story)
    assert kind in {found for found, _ in Audit(story).problems}
