"""What a Task or a tool may call besides a function or a workflow class."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from pydantic import BaseModel

from batonpass.errors import MachineError

Headers = Mapping[str, str]


@dataclass(frozen=True)
class Remote:
    """An activity that another Temporal worker serves, in any language.

    Args:
        name: The activity's name.
        task_queue: The queue that the other worker polls.
        returns: The type of the activity's result.
        takes: For a tool, the Pydantic model of the activity's one argument.
        description: For a tool, what the model is told that it does.
    """

    name: str
    _: KW_ONLY
    task_queue: str
    returns: Any = Any
    takes: type[BaseModel] | None = None
    description: str = ""

    def __post_init__(self) -> None:
        if not all(isinstance(name, str) and name.strip() for name in (self.name, self.task_queue)):
            raise MachineError("A Remote needs its activity's name, and a `task_queue`.")


@dataclass(frozen=True)
class Mcp:
    """An MCP server's tools. `server["name"]` is one of them.

    Give either `command` or `url`.

    Args:
        name: Your name for the server. It is all that a plan records of these options.
        command: The program that the worker starts, as a list of words.
        url: The address of a server that speaks Streamable HTTP.
        env: What to add to the minimal environment that `command` gets.
        headers: The headers for `url`, or a function that returns them for each request.
        shared: All users have one session, in place of one each.
        max_sessions: How many users may have a session at once, in each worker.
    """

    name: str
    _: KW_ONLY
    command: Sequence[str] | None = None
    url: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers: Headers | Callable[[], Headers | Awaitable[Headers]] = field(
        default_factory=dict, repr=False
    )
    shared: bool = False
    max_sessions: int | None = None
    tool: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z][\w-]{0,30}", self.name, re.ASCII):
            raise MachineError(
                f"Mcp({self.name!r}): use up to 31 letters, digits, '_' and '-' for its name."
            )
        if bool(self.command) == bool(self.url) or isinstance(self.command, str):
            raise MachineError(
                f"Mcp({self.name!r}) needs either `command`, a list of words, or `url`."
            )
        is_count = isinstance(self.max_sessions, int) and self.max_sessions > 0
        if self.max_sessions is not None and not is_count:
            raise MachineError(f"Mcp({self.name!r}): `max_sessions` is a whole number above 0.")

    def __getitem__(self, tool: str) -> "Mcp":
        if not isinstance(tool, str) or not tool:
            raise MachineError(f"{self.name}[...] takes a tool's name.")
        return replace(self, tool=tool)
