"""Watches the deployment's own topics while a worker runs, and so also whether the cluster answers."""

import threading
import time
from typing import Final

import structlog
from confluent_kafka import KafkaError, KafkaException

from delay_plugin.core.layout import Layout
from delay_plugin.errors import SetupError
from delay_plugin.kafka.clients import Admin
from delay_plugin.kafka.describe import describe
from delay_plugin.kafka.topics import MissingTopicsError, ensure_topics
from delay_plugin.settings import Settings

log = structlog.get_logger()

LOOK_EVERY_S: Final = 3.0
RETRY_S: Final = 0.5
REMIND_EVERY_S: Final = 60.0
# Whoever deleted a topic may be about to create it again, with settings of their own.
MISSING_FOR_S: Final = 10.0


class LayoutWatch(threading.Thread):
    def __init__(self, settings: Settings, admin: Admin) -> None:
        super().__init__(name="layout-watch", daemon=True)
        self._settings, self._admin = settings, admin
        self.layout: Layout | None = None
        self.error: BaseException | None = None
        self.is_connected = False
        self._stopping = threading.Event()
        self._missing_since: float | None = None
        self._past_input_ids: set[str] = set()
        self._warned_at: float | None = None

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._look()
            except KafkaException as failure:
                self._note_outage(failure.args[0].str())
            except BaseException as error:
                self.error = error
                return
            self._stopping.wait(LOOK_EVERY_S if self.is_connected and self._missing_since is None else RETRY_S)

    def has_input(self, input_id: str) -> bool:
        """Ask now whether the input topic is still the one with this id."""
        topic = self._settings.cluster.input_topic
        try:
            found = describe(self._admin, [topic], 2.0)[topic]
        except KafkaException:
            return False
        return not isinstance(found, KafkaError) and str(found.topic_id) == input_id

    def _look(self) -> None:
        is_first = self.layout is None
        create = is_first or (
            self._missing_since is not None and time.monotonic() > self._missing_since + MISSING_FOR_S
        )
        try:
            layout = ensure_topics(self._admin, self._settings, create=False, check_rights=is_first)
        except MissingTopicsError as missing:
            if not create:
                self._missing_since = self._missing_since or time.monotonic()
                return
            if not is_first and self._settings.cluster.changelog_topic in missing.topics:
                raise self._changelog_gone() from None
            layout = ensure_topics(self._admin, self._settings, check_rights=is_first)
        if self.layout and layout.changelog_id != self.layout.changelog_id:
            raise self._changelog_gone()
        # A broker that lags may still describe a deleted topic. Going back to it would read the new one twice.
        if layout.input_id in self._past_input_ids:
            return
        if self.layout and layout.input_id != self.layout.input_id:
            self._past_input_ids.add(self.layout.input_id)
        if self._warned_at is not None:
            log.info("Kafka answers again")
        self.layout, self.is_connected, self._missing_since, self._warned_at = layout, True, None, None

    def _changelog_gone(self) -> SetupError:
        return SetupError(
            f"Topic {self._settings.cluster.changelog_topic} was deleted while this worker ran. The state folder may "
            "be the last copy of its timers, and was left as it is. See the runbook."
        )

    def _note_outage(self, error: str) -> None:
        self.is_connected = False
        if self._warned_at is None or time.monotonic() > self._warned_at + REMIND_EVERY_S:
            self._warned_at = time.monotonic()
            log.warning("waiting for Kafka", servers=self._settings.cluster.bootstrap_servers, error=error)
