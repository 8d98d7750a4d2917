"""Logs as one JSON object a line, or as plain text on a terminal."""

import logging
import sys

import structlog

log = structlog.wrap_logger(
    logging.getLogger("fusewire"),
    processors=[structlog.stdlib.filter_by_level, structlog.stdlib.render_to_log_kwargs],
    wrapper_class=structlog.stdlib.BoundLogger,
)


def configure_logs(level: str) -> None:
    """Sends every library's records to standard error in one form. Both forms escape what callers wrote."""
    plain = structlog.dev.ConsoleRenderer(repr_native_str=True)
    formatter = structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=[
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.stdlib.add_log_level,
            structlog.stdlib.ExtraAdder(),
            _without_colours,
            structlog.processors.format_exc_info,
        ],
        processor=plain if sys.stderr.isatty() else structlog.processors.JSONRenderer(),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for name in ("fusewire", "engine", "uvicorn.error"):
        logging.getLogger(name).setLevel(level.upper())
    logging.captureWarnings(True)


def _without_colours(_: object, __: str, event: structlog.typing.EventDict) -> structlog.typing.EventDict:
    event.pop("color_message", None)  # uvicorn's second copy of a message
    return event
