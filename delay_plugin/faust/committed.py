"""Makes a Faust app a sound reader of topics that are written in transactions.

Faust reads with `read_committed` only under `exactly_once`, which changes much else, and has no setting for it alone.
"""

from typing import Any

from faust.transport.drivers import aiokafka as driver
from faust.types import AppT

from delay_plugin.errors import SetupError


class _Thread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: driver.Transport) -> Any:
        consumer = super()._create_worker_consumer(transport)
        # aiokafka reads this when the consumer starts. The extra pins both libraries.
        consumer._isolation_level = "read_committed"
        return consumer


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> driver.AIOKafkaConsumerThread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)


def read_committed(app: AppT) -> None:
    """Takes effect once the app is configured, so that `config_from_object` may still follow."""
    if app.configured:
        _install(app)
    else:
        app.on_after_configured.connect(_install)


def _install(app: Any, /, *_: object, **__: object) -> None:
    if not all(isinstance(transport, driver.Transport) for transport in (app.transport, app.producer_transport)):
        raise SetupError("Use a kafka:// broker URL. Faust's other drivers drop headers, which timers are made of.")
    if app._consumer is not None and not isinstance(app._consumer, _Consumer):
        raise SetupError("The app's consumer exists already. Call Delay(app) right after faust.App(...).")
    app.transport.Consumer = _Consumer
