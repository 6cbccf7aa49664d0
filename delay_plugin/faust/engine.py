"""The worker as a service of a Faust app.

It runs in a child process: a thread would share the GIL with the agents, and each would make the other late.
"""

import asyncio
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from faust.auth import SASLCredentials
from faust.types import AppT
from mode import Service

from delay_plugin.errors import SetupError
from delay_plugin.faust import child
from delay_plugin.kafka.oauth import NamedCallback
from delay_plugin.settings import Cluster, Settings

_WATCH_S = 0.2
_STOP_S = 10


class EngineError(Exception):
    """The engine ended while the app was running."""


def cluster_of(app: AppT, name: str, kafka: Mapping[str, Any], oauth_callback: str | None) -> Cluster:
    """The app's brokers and credentials, as librdkafka takes them."""
    credentials = app.conf.broker_credentials
    if isinstance(credentials, SASLCredentials):
        kafka = {
            "security.protocol": credentials.protocol.value,
            "sasl.mechanism": credentials.mechanism.value,
            "sasl.username": credentials.username,
            "sasl.password": credentials.password,
            **kafka,
        }
    elif (credentials or app.conf.ssl_context) and "security.protocol" not in kafka:
        raise SetupError(
            "The engine cannot use the app's SSLContext, token provider or Kerberos credentials. Give run_engine the "
            "same as librdkafka settings: kafka={'security.protocol': 'SSL', 'ssl.ca.location': 'ca.pem'}."
        )
    servers = ",".join(f"{url.host_subcomponent or '127.0.0.1'}:{url.port or 9092}" for url in app.conf.broker_producer)
    return Cluster(servers, name, dict(kafka), NamedCallback(oauth_callback) if oauth_callback else None)


def engine_service(app: AppT, settings: Callable[[], Settings]) -> type[Service]:
    class DelayEngine(Service):
        _process: subprocess.Popen[bytes] | None = None

        async def on_start(self) -> None:
            if app.client_only or app.producer_only:
                return
            # Through a pipe, since arguments and the environment would show passwords.
            message = pickle.dumps(sys.path) + pickle.dumps(settings())
            # In a session of its own, so that Ctrl-C stops it by way of the app and is not taken for a failure.
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", child.__file__], stdin=subprocess.PIPE, bufsize=0, start_new_session=True
            )
            if process.stdin:
                # If it has ended already, the watch says so.
                with suppress(BrokenPipeError):
                    process.stdin.write(message)
            self.add_future(self._watch(process))

        async def _watch(self, process: subprocess.Popen[bytes]) -> None:
            while not self.should_stop:
                if (status := process.poll()) is not None and not app.should_stop:
                    await app.crash(EngineError(f"the delay engine ended with status {status}; its log says why"))
                    return
                await self.sleep(_WATCH_S)

        async def on_stop(self) -> None:
            if (process := self._process) is None:
                return
            if process.stdin:
                process.stdin.close()
            # A process that the app forked holds the pipe open.
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(process.wait, _STOP_S)
            process.kill()

    return DelayEngine
