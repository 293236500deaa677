"""Invokers, each of which makes the call to one kind of callee.

The base class is here, with the invokers for a function and for an MCP server's tool.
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
        """What has become of a call that a carrier or a child is making for this visit, if any."""
        return None

    def adjust(self, effect: Effect) -> Effect:
        """The effect, on the terms that suit this kind of callee."""
        return effect

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        """Holds what the call needs. Raises before anything is claimed, if it cannot be made."""
        yield

    @property
    def notice(self) -> str | None:
        """What the caller must be told beside the result or the error, if anything."""
        return None

    def on_claim(self, connection: Connection, claim: Claim) -> None:
        """Writes whatever must be stored together with the claim."""
        return

    @abstractmethod
    async def call(self, ledger_entry: LedgerEntry | None) -> Result: ...

    async def look_up(self, ledger_entry: LedgerEntry) -> Returned | Raised | None:
        """Asks the step's `lookup` for the effect's result. None if it has not happened."""
        lookup = bound(self.context.code.activity(self.calling.lookup or ""), self.arguments.typed)
        found = []

        async def keep_if_any(result: Any) -> Kept:
            found.append(result)
            return await self.keep(result)

        await self.running.enter(idempotency_key(self.context.job, ledger_entry))
        result = await invoke(lookup, self.context.step.timeout, keep_if_any)
        return None if found and found[0] is None else result

    async def keep(self, result: Any) -> Kept:
        """A result as the ledger keeps it. This must never raise, for the effect has happened."""
        context = self.context
        kind = type(result)
        try:
            if is_model(kind) and codec.may_change(kind):
                needed = context.plan.given_to_code(context.step.name)
                write = partial(values.write, kind, result, needed)
                written = await values.run_validation(kind, result, write)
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
        except (InputError, CodeError):  # Once its type is mended, a retry can use the result.
            return Unchecked(written, done, is_secondhand)
        return Unchecked(valid, codec.ALL, secondhand=True) if is_secondhand else Valid(valid)

    async def trace(self) -> origins.Trace:
        """The call's targets, with their origins."""
        arguments = self.arguments.written
        named = self.calling.targets
        parameters = self.calling.takes
        if named and "properties" not in parameters:
            # Nobody has listed the parameters, so names that fit no argument may be misspelt.
            # Every argument is then a target.
            any_fits = any(path.partition(".")[0] in arguments for path in named)
            if not any_fits:
                named = list(arguments)
        subject = origins.Subject(arguments, named, parameters)
        return await origins.trace(self.context, subject, arguments)


@dataclass
class FunctionInvoker(Invoker):
    function: Callable[..., Any]

    async def call(self, ledger_entry: LedgerEntry | None) -> Result:
        await self.running.enter(idempotency_key(self.context.job, ledger_entry))
        function = bound(self.function, self.arguments.typed)
        result = await invoke(function, self.context.step.timeout, self.keep)
        # An inner effect may have stopped the Task unseen, since frameworks catch tools' errors.
        return await self.running.inner.ending() or result


@dataclass
class McpInvoker(Invoker):
    _ready: ReadyCall | None = None

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        job = self.context.job
        servers = self.context.services.servers
        async with servers.ready(job.step, job.run, job.visit.attempt.waited) as ready:
            self._ready = ready
            yield

    @property
    def notice(self) -> str | None:
        return _NEW_SESSION if self._ready and self._ready.is_in_new_session else None

    async def call(self, ledger_entry: LedgerEntry | None) -> Result:
        assert self._ready is not None
        try:
            answer = await self._ready.make(reveal(self.arguments.written))
        except CallError as error:
            return Raised(as_failure(error))
        if not isinstance(answer, ToolFailure):
            return Returned(await self.keep(answer))
        is_worth_a_retry = answer.transient and self.calling.effect != "unrepeatable"
        cause = "task_failed" if answer.transient else "task_refused"
        failure = as_failure(CallError(cause, answer.text, transient=is_worth_a_retry))
        return Raised(failure, is_an_answer=True)
