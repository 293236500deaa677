"""The effects inside a Task: those that its code asks for, and a wrapped agent's calls."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from batonpass.errors import InputError, MachineError
from batonpass.machine import codec
from batonpass.machine.compile import typecheck
from batonpass.protocol.outcomes import Asks, Tracing, Withheld, waiting
from batonpass.protocol.results import Kept, Unchecked, Unusable, Valid
from batonpass.protocol.values import Json, digest
from batonpass.runtime.activities import guards, values
from batonpass.runtime.activities.calls import keys
from batonpass.runtime.activities.calls.effects import PreparedCall
from batonpass.runtime.activities.calls.invoke import invoke
from batonpass.runtime.activities.calls.own_agents import OwnAgents
from batonpass.runtime.activities.calls.results import InDoubt, Raised, Result, Returned, Unfinished
from batonpass.runtime.activities.context import StepContext
from batonpass.step import CURRENT, OwnCall, current_step
from batonpass.store import claims
from batonpass.store.claims import LedgerEntry


class StoppedError(Exception):
    """An effect could not go ahead, so its Task must stop. The run starts the Task again later."""


@dataclass
class InnerEffects:
    context: StepContext
    agents: OwnAgents
    stopped: Unfinished | None = None
    # The signatures of the effects that this attempt has asked for, by the effect's name.
    _asked: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    async def own_call(self, call: OwnCall, make: Callable[[], Awaitable[Any]]) -> Any:
        """Makes a wrapped agent's tool call, through the guard on targets and the ledger.

        An effect is known by its tool and arguments, since a model makes up new ids in each
        attempt.
        """

        async def run(_arguments: Any) -> Any:
            return await make()

        if call.has_effect or call.targets:
            call = replace(call, arguments=values.write(Any, call.arguments, set()))
        if call.has_effect:
            for made in await self.agents.made_before():
                self._note(made.tool, [made.arguments])
            call = self.agents.as_first_made(call)
            result = await self.effect(call.tool, run, (call.arguments,), call)
        elif held := await self._hold_for(call):
            self.stopped = self.stopped or held
            raise StoppedError(f"{call.tool} cannot go ahead yet.")
        else:
            result = await make()
        self.agents.add(call, result)
        return result

    async def effect(
        self,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        own: OwnCall | None = None,
    ) -> Any:
        """Calls `function` under a claim, or returns the result that the ledger already has."""
        arguments = values.write(Any, list(args), set())
        returned: list[Any] = []  # The function's own result, if it is called in this attempt.
        self._note(name, arguments)
        if self.context.job.run.rehearsal:
            self.stopped = Unfinished(Withheld(kind="withheld"))
        elif self.context.is_inline:
            self.stopped = Unfinished(
                waiting("not_inline", "A call with an effect needs an activity of its own.", 0)
            )
        if self.stopped:
            raise StoppedError(f"{name} was not run, because this step is stopping.")

        async def keep(result: Any) -> Kept:
            returned.append(result)
            try:
                return Valid(values.write(Any, result, set()))
            except InputError as error:
                return Unusable(str(error))

        async def call(ledger_entry: LedgerEntry | None) -> Result:
            assert ledger_entry is not None
            key = digest(ledger_entry.claim.keys, ledger_entry.claim.override)
            CURRENT.set(replace(current_step(), idempotency_key=key))
            if own:  # Noted now, since a concurrent call may be held before this one ends.
                self.agents.note_begun(own)
            return await invoke(partial(function, *args), self.context.step.timeout, keep)

        # Effects that are started together are all noted before the ledger is asked.
        await asyncio.sleep(0)
        result = await self._perform(name, arguments, PreparedCall(call, is_inner=True), own)
        match result:
            case Returned() if returned:
                return returned[0]
            case Returned(kept=Valid(value) | Unchecked(value)):
                return values.parse(_return_type(function), value, codec.ALL)
            case Raised() if not result.failure.in_doubt:
                # The Task's own code may know what to do about it.
                raise result.original or StoppedError(result.failure.message)
        self.stopped = self.stopped or await self._stop_for(result, name, arguments, own)
        raise StoppedError(f"{name} cannot go ahead yet.")

    async def ending(self) -> Unfinished | None:
        """Why the Task has stopped, if it has. Its next start is told which calls this one made."""
        asks = self.stopped.outcome if self.stopped else None
        if isinstance(asks, Asks) and asks.about == "action":
            asks.made = await self.context.stash(self.agents.made())
        return self.stopped

    def _note(self, name: str, arguments: Json) -> None:
        signature = keys.inner_signature(name, arguments)
        if signature not in self._asked[name]:
            self._asked[name].append(signature)

    async def _perform(
        self, name: str, arguments: Json, prepared: PreparedCall, own: OwnCall | None
    ) -> Result:
        context = self.context
        signature = keys.inner_signature(name, arguments)
        settled = context.job.visit.call.settled.get(signature)
        number = self._asked[name].index(signature) + 1
        effect = await keys.inner_effect_of(
            context,
            name,
            arguments,
            position=f"{name} #{number}" if own or number > 1 else name,
            asked=set(self._asked[name]),
            override=settled.review if settled else None,
        )
        if settled and settled.given:
            value = await context.blobs.load(settled.given.value, secrets=True)
            return await context.services.effects.confirm(effect, value)
        held = await self._hold_for(own) if own else None
        if held:
            known = await context.services.database.peek(claims.ask, effect, time.time())
            if not known.result:  # An effect that has happened already needs no approval.
                return held
        return await context.services.effects.perform(effect, prepared)

    async def _hold_for(self, call: OwnCall) -> Unfinished | None:
        """A request for approval, if one of the call's targets has no known origin."""
        trace = await self.agents.trace(call)
        guarded = trace.guarded
        if isinstance(guarded, guards.Pass):
            return None
        reason = (
            f"{guarded.reason} Approving runs `{self.context.step.tool_name}` again from its start."
        )
        if self.context.step.calling and self.context.step.calling.effect == "unrepeatable":
            reason += " Whatever it has done other than through its `effects` then happens twice."
        return await self._ask_a_person(
            "action", call.tool, [call.arguments], reason, await trace.for_a_reviewer()
        )

    async def _stop_for(
        self, result: Result, name: str, arguments: Json, own: OwnCall | None
    ) -> Unfinished:
        match result:
            case Unfinished():
                return result
            case InDoubt():
                reason = result.reason
            case Raised():
                reason = result.doubt
            case _:
                reason = (
                    "It has happened, but its result could not be kept. Edit to give the result."
                )
        tracing = None
        if own:
            trace = await self.agents.trace(own)
            tracing = await trace.for_a_reviewer()
        return await self._ask_a_person("effect", name, arguments, reason, tracing)

    async def _ask_a_person(
        self,
        about: Literal["action", "effect"],
        name: str,
        arguments: Json,
        reason: str,
        tracing: Tracing | None,
    ) -> Unfinished:
        if tracing and tracing.targets:
            tracing.targets = [f"arguments.{path}" for path in tracing.targets]
        shown = await self.context.stash({"effect": name, "arguments": arguments})
        inner = keys.inner_signature(name, arguments)
        asks = Asks(
            kind="asks", about=about, arguments=shown, reason=reason, effect=inner, tracing=tracing
        )
        return Unfinished(asks)


def _return_type(function: Callable[..., Any]) -> Any:
    try:
        return typecheck.signature(function).return_annotation
    except (MachineError, TypeError, ValueError):  # No annotations can be read.
        return Any
