"""Logs go to standard error: readable lines on a terminal, otherwise one JSON object a line."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from delay_plugin.printable import printable


def configure(**context: object) -> None:
    """Set up structlog, and route the standard library's logs, librdkafka's among them, through it.

    `context` is added to every line.
    """

    def add_context(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
        return {**context, **event}

    shared: list[Processor] = [
        add_context,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        # A plain traceback: a rich one shows local variables, and those hold passwords and payloads.
        structlog.processors.format_exc_info,
    ]
    render: list[Processor] = [structlog.processors.JSONRenderer()]
    if sys.stderr.isatty():
        render = [_escape, structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)]
    formatter = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        formatter(
            foreign_pre_chain=[structlog.stdlib.ExtraAdder(), *shared],
            processors=[formatter.remove_processors_meta, *render],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.INFO, force=True)
    # librdkafka writes debug lines only when its `debug` setting asks for them.
    logging.getLogger("librdkafka").setLevel(logging.DEBUG)
    structlog.configure(
        processors=[*shared, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
    )


def _escape(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    """Topic names, ids and broker messages must not move the cursor or forge a line."""
    return {
        key: printable(value, keep_lines=key == "exception") if isinstance(value, str) else value
        for key, value in event.items()
    }
