"""`StepContext`: one job, and all that it may read."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from batonpass.admission.lines import Requester
from batonpass.machine.codec import Validators
from batonpass.memory.api import Memory
from batonpass.memory.beliefs.derivation import Belief, Where
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.beliefs.profiles import Profile
from batonpass.memory.beliefs.validation import context_value
from batonpass.memory.transcript import said_in
from batonpass.protocol.jobs import Job
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import (
    CONVERSATION,
    INPUT,
    USER,
    Plan,
    Source,
    Step,
)
from batonpass.protocol.values import Json, hide, is_ref, pick, text_of
from batonpass.runtime.activities import tracing, values
from batonpass.runtime.activities.code import Code
from batonpass.runtime.activities.past import Past
from batonpass.runtime.activities.services import Services
from batonpass.store.blobs import BlobStore

CASE_CHARACTERS = 2000


@dataclass
class StepContext:
    services: Services
    job: Job
    plan: Plan
    code: Code
    memory: Memory
    blobs: BlobStore
    values: dict[str, Json]
    earlier: dict[str, list[Json]]
    is_inline: bool = False  # It is a call inside its agent's activity.
    # Once it has been read. It has that activity's calls, which are not stored yet.
    known_past: Past | None = None
    _profile: Profile | None = None

    @classmethod
    async def load(cls, services: Services, job: Job) -> Self:
        blobs = services.blobs_of(job.run)
        inputs = {
            root: await blobs.load(output.value, secrets=True)
            for root, output in job.inputs.items()
        }
        plan = await services.plan(job.plan) if job.plan else services.plans[job.run.pipeline]
        earlier: dict[str, list[Json]] = {
            source.root: [] for source in job.step.needs if source.every
        }
        if earlier:
            for entry in (await services.pasts.of(job.run, job.past)).entries:
                if entry.state in earlier and not entry.call:
                    earlier[entry.state].append(entry.output)
        return cls(services, job, plan, services.code, services.memory, blobs, inputs, earlier)

    @property
    def agent(self) -> str:
        return f"{self.job.run.pipeline}.{self.step.name}"

    @property
    def caller(self) -> Requester:
        return Requester(self.job.run.user, self.job.run.is_live)

    async def profile(self) -> Profile:
        self._profile = self._profile or await self.memory.profiles.for_run(
            self.job.run.user, self.job.run.key
        )
        return self._profile

    async def mask_for_traces(self) -> Mask | None:
        """None if spans get no content.

        While a step learns they get none, since the mask lacks what it will find.
        """
        if not tracing.captures_content() or self.job.visit.phase == "learn":
            return None
        return (await self.profile()).mask()

    @property
    def step(self) -> Step:
        return self.job.step

    async def past(self) -> Past:
        """A case that is being tried again has no past, but has the latest message."""
        if self.job.past is None and self.known_past is None:
            latest = sorted(self.shown_values.items(), key=lambda item: item[0] != INPUT)
            return Past(
                [Entry(run="", state=state, visit="", output=output) for state, output in latest]
            )
        past = await self.recorded_past()
        # As the run goes on, so that no call waits for a whole conversation to be read.
        if self.plan.has_targets:
            await past.index_origins(self.plan)
        return past

    async def recorded_past(self) -> Past:
        if self.known_past is None and self.job.past:
            self.known_past = await self.services.pasts.of(self.job.run, self.job.past)
        return self.known_past or Past()

    def read(self, source: Source) -> Json:
        if source.root == USER:
            return self.job.run.user
        if source.every:
            return [pick(output, source.fields) for output in self.earlier[source.root]]
        return pick(self.values.get(source.root), source.fields)

    @cached_property
    def shown_values(self) -> dict[str, Json]:
        """The inputs without their secrets, and without the conversation, which only extraction
        reads.
        """
        shown = {
            root: hide(value) if is_ref(self.job.inputs[root].value) else value
            for root, value in self.values.items()
        }
        given = shown.get(INPUT)
        if not (isinstance(given, dict) and CONVERSATION in given):
            return shown
        return shown | {INPUT: {name: item for name, item in given.items() if name != CONVERSATION}}

    def shown(self, source: Source) -> Json:
        return (
            hide(self.read(source))
            if source.every
            else pick(self.shown_values.get(source.root), source.fields)
        )

    async def task_text(self) -> str:
        """What the step sees, after the latest message if it is in a conversation."""
        latest: Json = None
        if dialogue := self.step.history:
            said = (
                turn
                for entry in reversed((await self.past()).entries)
                for turn in said_in(entry, dialogue)
            )
            latest = next((hide(turn.value) for turn in said if turn.role == "user"), None)
        return text_of([latest, *map(self.shown, self.step.sees)])

    async def case_text(self) -> str:
        """What the step sees, as the text by which similar cases are found."""
        text = await self.task_text()
        return (await self.profile()).mask().text(text[: 2 * CASE_CHARACTERS])[:CASE_CHARACTERS]

    async def stash(self, value: Json) -> Json:
        return await self.blobs.stash(value, self.job.allowance)

    @cached_property
    def validated(self) -> Validators:
        """The validators that have been run on its inputs."""
        return values.validators_behind(self.code, self.plan, self.step)

    @cached_property
    def where(self) -> Where:
        found = {name: self.read(source) for name, source in self.plan.where.items()}
        return {name: context_value(value) for name, value in found.items() if value is not None}

    def beliefs(self, profile: Profile) -> list[Belief]:
        """Those that this step may read."""
        reads = self.step.conduct.grant.reads if self.step.conduct else []
        if not reads:
            return []
        return [
            self._as_trusted(belief)
            for belief in profile.beliefs(reads, self.job.run.key, self.where)
        ]

    def _as_trusted(self, belief: Belief) -> Belief:
        if belief.imported and not belief.fact and not self.plan.trusts_user(belief.key):
            return replace(belief, firm=False, wish=True)
        return belief
