"""How something that is not the engine, such as metrics, gets to run on the engine's thread."""

from typing import TYPE_CHECKING

from confluent_kafka import Message

from delay_plugin.core.batch import Batch
from delay_plugin.wheel.timer import NEVER

if TYPE_CHECKING:
    from delay_plugin.worker.engine import Engine


class Listener:
    """Each call comes between transactions, and holds up deliveries for as long as it takes."""

    def step(self, engine: Engine, now_ms: int) -> int:
        """Called in every pass of the loop. Returns when to be called again at the latest."""
        return NEVER

    def on_control(self, engine: Engine, message: Message) -> None:
        """A record of the control topic. After a takeover, old ones may come again."""

    def on_commit(self, batches: list[Batch], now_ms: int) -> None:
        """The batches are in Kafka and on disk."""

    def on_abort(self) -> None:
        """A transaction was aborted, or is in doubt."""

    def close(self) -> None:
        """The worker is stopping."""
