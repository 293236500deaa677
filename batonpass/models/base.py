"""What the engine asks of a model, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from batonpass.protocol.values import Json, encode


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Json]


@dataclass(frozen=True)
class ToolCall:
    """A model's request to call a tool."""

    tool: str
    arguments: Json
    id: str = ""


@dataclass(frozen=True)
class Attachment:
    media_type: str
    content: bytes


@dataclass(frozen=True)
class Turn:
    """One message. An assistant's may hold `calls`, and a tool's answers the one in `calls`."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    original: str | None = None  # `Reply.original`, if the model being asked made this turn.
    # The next prompt will not have this turn in this place, so a cache should end before it.
    passing: bool = False


@dataclass(frozen=True)
class Request:
    name: str  # The state's name, which also names the schema.
    system: str
    turns: tuple[Turn, ...]
    schema: dict[str, Json] | None  # None for plain text.
    tools: tuple[ToolSpec, ...] = ()
    settings: dict[str, Json] = field(default_factory=dict)
    # Tools that earlier turns may have called, and this one may not.
    spent_tools: tuple[ToolSpec, ...] = ()
    # Called with each piece of the answer's text as it arrives.
    on_text: Callable[[str], None] | None = None

    @property
    def text(self) -> str:
        """Every word of the prompt."""
        parts = [self.system]
        for turn in self.turns:
            text = turn.text
            if turn.role == "assistant" and turn.calls:
                text += encode([call.arguments for call in turn.calls])
            parts.append(text)
        return "\n\n".join(parts)


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    truncated: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    # The mean log-probability of its tokens, where the model gives them.
    likelihood: float | None = None
    cached_tokens: int = 0  # Among the input tokens.
    reasoning_tokens: int = 0  # Among the output tokens.
    priced: bool = True
    # A reply with calls as its provider wants it back: thinking, signatures and all.
    original: str | None = None
    refusal: str | None = None  # The provider's words, if the model or a filter refused.
    cache_written_tokens: int = 0  # Among the input tokens.
    model: str | None = None  # As the provider names the one that answered.


class CallError(Exception):
    """A failed call to a model or a service, classified by what should happen next.

    `transient` failures are tried again and count against the breaker. `pause` is how long the
    provider asked us to stay away. A call `in_doubt` may have acted before it failed.
    """

    def __init__(
        self, cause: str, message: str, *, transient: bool, pause: float = 0, in_doubt: bool = False
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.transient = transient
        self.pause = pause
        self.in_doubt = in_doubt


class Model(Protocol):
    async def check(self) -> None:
        """Raises `SetupError` if the model could never answer, without calling it."""

    async def prepare(self) -> None:
        """Does any slow start-up, which no request's timeout should have to cover."""

    async def ask(self, request: Request) -> Reply:
        """Makes exactly one request, or raises `CallError`."""

    async def close(self) -> None: ...
