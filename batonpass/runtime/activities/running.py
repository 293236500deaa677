"""What a Task's own code can do through `current_step()`: read beliefs, report usage, and cause effects."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from batonpass.admission.limiter import NotAdmittedError
from batonpass.errors import InputError, MachineError
from batonpass.machine import codec
from batonpass.machine.compile.typecheck import signature
from batonpass.memory.beliefs.derivation import Belief
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.working import DATA_ONLY, Piece, belief_piece, render
from batonpass.models.base import CallError
from batonpass.protocol.keys import Schema
from batonpass.protocol.outcomes import Usage
from batonpass.protocol.values import Json, digest, encode
from batonpass.runtime.activities import values
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.effects import Act, InDoubtError, Stored, claim_for
from batonpass.runtime.activities.invoke import invoke
from batonpass.step import CURRENT, StepInfo, current_step
from batonpass.store import ledger


class RehearsalError(Exception):
    """A rehearsal has come to an effect."""


@dataclass
class Running:
    context: StepContext
    usage: Usage = field(default_factory=Usage)
    confidence: float | None = None
    sensitive: list[str] = field(default_factory=list)
    _pieces: Callable[[], list[Piece]] = list
    _stopped: Exception | None = None

    async def step_info(self, key: str) -> StepInfo:
        job, prompting = self.context.job, self.context.step.prompting
        notes = [*job.visit.notes, *([job.visit.correction.reason] if job.visit.correction else [])]
        reads, beliefs, mask, schema = job.reads, list[Belief](), Mask(), Schema()
        if prompting and job.step.calling and job.step.calling.masked:
            profile, reads = await self.context.profile(), prompting.grant.reads
            mask, schema = profile.mask(reads), profile.schema
            beliefs = [replace(belief, value=mask.value(belief.value)) for belief in self.context.beliefs(profile)]
            keys = [belief.key for belief in beliefs]
            self.sensitive = await self.context.memory.profiles.log_reads(
                profile, keys, self.context.agent, job.run.key
            )
        notes = list(map(mask.text, notes))
        self._pieces = lambda: (
            [belief_piece(b, schema) for b in beliefs]
            + [Piece("notes", "", f"Note to act on: {encode(n)}") for n in notes]
        )
        run = job.run
        return StepInfo(
            run.key, run.pipeline, run.user, job.step.name, key, tuple(notes), run.began, tuple(reads), beliefs, self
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

    async def guarding(self, act: Act) -> Json:
        """Frameworks catch what their tools raise, so what stopped an effect is raised again here."""
        try:
            result = await act()
        except CallError:
            if self._stopped is None:
                raise
        if self._stopped:
            raise self._stopped
        return result

    async def effect(self, name: str, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        job, effects, made = self.context.job, self.context.services.effects, []
        arguments, settled = values.write(Any, list(args), set()), job.visit.settled.get(name)
        keys = (digest(job.run.key, job.visit.id, "inside", name),)
        unrecorded = await self.context.ledger_may_lack_effects()
        claim = claim_for(job, keys, arguments, override=settled and settled.review, unrecorded=unrecorded)

        async def keep(result: Any) -> Json:
            made.append(result)
            try:
                return values.write(Any, result, set())
            except InputError as error:
                return {ledger.UNUSABLE: str(error)}

        async def act() -> Json:
            CURRENT.set(replace(current_step(), idempotency_key=digest(claim.keys, claim.override)))
            return await invoke(partial(function, *args), job.step.timeout, keep)

        try:
            if self._stopped or job.run.rehearsal:
                raise self._stopped or RehearsalError
            result = await (
                effects.confirm(claim, settled.given) if settled and settled.given else effects.perform(claim, act)
            )
            result = result.result if isinstance(result, Stored) else result
            if not made and ledger.is_marked(result, ledger.UNUSABLE):
                raise InDoubtError("It has happened, but its result could not be kept. Edit to give the result.")
        except (InDoubtError, NotAdmittedError, RehearsalError) as error:
            if isinstance(error, InDoubtError) and error.effect is None:
                error.effect, error.arguments = name, {"effect": name, "arguments": arguments}
            self._stopped = error
            raise
        except CallError as error:  # Nothing happened, and the Task's own code may know what to do about it.
            raise error.original or error from None
        return made[0] if made else values.parse(_returns(function), result, codec.ALL)


def _returns(function: Callable[..., Any]) -> Any:
    try:
        return signature(function).return_annotation
    except (MachineError, TypeError, ValueError):  # It has no annotations that can be read.
        return Any
