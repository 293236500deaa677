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
    from batonpass.memory.api import SEARCH_MEMORY, Memory
    from batonpass.memory.beliefs.derivation import Belief
    from batonpass.memory.search.searcher import Hit
    from batonpass.protocol.plan import END, REJECTED
    from batonpass.runtime.workflow.pipeline import Pipeline
    from batonpass.settings import Settings
    from batonpass.step import StepInfo, current_step
    from batonpass.store.records import Event, Result, ReviewInfo, RunInfo

__all__ = [
    "END",
    "MAILBOX",
    "REJECTED",
    "SEARCH_MEMORY",
    "Agent",
    "Application",
    "BatonpassError",
    "Belief",
    "Budget",
    "Classify",
    "Client",
    "Default",
    "Event",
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
    "Result",
    "Review",
    "ReviewInfo",
    "Route",
    "RunIdTakenError",
    "RunInfo",
    "Settings",
    "SetupError",
    "StepInfo",
    "Task",
    "Tool",
    "Wait",
    "current_step",
]

_HOMES = {
    "application": "Application",
    "client": "Client",
    "connectors.instantly": "Instantly",
    "errors": "BatonpassError InputError MachineError NotFoundError NotSentError RateLimitedError RefusedError "
    "RunIdTakenError SetupError",
    "machine.definition": "Machine",
    "machine.files": "File",
    "machine.states": "Agent Budget Classify Default Key Loop Message Parallel Recall Review Route Task Tool Wait",
    "mail.mailer": "MAILBOX Letter MailAddress Mailer",
    "mail.reading": "Mail",
    "memory.api": "SEARCH_MEMORY Memory",
    "memory.beliefs.derivation": "Belief",
    "memory.search.searcher": "Hit",
    "runtime.workflow.pipeline": "Pipeline",
    "protocol.plan": "END REJECTED",
    "settings": "Settings",
    "step": "StepInfo current_step",
    "store.records": "Event Result ReviewInfo RunInfo",
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"batonpass.{module}"), name)
    raise AttributeError(f"module 'batonpass' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
