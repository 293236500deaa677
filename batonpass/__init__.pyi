from .application import Application as Application
from .client import Client as Client
from .errors import (
    BatonpassError as BatonpassError,
    InputError as InputError,
    MachineError as MachineError,
    NotFoundError as NotFoundError,
    NotSentError as NotSentError,
    RateLimitedError as RateLimitedError,
    RefusedError as RefusedError,
    RunIdTakenError as RunIdTakenError,
    SetupError as SetupError,
)
from .integrations.connectors.instantly import Instantly as Instantly
from .integrations.mail.mailer import (
    MAILBOX as MAILBOX,
    Letter as Letter,
    MailAddress as MailAddress,
    Mailer as Mailer,
)
from .integrations.mail.reading import Mail as Mail
from .machine.callees import Mcp as Mcp, Remote as Remote
from .machine.definition import Machine as Machine
from .machine.files import File as File
from .machine.messages import Message as Message
from .machine.states import (
    Agent as Agent,
    Budget as Budget,
    Call as Call,
    Classify as Classify,
    Default as Default,
    History as History,
    Key as Key,
    Loop as Loop,
    Parallel as Parallel,
    Recall as Recall,
    Review as Review,
    Route as Route,
    Staff as Staff,
    Task as Task,
    Tool as Tool,
    Wait as Wait,
)
from .memory.api import SEARCH_MEMORY as SEARCH_MEMORY, Memory as Memory
from .memory.beliefs.derivation import Belief as Belief
from .memory.search.searcher import Hit as Hit
from .protocol.plan import BACK as BACK, END as END, REJECTED as REJECTED
from .runtime.workflow.pipeline import Pipeline as Pipeline
from .settings import Settings as Settings
from .step import StepInfo as StepInfo, current_step as current_step
from .store.records import (
    Event as Event,
    Result as Result,
    ReviewInfo as ReviewInfo,
    RunInfo as RunInfo,
)
from .store.threads import ThreadMessage as ThreadMessage
