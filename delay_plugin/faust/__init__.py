"""Delayed delivery in a Faust app. Needs the extra `faust`."""

from delay_plugin.faust.delay import Delay

__all__ = ["Delay"]
