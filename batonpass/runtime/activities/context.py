"""`StepContext`: one job, with its inputs loaded and the worker's services at hand."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from batonpass.admission.limiter import Limiter
from batonpass.gate.decided_cases import DecidedCases
from batonpass.machine import codec
from batonpass.machine.codec import Validators
from batonpass.machine.compile.typecheck import route_key
from batonpass.machine.states import Call
from batonpass.memory.api import Memory
from batonpass.memory.beliefs.derivation import Belief, Where
from batonpass.memory.beliefs.profiles import Profile
from batonpass.memory.beliefs.requirements import Findings, check
from batonpass.memory.beliefs.validation import context_value
from batonpass.models.registry import Models
from batonpass.protocol.jobs import Assignment, Host, Job
from batonpass.protocol.outcomes import Produced
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import (
    CALLS,
    CONVERSATION,
    INPUT,
    OTHERWISE,
    SUBJECT,
    Function,
    Plan,
    ReviewRule,
    Source,
    Step,
)
from batonpass.protocol.values import MAX_VALUE_BYTES, Json, clip, hide, is_ref, pick, printable, text_of
from batonpass.runtime.activities import values
from batonpass.runtime.activities.code import Code, CodeError
from batonpass.runtime.activities.effects import Effects
from batonpass.runtime.activities.isolation import offload
from batonpass.runtime.activities.past import Past, Pasts
from batonpass.runtime.activities.servers import Servers
from batonpass.store import records, restores
from batonpass.store.blobs import BlobStore
from batonpass.store.database import Database

CASE_CHARACTERS = 2000


@dataclass(frozen=True)
class Services:
    """What a worker's activities share."""

    host: Host
    plans: Mapping[str, Plan]
    code: Code
    database: Database
    memory: Memory
    decided_cases: DecidedCases
    models: Models
    limiter: Limiter
    effects: Effects
    pasts: Pasts
    servers: Servers
    replacements: Mapping[str, Callable[..., Any]]  # A test's stand-ins for activities, by step name.
    _recorded: dict[str, Plan] = field(default_factory=dict)

    async def context(self, job: Job) -> "StepContext":
        blobs = BlobStore(self.database, job.run.user, job.run.began)
        inputs = {root: await blobs.load(output.value, secrets=True) for root, output in job.inputs.items()}
        plan = await self.plan(job.plan) if job.plan else self.plans[job.run.pipeline]
        earlier: dict[str, list[Json]] = {source.root: [] for source in job.step.needs if source.every}
        for entry in (await self.pasts.of(job.run, job.past)).entries if earlier else []:
            if entry.state in earlier and not entry.call:
                earlier[entry.state].append(entry.output)
        return StepContext(self, job, plan, self.code, self.memory, blobs, inputs, earlier)

    async def plan(self, digest: str) -> Plan:
        if digest not in self._recorded:
            self._recorded[digest] = await self.database.read(records.get_plan, digest)
        return self._recorded[digest]

    async def job(self, sent: Job | Assignment) -> Job:
        if isinstance(sent, Job):
            return sent
        if sent.pages:
            sent = Assignment(**await BlobStore(self.database, sent.run.user, sent.run.began).load_pages(sent.pages))
        steps = (await self.plan(sent.plan)).steps
        step = steps[sent.visit.state]
        return Job(
            **dict(sent), step=step, tools=[steps[name] for name in step.prompting.tools] if step.prompting else []
        )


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
    _profile: Profile | None = None

    @property
    def agent(self) -> str:
        return f"{self.job.run.pipeline}.{self.step.name}"

    async def profile(self) -> Profile:
        self._profile = self._profile or await self.memory.profiles.of(self.job.run.user)
        return self._profile

    @property
    def step(self) -> Step:
        return self.job.step

    async def ledger_may_lack_effects(self) -> bool:
        """After a recovery or a restore, the run may have done things of which there is no record."""
        return self.job.run.recovered or await self.services.database.peek(restores.may_lack_effects, self.job.run)

    async def past(self) -> Past:
        """A case that is being tried again has no past, but has the latest message."""
        if self.job.past is None:
            latest = sorted(self.shown_values.items(), key=lambda item: item[0] != INPUT)
            return Past([Entry(run="", state=state, visit="", output=output) for state, output in latest])
        return await self.services.pasts.of(self.job.run, self.job.past)

    def read(self, source: Source) -> Json:
        if source.every:
            return [pick(output, source.fields) for output in self.earlier[source.root]]
        return pick(self.values.get(source.root), source.fields)

    @cached_property
    def shown_values(self) -> dict[str, Json]:
        """The inputs without their secrets, and without the conversation, which only extraction reads."""
        shown = {
            root: hide(value) if is_ref(self.job.inputs[root].value) else value for root, value in self.values.items()
        }
        given = shown.get(INPUT)
        if not (isinstance(given, dict) and CONVERSATION in given):
            return shown
        return shown | {INPUT: {name: item for name, item in given.items() if name != CONVERSATION}}

    def shown(self, source: Source) -> Json:
        return hide(self.read(source)) if source.every else pick(self.shown_values.get(source.root), source.fields)

    async def task_text(self) -> str:
        """What the step sees, after the latest message if it is in a conversation."""
        latest: Json = None
        if dialogue := self.step.prompting and self.step.prompting.history:
            said = (turn for e in reversed((await self.past()).entries) for turn in dialogue.said(e.state, e.output))
            latest = next((hide(value) for role, value in said if role == "user"), None)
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

    async def validate(self, value: Json, done: Validators | None = None) -> Json:
        """A value as the step's output. `done` is as in `codec.load`."""
        if (shape := self.step.output) is None:
            return value
        kind = self.code.output_type(self.step)
        needed = self.plan.given_to_code(self.step.name) if kind and codec.may_change(kind) else set()
        work = partial(values.validate, kind, shape, value, done=done, needed=needed)
        return await values.checking(kind, value, work)

    async def produce(self, output: Json, *, by_a_person: bool = False, limit: int = MAX_VALUE_BYTES) -> Produced:
        """Asks the route, the review's rule, the check and the user's requirements about a valid output."""

        def judge() -> Produced:
            doubt = self.rule(self.step.review, output)
            return Produced(kind="output", route=self._route(output), doubts=[doubt] if doubt else [])

        produced = (
            await offload(judge) if self.step.then.function or (self.step.review and self.step.review.when) else judge()
        )
        if self.step.prompting and self.step.prompting.enforce:
            findings = await self.requirements(output)
            produced.violations, produced.needs_person = findings.violations, bool(findings.reviews)
            produced.doubts += findings.reviews
            produced.unjudged = bool(findings.for_a_judge) and not by_a_person  # They are their own judge.
        try:
            produced.violations += filter(None, [await self.objection(self.step.check, output)])
        except CodeError as error:  # Asking again would not mend the check.
            if error.cause == "code_missing":
                raise
            (produced.violations if self.job.visit.given else produced.doubts).append(
                f"It could not be checked: {error}"
            )
            produced.needs_person = True
        produced.output = await self.blobs.stash(output, self.job.allowance, limit)
        return produced

    async def requirements(self, output: Json) -> Findings:
        """Checks an output against the user's beliefs as they are now, which may be newer than its prompt."""
        prompting = self.step.prompting
        assert prompting is not None
        profile = await self.memory.profiles.of(self.job.run.user)
        beliefs = self.beliefs(profile)
        text = text_of(output | {prompting.cites: None} if prompting.cites else output)
        return await offload(lambda: check(text, beliefs, profile.schema, lambda name, *on: self.code.find(name)(*on)))

    @cached_property
    def where(self) -> Where:
        found = {name: self.read(source) for name, source in self.plan.where.items()}
        return {name: context_value(value) for name, value in found.items() if value is not None}

    def beliefs(self, profile: Profile) -> list[Belief]:
        """Those that this step may read."""
        reads = self.step.prompting.grant.reads if self.step.prompting else []
        if not reads:
            return []
        return [self._as_trusted(belief) for belief in profile.beliefs(reads, self.job.run.key, self.where)]

    def _as_trusted(self, belief: Belief) -> Belief:
        if belief.imported and not self.plan.trusts_user(belief.key):
            return replace(belief, firm=False, wish=True)
        return belief

    def ask(
        self,
        function: Function,
        subject: Json,
        arguments: dict[str, Json] | None = None,
        calls: list[Call] | None = None,
    ) -> Json:
        scope = (
            self.values
            | {SUBJECT: subject, CALLS: calls}
            | {f"${name}": value for name, value in (arguments or {}).items()}
        )
        calling = self.step.calling
        own = self.code.parameters(calling) if arguments and calling else self.code.output_type(self.step)
        return values.call(self.code, function, scope, self.validated | (codec.validators(own) if own else set()))

    async def objection(
        self, guard: Function | None, subject: Json, arguments: dict[str, Json] | None = None
    ) -> str | None:
        """The reason that a check or a precondition gives, if it does."""
        if guard is None:
            return None
        past = await self.past() if CALLS in guard.params.values() else Past()
        reason = await offload(lambda: self.ask(guard, subject, arguments, past.calls()))
        if not isinstance(reason, str | None):
            raise CodeError("code_failed", f"{guard.name} must return None or a reason, not {type(reason).__name__}.")
        return printable(clip(reason, 1000)) if reason else None

    def rule(self, gate: ReviewRule | None, subject: Json, arguments: dict[str, Json] | None = None) -> str | None:
        """The reason that a review's `when` gives for asking a person, if it does. It may return its own."""
        if gate is None or gate.when is None or not (verdict := self.ask(gate.when, subject, arguments)):
            return None
        return verdict[:500] if isinstance(verdict, str) else f"The rule {gate.when.name.rpartition(':')[2]} applies."

    def _route(self, output: Json) -> str | None:
        routing = self.step.then
        if routing.function:
            key = route_key(self.ask(routing.function, output))
        elif routing.field:
            key = route_key(pick(output, routing.field.split(".")))
        else:
            return None
        if key in routing.edges:
            return key
        if OTHERWISE in routing.edges:
            return None
        raise CodeError("code_changed", f"The route of {self.step.name!r} has no target for {key[:80]!r}.")
