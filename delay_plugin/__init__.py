"""Delayed delivery for Apache Kafka: on time and exactly once."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from delay_plugin.client.asynchronous import AsyncDelayClient
    from delay_plugin.client.delivery import Delivery, read_delivery
    from delay_plugin.client.failures import SendError
    from delay_plugin.client.headers import delay_headers
    from delay_plugin.client.synchronous import DelayClient
    from delay_plugin.protocol.refusal import Refusal

__all__ = ["AsyncDelayClient", "DelayClient", "Delivery", "Refusal", "SendError", "delay_headers", "read_delivery"]

# Loaded on first use, so that a program that only builds headers never loads Kafka's library.
_MODULES = {
    "AsyncDelayClient": "client.asynchronous",
    "DelayClient": "client.synchronous",
    "Delivery": "client.delivery",
    "Refusal": "protocol.refusal",
    "SendError": "client.failures",
    "delay_headers": "client.headers",
    "read_delivery": "client.delivery",
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
