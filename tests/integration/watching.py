"""A `TargetWatch` for tests."""

from contextlib import contextmanager

from helpers import now_ms, wait_for

from delay_plugin.kafka.targets import TargetWatch
from delay_plugin.settings import Settings


class Watch(TargetWatch):
    def first(self, topic):
        return wait_for(f"a look at {topic}", lambda: self.get(topic))

    def fresh(self, topic):
        asked_ms = now_ms()
        self.refresh([topic])
        return self.until(topic, lambda target: target.checked_ms > asked_ms)

    def becomes(self, topic, health):
        return self.until(topic, lambda target: target.health is health)

    def until(self, topic, holds):
        return wait_for(f"a change of {topic}", lambda: (target := self.get(topic)) and holds(target) and target)


@contextmanager
def watching(cluster, **options):
    watch = Watch(Settings(cluster, ("*",), **options))
    watch.start()
    try:
        yield watch
    finally:
        watch.stop()
        watch.join()
