"""What a Task's code can do through `current_step()`: read beliefs, report usage, cause effects."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from batonpass.memory.beliefs.derivation import Belief
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.working import DATA_ONLY, Piece, belief_piece, render
from batonpass.protocol.keys import Schema
from batonpass.protocol.outcomes import Usage
from batonpass.protocol.values import Json, encode
from batonpass.runtime.activities.calls.inner import InnerEffects
from batonpass.runtime.activities.calls.own_agents import OwnAgents
from batonpass.runtime.activities.context import StepContext
from batonpass.step import CURRENT, OwnCall, StepInfo


@dataclass
class Running:
    context: StepContext
    usage: Usage = field(default_factory=Usage)
    confidence: float | None = None
    sensitive: list[str] = field(default_factory=list)
    _has_agent: bool = False
    _pieces: Callable[[], list[Piece]] = list  # Makes the briefing's pieces, if they are needed.

    @cached_property
    def inner(self) -> InnerEffects:
        return InnerEffects(self.context, OwnAgents(self.context))

    @property
    def notes(self) -> list[str]:
        visit = self.context.job.visit
        correction = visit.attempt.correction
        return [*visit.notes, correction.reason] if correction else visit.notes

    @property
    def is_secondhand(self) -> bool:
        """Whether an agent or memory has had a part in the Task's result."""
        return self._has_agent or bool(self.usage.input_tokens or self.inner.agents.recalled)

    @property
    def is_rehearsal(self) -> bool:
        return self.context.job.run.rehearsal

    def note_agent(self) -> None:
        self._has_agent = True
        self.inner.agents.briefing = self.briefing()

    def note_recalled(self, value: Json) -> None:
        self.inner.agents.recalled.append(value)

    async def enter(self, key: str) -> None:
        """Sets what `current_step()` returns, with `key` as the idempotency key."""
        context = self.context
        job = context.job
        conduct = context.step.conduct
        reads = job.reads
        beliefs: list[Belief] = []
        mask = Mask()
        schema = Schema()
        if conduct and job.step.calling and job.step.calling.masked:
            profiles = context.memory.profiles
            profile = await context.profile()
            reads = conduct.grant.reads
            mask = profile.mask(reads)
            schema = profile.schema
            readable = context.beliefs(profile)
            beliefs = await profiles.with_few_remarks(profile, readable, context.task_text)
            beliefs = [replace(belief, value=mask.value(belief.value)) for belief in beliefs]
            keys = [belief.key for belief in beliefs]
            self.sensitive = await profiles.log_reads(profile, keys, context.agent, job.run.key)
        notes = tuple(map(mask.text, self.notes))
        self._pieces = lambda: [
            *(belief_piece(belief, schema) for belief in beliefs),
            *(Piece("notes", "", f"Note to act on: {encode(note)}") for note in notes),
        ]
        info = StepInfo(
            run_key=job.run.key,
            pipeline=job.run.pipeline,
            user=job.run.user,
            state=job.step.name,
            idempotency_key=key,
            notes=notes,
            began=job.run.began,
            reads=tuple(reads),
            beliefs=beliefs,
            _attempt=self,
        )
        CURRENT.set(info)

    def briefing(self) -> str:
        text = render(self._pieces())
        return f"{text}\n{DATA_ONLY}" if text else ""

    def trusts_user(self, key: str) -> bool:
        return self.context.plan.trusts_user(key)

    @property
    def where(self) -> dict[str, str]:
        return self.context.where

    def report(self, confidence: float | None, usage: Usage) -> None:
        self.usage += usage
        if confidence is not None:
            is_valid = isinstance(confidence, int | float) and 0 <= confidence <= 1
            self.confidence = float(confidence) if is_valid else None

    async def effect(self, name: str, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        return await self.inner.effect(name, function, args)

    async def own_call(self, call: OwnCall, make: Callable[[], Awaitable[Any]]) -> Any:
        return await self.inner.own_call(call, make)
