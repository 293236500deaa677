"""Durable multi-agent pipelines on Temporal that remember the user and know when to ask a person.

Names are imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from batonpass.application import Application
    from batonpass.client import Client
    from batonpass.connectors.instantly import Instantly
    from batonpass.errors import (
        BatonpassError,
        InputError,
        MachineError,
        NotFoundError,
        NotSentError,
        RateLimitedError,
        RefusedError,
        RunIdTakenError,
        SetupError,
    )
    from batonpass.machine.definition import Machine
    from batonpass.machine.files import File
    from batonpass.machine.states import (
        END,
        REJECTED,
        Agent,
        Budget,
        Classify,
        Default,
        Key,
        Loop,
        Message,
        Parallel,
        Recall,
        Review,
        Route,
        Task,
        Tool,
        Wait,
    )
    from batonpass.mail.mailer import MAILBOX, Letter, MailAddress, Mailer
    from batonpass.mail.reading import Mail
    from batonpass.memory.api import RECALL, Memory
    from batonpass.memory.search import Hit
    from batonpass.runtime.pipeline import Pipeline
    from batonpass.settings import Settings
    from batonpass.step import current_step

__all__ = [
    "END",
    "MAILBOX",
    "RECALL",
    "REJECTED",
    "Agent",
    "Application",
    "BatonpassError",
    "Budget",
    "Classify",
    "Client",
    "Default",
    "File",
    "Hit",
    "InputError",
    "Instantly",
    "Key",
    "Letter",
    "Loop",
    "Machine",
    "MachineError",
    "Mail",
    "MailAddress",
    "Mailer",
    "Memory",
    "Message",
    "NotFoundError",
    "NotSentError",
    "Parallel",
    "Pipeline",
    "RateLimitedError",
    "Recall",
    "RefusedError",
    "Review",
    "Route",
    "RunIdTakenError",
    "Settings",
    "SetupError",
    "Task",
    "Tool",
    "Wait",
    "current_step",
]

# Lightest first: a name comes from the first of these that has it.
_MODULES = (
    "errors",
    "step",
    "machine.states",
    "machine.files",
    "machine.definition",
    "settings",
    "runtime.pipeline",
    "memory.api",
    "client",
    "mail.reading",
    "mail.mailer",
    "application",
    "connectors.instantly",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            if (found := vars(import_module(f"batonpass.{module}")).get(name)) is not None:
                return found
    raise AttributeError(f"module 'batonpass' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
