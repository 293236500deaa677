"""What a Task's own code can do through `current_step()`: read beliefs, report usage, and cause effects."""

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
from batonpass.memory.beliefs.derivation import Belief
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.working import DATA_ONLY, Piece, belief_piece, render
from batonpass.origins.tracing import Source
from batonpass.protocol.keys import Schema
from batonpass.protocol.outcomes import Asks, Usage, Withheld
from batonpass.protocol.results import Kept, Unchecked, Unusable, Valid
from batonpass.protocol.values import Json, digest, encode
from batonpass.runtime.activities import guards, values
from batonpass.runtime.activities.calls import keys, origins
from batonpass.runtime.activities.calls.effects import Act
from batonpass.runtime.activities.calls.invoke import invoke
from batonpass.runtime.activities.calls.own_agents import Heard
from batonpass.runtime.activities.calls.results import InDoubt, Raised, Result, Returned, Unfinished
from batonpass.runtime.activities.context import StepContext
from batonpass.step import CURRENT, OwnCall, StepInfo, current_step
from batonpass.store import claims
from batonpass.store.claims import Finding


class StoppedError(Exception):
    """An effect could not go ahead, so its Task is to stop. The run takes it up again."""


@dataclass
class Running:
    context: StepContext
    usage: Usage = field(default_factory=Usage)
    confidence: float | None = None
    sensitive: list[str] = field(default_factory=list)
    stopped: Unfinished | None = None  # By an effect inside it.
    arguments: dict[str, Json] = field(default_factory=dict)
    _has_agent: bool = False
    _heard: Heard = field(default_factory=Heard)
    _pieces: Callable[[], list[Piece]] = list
    _asked: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # Signatures, by name.

    @property
    def notes(self) -> list[str]:
        visit = self.context.job.visit
        correction = visit.attempt.correction
        return [*visit.notes, correction.reason] if correction else visit.notes

    @property
    def is_secondhand(self) -> bool:
        """Whether an agent or memory has had a part in its result."""
        return self._has_agent or bool(self.usage.input_tokens or self._heard.recalled)

    @property
    def sources(self) -> list[Source]:
        """Its `args` function may have written a value itself."""
        calling = self.context.step.calling
        if calling is None or calling.args is None:
            return []
        name = f"the function `{calling.args.name.rpartition(':')[2]}`"
        return [origins.computed(self.context, name, calling.args, self.arguments)]

    def note_agent(self) -> None:
        self._has_agent = True

    def note_recalled(self, value: Json) -> None:
        self._heard.recalled.append(value)

    async def enter(self, key: str) -> None:
        """Makes `current_step()` work."""
        job, conduct = self.context.job, self.context.step.conduct
        reads, beliefs, mask, schema = job.reads, list[Belief](), Mask(), Schema()
        if conduct and job.step.calling and job.step.calling.masked:
            profile, reads = await self.context.profile(), conduct.grant.reads
            mask, schema = profile.mask(reads), profile.schema
            beliefs = [replace(belief, value=mask.value(belief.value)) for belief in self.context.beliefs(profile)]
            read = [belief.key for belief in beliefs]
            self.sensitive = await self.context.memory.profiles.log_reads(
                profile, read, self.context.agent, job.run.key
            )
        notes = tuple(map(mask.text, self.notes))
        self._pieces = lambda: [
            *(belief_piece(belief, schema) for belief in beliefs),
            *(Piece("notes", "", f"Note to act on: {encode(note)}") for note in notes),
        ]
        run = job.run
        CURRENT.set(
            StepInfo(run.key, run.pipeline, run.user, job.step.name, key, notes, run.began, tuple(reads), beliefs, self)
        )

    def briefing(self) -> str:
        text = render(self._pieces())
        return text and f"{text}\n{DATA_ONLY}"

    def trusts_user(self, key: str) -> bool:
        return self.context.plan.trusts_user(key)

    @property
    def where(self) -> dict[str, str]:
        return self.context.where

    def report(self, confidence: float | None, usage: Usage) -> None:
        self.usage += usage
        if confidence is not None:
            self.confidence = (
                float(confidence) if isinstance(confidence, int | float) and 0 <= confidence <= 1 else None
            )

    async def own_call(self, call: OwnCall, make: Callable[[], Awaitable[Any]]) -> Any:
        """Effects are known by their tool and arguments, since a model makes up new ids in each attempt."""

        async def run(_arguments: Any) -> Any:
            return await make()

        if call.has_effect:
            result = await self.effect(call.tool, run, (call.arguments,), call)
        elif call.targets and (held := await self._held(call, values.write(Any, [call.arguments], set()))):
            self.stopped = self.stopped or held
            raise StoppedError(f"{call.tool} cannot go ahead yet.")
        else:
            result = await make()
        self._heard.add(call, result)
        return result

    async def effect(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], own: OwnCall | None = None
    ) -> Any:
        arguments, made = values.write(Any, list(args), set()), list[Any]()
        signature = keys.inner_signature(name, arguments)
        if signature not in self._asked[name]:
            self._asked[name].append(signature)
        if self.context.job.run.rehearsal:
            self.stopped = Unfinished(Withheld(kind="withheld"))
        if self.stopped:
            raise StoppedError(f"{name} was not run, because this step is stopping.")

        async def keep(result: Any) -> Kept:
            made.append(result)
            try:
                return Valid(values.write(Any, result, set()))
            except InputError as error:
                return Unusable(str(error))

        async def call(finding: Finding | None) -> Result:
            assert finding is not None
            CURRENT.set(replace(current_step(), idempotency_key=digest(finding.claim.keys, finding.claim.override)))
            return await invoke(partial(function, *args), self.context.step.timeout, keep)

        await asyncio.sleep(0)  # Effects that are started together are all noted before the ledger is asked.
        result = await self._perform(name, arguments, Act(call, is_inner=True), own)
        match result:
            case Returned() if made:
                return made[0]
            case Returned(kept=Valid(value) | Unchecked(value)):
                return values.parse(_returns(function), value, codec.ALL)
            case Raised() if not result.failure.in_doubt:  # The Task's own code may know what to do about it.
                raise result.original or StoppedError(result.failure.message)
        self.stopped = self.stopped or await self._stop_for(result, name, arguments, own)
        raise StoppedError(f"{name} cannot go ahead yet.")

    async def _perform(self, name: str, arguments: Json, act: Act, own: OwnCall | None) -> Result:
        context, signature = self.context, keys.inner_signature(name, arguments)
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
        held = await self._held(own, arguments) if own else None
        if held and not (await context.services.database.peek(claims.ask, effect, time.time())).result:
            return held
        return await context.services.effects.perform(effect, act)

    async def _trace(self, call: OwnCall, arguments: Json) -> origins.Trace:
        """Its paths begin at the arguments, and a reviewer is shown those under `arguments`."""
        named = origins.paths_in(arguments[0], call.targets) if isinstance(arguments[0], dict) else call.targets
        paths = named and [f"arguments.{path}" for path in named]
        nearby = [*self.sources, *self._heard.sources(call, [self.arguments, self.briefing()])]
        return await origins.trace(self.context, _shown(call.tool, arguments), paths, nearby)

    async def _held(self, call: OwnCall, arguments: Json) -> Unfinished | None:
        trace = await self._trace(call, arguments)
        if isinstance(guarded := trace.guarded, guards.Pass):
            return None
        reason = f"{guarded.reason} Approving runs `{self.context.step.tool_name}` again from its start."
        asks = await self._asks("action", call.tool, arguments, reason)
        asks.tracing = await trace.for_a_reviewer()
        return Unfinished(asks)

    async def _asks(self, about: Literal["action", "effect"], name: str, arguments: Json, reason: str) -> Asks:
        shown = await self.context.stash(_shown(name, arguments))
        inner = keys.inner_signature(name, arguments)
        return Asks(kind="asks", about=about, arguments=shown, reason=reason, effect=inner)

    async def _stop_for(self, result: Result, name: str, arguments: Json, own: OwnCall | None) -> Unfinished:
        match result:
            case Unfinished():
                return result
            case InDoubt():
                reason = result.reason
            case Raised():
                reason = result.doubt
            case _:
                reason = "It has happened, but its result could not be kept. Edit to give the result."
        asks = await self._asks("effect", name, arguments, reason)
        if own:
            asks.tracing = await (await self._trace(own, arguments)).for_a_reviewer()
        return Unfinished(asks)


def _shown(name: str, arguments: Json) -> Json:
    return {"effect": name, "arguments": arguments}


def _returns(function: Callable[..., Any]) -> Any:
    try:
        return typecheck.signature(function).return_annotation
    except (MachineError, TypeError, ValueError):  # It has no annotations that can be read.
        return Any
