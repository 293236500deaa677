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
    values: dict[str, Json]  # The job's inputs, by root.
    earlier: dict[str, list[Json]]  # Every output so far, of each state whose outputs are all read.
    is_inline: bool = False  # The job is a call inside its agent's activity.
    # The run's past, once it has been read. With inline calls it includes those not yet committed.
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
        if self._profile is None:
            self._profile = await self.memory.profiles.for_run(self.job.run.user, self.job.run.key)
        return self._profile

    async def mask_for_traces(self) -> Mask | None:
        """The mask for the content of spans, or None if spans get no content.

        They get none while a step is learning, since the mask lacks what the step will find.
        """
        if not tracing.captures_content() or self.job.visit.phase == "learn":
            return None
        return (await self.profile()).mask()

    @property
    def step(self) -> Step:
        return self.job.step

    async def past(self) -> Past:
        """The run's past, with its origins indexed if the plan has targets.

        A case that is being tried again has no past, but its inputs hold the latest message. So
        entries are made from those, with the run's input first.
        """
        if self.job.past is None and self.known_past is None:
            inputs = sorted(self.shown_values.items(), key=lambda item: item[0] != INPUT)
            entries = [Entry(run="", state=root, visit="", output=value) for root, value in inputs]
            return Past(entries)
        past = await self.recorded_past()
        # Index as the run goes on, so that no call waits for a whole conversation to be read.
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
        """The inputs without secrets, and without the conversation, which only extraction reads."""
        shown = {
            root: hide(value) if is_ref(self.job.inputs[root].value) else value
            for root, value in self.values.items()
        }
        given = shown.get(INPUT)
        if not (isinstance(given, dict) and CONVERSATION in given):
            return shown
        return shown | {INPUT: {name: item for name, item in given.items() if name != CONVERSATION}}

    def shown(self, source: Source) -> Json:
        """As `read`, but only what a model may be shown."""
        if source.every:
            return hide(self.read(source))
        return pick(self.shown_values.get(source.root), source.fields)

    async def task_text(self) -> str:
        """As one text: the user's latest message if there is one, and then what the step sees."""
        latest = await self._latest_message()
        return text_of([latest, *map(self.shown, self.step.sees)])

    async def _latest_message(self) -> Json:
        dialogue = self.step.history
        if not dialogue:
            return None
        past = await self.past()
        for entry in reversed(past.entries):
            for turn in said_in(entry, dialogue):
                if turn.role == "user":
                    return hide(turn.value)
        return None

    async def case_text(self) -> str:
        """What the step sees, as the text by which similar cases are found."""
        text = await self.task_text()
        mask = (await self.profile()).mask()
        # Masked before the final cut, since the mask would not find half of a value.
        return mask.text(text[: 2 * CASE_CHARACTERS])[:CASE_CHARACTERS]

    async def stash(self, value: Json) -> Json:
        return await self.blobs.stash(value, self.job.allowance)

    @cached_property
    def validated(self) -> Validators:
        """The validators that have been run on the step's inputs."""
        return values.validators_behind(self.code, self.plan, self.step)

    @cached_property
    def where(self) -> Where:
        found = {name: self.read(source) for name, source in self.plan.where.items()}
        return {name: context_value(value) for name, value in found.items() if value is not None}

    def beliefs(self, profile: Profile) -> list[Belief]:
        """The user's beliefs that this step may read."""
        reads = self.step.conduct.grant.reads if self.step.conduct else []
        if not reads:
            return []
        return [
            self._as_trusted(belief)
            for belief in profile.beliefs(reads, self.job.run.key, self.where)
        ]

    def _as_trusted(self, belief: Belief) -> Belief:
        """Makes an imported belief a mere wish, unless it is a fact or the plan trusts the user."""
        if belief.imported and not belief.fact and not self.plan.trusts_user(belief.key):
            return replace(belief, firm=False, wish=True)
        return belief
