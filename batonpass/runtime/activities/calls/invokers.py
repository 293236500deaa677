"""An invoker makes the call to one kind of callee. Here are those for a function and for an MCP server's tool."""

from abc import ABC, abstractmethod
from collections.abc import Callable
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
from batonpass.runtime.activities.calls.servers import ToolFailure
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext
from batonpass.store.claims import Effect, Finding
from batonpass.store.ledger import Claim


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

    async def require_callable(self) -> None:
        """Raises if the call could not be made, so that nothing is claimed."""
        return

    def on_claim(self, connection: Connection, claim: Claim) -> None:
        """Writes whatever must be stored together with the claim."""
        return

    @abstractmethod
    async def call(self, finding: Finding | None) -> Result: ...

    async def look_up(self, finding: Finding) -> Returned | Raised | None:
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
                written = await values.checking(kind, result, partial(values.write, kind, result, needed))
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
        """Where nobody has listed the parameters, a name that fits no argument may be misspelt, so all are targets."""
        arguments, named, parameters = self.arguments.written, self.calling.targets, self.calling.parameters
        if named and "properties" not in parameters and not any(path.partition(".")[0] in arguments for path in named):
            named = list(arguments)
        return await origins.trace(self.context, origins.Subject(arguments, named, parameters), arguments)


@dataclass
class FunctionInvoker(Invoker):
    function: Callable[..., Any]

    async def call(self, finding: Finding | None) -> Result:
        await self.running.enter(idempotency_key(self.context.job, finding))
        result = await invoke(bound(self.function, self.arguments.typed), self.context.step.timeout, self.keep)
        return await self.running.inner.ending() or result  # Frameworks catch what their tools raise.


class McpInvoker(Invoker):
    async def require_callable(self) -> None:
        await self.context.services.servers.require_unchanged(self.context.step)

    async def call(self, finding: Finding | None) -> Result:
        try:
            answer = await self.context.services.servers.call(self.context.step, reveal(self.arguments.written))
        except CallError as error:
            return Raised(as_failure(error))
        if isinstance(answer, ToolFailure):
            return Raised(as_failure(CallError("task_refused", answer.text, transient=False)), is_an_answer=True)
        return Returned(await self.keep(answer))
