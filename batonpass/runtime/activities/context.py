"""`StepContext`: one job, with its inputs loaded and the worker's services at hand."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from batonpass.admission.limiter import Limiter
from batonpass.gate.decided_cases import DecidedCases
from batonpass.machine.compile.typecheck import route_key
from batonpass.memory.api import Memory
from batonpass.memory.beliefs.profiles import Profile
from batonpass.memory.beliefs.requirements import Findings, check
from batonpass.models.registry import Models
from batonpass.protocol.jobs import Host, Job
from batonpass.protocol.outcomes import Produced
from batonpass.protocol.plan import CONVERSATION, INPUT, OTHERWISE, Function, Plan, ReviewRule, Source, Step
from batonpass.protocol.values import Json, pick, text_of
from batonpass.runtime.activities.code import Code, CodeError, offload
from batonpass.runtime.activities.effects import Effects
from batonpass.store.blobs import BlobStore
from batonpass.store.database import Database

CASE_CHARACTERS = 2000
_QUICK = 50_000  # Characters.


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
    replacements: Mapping[str, Callable[..., Any]]  # A test's stand-ins for activities, by step name.

    async def context(self, job: Job) -> "StepContext":
        blobs = BlobStore(self.database, job.run.user, job.run.began)
        values = {root: await blobs.load(output.value) for root, output in job.inputs.items()}
        return StepContext(self, job, self.code, self.memory, blobs, values)


@dataclass
class StepContext:
    services: Services
    job: Job
    code: Code
    memory: Memory
    blobs: BlobStore
    values: dict[str, Json]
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

    def read(self, source: Source) -> Json:
        return pick(self.values.get(source.root), source.fields)

    def shown_values(self) -> dict[str, Json]:
        """The inputs without the conversation, which only extraction reads."""
        given = self.values.get(INPUT)
        if not (isinstance(given, dict) and CONVERSATION in given):
            return self.values
        return self.values | {INPUT: {name: item for name, item in given.items() if name != CONVERSATION}}

    def shown(self, source: Source) -> Json:
        return pick(self.shown_values().get(source.root), source.fields)

    async def case_text(self) -> str:
        """What the step sees, as the text by which similar cases are found."""
        text = text_of([self.shown(source) for source in self.step.sees])
        return (await self.profile()).mask().text(text[: 2 * CASE_CHARACTERS])[:CASE_CHARACTERS]

    async def stash(self, value: Json) -> Json:
        return await self.blobs.stash(value, self.job.allowance)

    async def produce(self, value: Json, *, exact: bool = False, validated: bool = False) -> Produced:
        """Validates a value as the step's output, and asks the route and the review's rule about it."""

        def judge() -> Produced:
            shape = None if validated else self.step.output
            output = self.code.validate(shape, value, exact=exact, spare=("confidence", "id")) if shape else value
            doubt = self.rule(self.step.review, output)
            return Produced(kind="output", output=output, route=self._route(output), doubts=[doubt] if doubt else [])

        # Only users' own code can be slow enough to need a thread, and so can a very long value.
        is_quick = not (self.step.functions or self.code.has_validators(self.step.output)) and len(str(value)) < _QUICK
        produced = judge() if is_quick else await offload(judge)
        if self.step.prompting and self.step.prompting.enforce:
            findings = await self.requirements(produced.output)
            produced.violations, produced.needs_person = findings.violations, bool(findings.reviews)
            produced.doubts += findings.reviews
            produced.unjudged = bool(findings.for_a_judge) and not exact  # A person is their own judge.
        produced.output = await self.stash(produced.output)
        return produced

    async def requirements(self, output: Json) -> Findings:
        """Checks an output against the user's beliefs as they are now, which may be newer than its prompt."""
        prompting = self.step.prompting
        assert prompting is not None
        profile = await self.memory.profiles.of(self.job.run.user)
        beliefs = profile.beliefs(prompting.grant.reads, self.job.run.key)
        text = text_of({name: value for name, value in output.items() if name != prompting.cites})
        return await offload(lambda: check(text, beliefs, profile.schema, lambda name, *on: self.code.find(name)(*on)))

    def ask(self, function: Function, subject: Json, arguments: dict[str, Json] | None = None) -> Json:
        scope = self.values | {f"${name}": value for name, value in (arguments or {}).items()}
        return self.code.call(function, scope, subject)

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
