"""Logging for batonpass's own processes: readable on a terminal, JSON elsewhere."""

import logging
import os
import sys

import structlog
from structlog.typing import EventDict, Processor

from batonpass.errors import SetupError

# Libraries that log requests' URLs, or a failed activity's exception, which may quote a prompt.
_QUIET = (
    "httpx",
    "httpx2",
    "openai",
    "anthropic",
    "alembic",
    "chromadb",
    "huggingface_hub",
    "temporalio.activity",
)


def _escape(_logger: object, _level: str, entry: EventDict) -> EventDict:
    """Escapes control codes, so that names and ids from outside cannot steer a terminal."""
    return {
        name: repr(value) if isinstance(value, str) and not value.isprintable() else value
        for name, value in entry.items()
    }


def _renderers(terminal: bool) -> list[Processor]:
    if not terminal:
        return [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    console = structlog.dev.ConsoleRenderer(
        exception_formatter=structlog.dev.plain_traceback, pad_event_to=16
    )
    return [_escape, console]


def configure(default_level: str = "info") -> None:
    level = (os.environ.get("BATONPASS_LOG_LEVEL") or default_level).upper()
    if level not in logging.getLevelNamesMapping():
        raise SetupError(f"BATONPASS_LOG_LEVEL is {level!r}. Use debug, info, warning or error.")
    terminal = sys.stderr.isatty()
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%H:%M:%S" if terminal else "iso", utc=not terminal),
    ]
    render = _renderers(terminal)
    formatter = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler()
    handler.setFormatter(
        formatter(foreign_pre_chain=shared, processors=[formatter.remove_processors_meta, *render])
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("batonpass").setLevel(level)
    for name in _QUIET:
        logging.getLogger(name).setLevel(logging.ERROR)
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *shared, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
