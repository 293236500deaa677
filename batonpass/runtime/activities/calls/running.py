"""What a Task's own code can do through `current_step()`: read beliefs, report usage, and cause effects."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from batonpass.errors import InputError, MachineError
from batonpass.machine import codec
from batonpass.machine.compile import typecheck
from batonpass.memory.beliefs.derivation import Belief
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.working import DATA_ONLY, Piece, belief_piece, render
from batonpass.protocol.keys import Schema
from batonpass.protocol.outcomes import Asks, Usage, Withheld
from batonpass.protocol.results import Kept, Unchecked, Unusable, Valid
from batonpass.protocol.values import Json, digest, encode
from batonpass.runtime.activities import values
from batonpass.runtime.activities.calls import keys
from batonpass.runtime.activities.calls.effects import Act
from batonpass.runtime.activities.calls.invoke import invoke
from batonpass.runtime.activities.calls.results import InDoubt, Raised, Result, Returned, Unfinished
from batonpass.runtime.activities.context import StepContext
from batonpass.step import CURRENT, StepInfo, current_step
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
    _pieces: Callable[[], list[Piece]] = list
    _asked: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # Signatures, by name.

    @property
    def notes(self) -> list[str]:
        visit = self.context.job.visit
        correction = visit.attempt.correction
        return [*visit.notes, correction.reason] if correction else visit.notes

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

    async def effect(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], *, is_tool: bool = False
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
        result = await self._perform(name, arguments, Act(call, is_inner=True), is_tool=is_tool)
        match result:
            case Returned() if made:
                return made[0]
            case Returned(kept=Valid(value) | Unchecked(value)):
                return values.parse(_returns(function), value, codec.ALL)
            case Raised() if not result.failure.in_doubt:  # The Task's own code may know what to do about it.
                raise result.original or StoppedError(result.failure.message)
        self.stopped = self.stopped or await self._stop_for(result, name, arguments)
        raise StoppedError(f"{name} cannot go ahead yet.")

    async def _perform(self, name: str, arguments: Json, act: Act, *, is_tool: bool) -> Result:
        context, signature = self.context, keys.inner_signature(name, arguments)
        settled = context.job.visit.call.settled.get(signature)
        number = self._asked[name].index(signature) + 1
        effect = await keys.inner_effect_of(
            context,
            name,
            arguments,
            position=f"{name} #{number}" if is_tool or number > 1 else name,
            asked=set(self._asked[name]),
            override=settled.review if settled else None,
        )
        if settled and settled.given:
            value = await context.blobs.load(settled.given.value, secrets=True)
            return await context.services.effects.confirm(effect, value)
        return await context.services.effects.perform(effect, act)

    async def _stop_for(self, result: Result, name: str, arguments: Json) -> Unfinished:
        match result:
            case Unfinished():
                return result
            case InDoubt():
                reason = result.reason
            case Raised():
                reason = result.doubt
            case _:
                reason = "It has happened, but its result could not be kept. Edit to give the result."
        shown = await self.context.stash({"effect": name, "arguments": arguments})
        inner = keys.inner_signature(name, arguments)
        return Unfinished(Asks(kind="asks", about="effect", arguments=shown, reason=reason, effect=inner))


def _returns(function: Callable[..., Any]) -> Any:
    try:
        return typecheck.signature(function).return_annotation
    except (MachineError, TypeError, ValueError):  # It has no annotations that can be read.
        return Any
