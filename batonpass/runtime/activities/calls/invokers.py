"""An invoker makes the call to one kind of callee.

Here are those for a function and for an MCP server's tool.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import Connection

from batonpass.errors import InputError
from batonpass.machine import codec
from batonpass.machine.compile.typecheck import is_model
from batonpass.models.base import CallError
from batonpass.protocol.plan import Calling
from batonpass.protocol.results import Kept, Unchecked, Unusable, Valid
from batonpass.protocol.values import reveal
from batonpass.runtime.activities import outputs, values
from batonpass.runtime.activities.attempts import as_failure
from batonpass.runtime.activities.calls import origins
from batonpass.runtime.activities.calls.arguments import Arguments
from batonpass.runtime.activities.calls.invoke import bound, invoke
from batonpass.runtime.activities.calls.keys import idempotency_key
from batonpass.runtime.activities.calls.results import Raised, Result, Returned
from batonpass.runtime.activities.calls.running import Running
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.mcp.results import ToolFailure
from batonpass.runtime.activities.mcp.servers import ReadyCall
from batonpass.store.claims import Effect, LedgerEntry
from batonpass.store.ledger import Claim

_NEW_SESSION = (
    "This call was made in a new session. Whatever the server kept only for the last one is gone."
)


@dataclass
class Invoker(ABC):
    context: StepContext
    running: Running
    arguments: Arguments

    @property
    def calling(self) -> Calling:
        assert self.context.step.calling is not None
        return self.context.step.calling

    @property
    def has_effect(self) -> bool:
        return self.calling.effect != "none"

    async def follow(self) -> Result | None:
        """What has become of a call that somebody else is making for this visit, if there is one."""
        return None

    def adjust(self, effect: Effect) -> Effect:
        """The effect, on the terms that suit this kind of callee."""
        return effect

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        """Holds what the call needs. Raises if it could not be made, so that nothing is claimed."""
        yield

    @property
    def notice(self) -> str | None:
        """What must be known beside the result, or the error."""
        return None

    def on_claim(self, connection: Connection, claim: Claim) -> None:
        """Writes whatever must be stored together with the claim."""
        return

    @abstractmethod
    async def call(self, finding: LedgerEntry | None) -> Result: ...

    async def look_up(self, finding: LedgerEntry) -> Returned | Raised | None:
        """None if the step's `lookup` says that the effect has not happened."""
        lookup = bound(self.context.code.activity(self.calling.lookup or ""), self.arguments.typed)
        found = []

        async def keep_if_any(result: Any) -> Kept:
            found.append(result)
            return await self.keep(result)

        await self.running.enter(idempotency_key(self.context.job, finding))
        result = await invoke(lookup, self.context.step.timeout, keep_if_any)
        return None if found and found[0] is None else result

    async def keep(self, result: Any) -> Kept:
        """It must never raise, for the effect has happened."""
        context, kind = self.context, type(result)
        try:
            if is_model(kind) and codec.may_change(kind):
                needed = context.plan.given_to_code(context.step.name)
                written = await values.checking(
                    kind, result, partial(values.write, kind, result, needed)
                )
            else:
                written = values.write(Any, result, set())
        except InputError as error:
            return Unusable(str(error))
        except CodeError as error:
            return Unusable(str(error), error.cause)
        done = codec.validators_run(result)
        is_secondhand = context.plan.traces and self.running.is_secondhand
        try:
            valid = await outputs.validate(context, written, done)
        except (InputError, CodeError):  # Once its type is mended, a retry can use it.
            return Unchecked(written, done, is_secondhand)
        return Unchecked(valid, codec.ALL, secondhand=True) if is_secondhand else Valid(valid)

    async def trace(self) -> origins.Trace:
        """Where nobody has listed the parameters, a name that fits no argument may be misspelt, so
        all are targets.
        """
        arguments, named, parameters = (
            self.arguments.written,
            self.calling.targets,
            self.calling.takes,
        )
        if (
            named
            and "properties" not in parameters
            and not any(path.partition(".")[0] in arguments for path in named)
        ):
            named = list(arguments)
        return await origins.trace(
            self.context, origins.Subject(arguments, named, parameters), arguments
        )


@dataclass
class FunctionInvoker(Invoker):
    function: Callable[..., Any]

    async def call(self, finding: LedgerEntry | None) -> Result:
        await self.running.enter(idempotency_key(self.context.job, finding))
        result = await invoke(
            bound(self.function, self.arguments.typed), self.context.step.timeout, self.keep
        )
        # Frameworks catch what their tools raise.
        return await self.running.inner.ending() or result


@dataclass
class McpInvoker(Invoker):
    _ready: ReadyCall | None = None

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        job = self.context.job
        async with self.context.services.servers.ready(
            job.step, job.run, job.visit.attempt.waited
        ) as self._ready:
            yield

    @property
    def notice(self) -> str | None:
        return _NEW_SESSION if self._ready and self._ready.is_in_new_session else None

    async def call(self, finding: LedgerEntry | None) -> Result:
        assert self._ready is not None
        try:
            answer = await self._ready.make(reveal(self.arguments.written))
        except CallError as error:
            return Raised(as_failure(error))
        if not isinstance(answer, ToolFailure):
            return Returned(await self.keep(answer))
        is_worth_a_retry = answer.may_pass and self.calling.effect != "unrepeatable"
        cause = "task_failed" if answer.may_pass else "task_refused"
        return Raised(
            as_failure(CallError(cause, answer.text, transient=is_worth_a_retry)), is_an_answer=True
        )
