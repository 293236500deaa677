"""`Desk`: one job laid out for an activity, with its inputs loaded and its user's code at hand."""

from dataclasses import dataclass
from typing import Self

from batonpass.machine.outcomes import Produced
from batonpass.machine.plan import OTHERWISE, Function, Gate, Source, Step
from batonpass.machine.typecheck import route_key
from batonpass.machine.values import Json, pick
from batonpass.runtime.code import Code, CodeError, offload
from batonpass.runtime.jobs import Job
from batonpass.store.blobs import Shelf
from batonpass.store.database import Database


@dataclass(frozen=True)
class Desk:
    job: Job
    code: Code
    shelf: Shelf
    values: dict[str, Json]

    @classmethod
    async def lay_out(cls, job: Job, code: Code, database: Database) -> Self:
        shelf = Shelf(database, job.run.user, job.run.began)
        return cls(job, code, shelf, {root: await shelf.load(output.value) for root, output in job.inputs.items()})

    @property
    def step(self) -> Step:
        return self.job.step

    def read(self, source: Source) -> Json:
        return pick(self.values.get(source.root), source.fields)

    async def stash(self, value: Json) -> Json:
        return await self.shelf.stash(value, self.job.allowance)

    async def produce(self, value: Json, *, exact: bool = False) -> Produced:
        """Validates a value as the step's output, and asks the route and the review's rule about it."""

        def judge() -> Produced:
            shape = self.step.output
            output = self.code.validate(shape, value, exact=exact, spare=("confidence", "id")) if shape else value
            doubt = self.rule(self.step.review, output)
            return Produced(kind="output", output=output, route=self._route(output), doubts=[doubt] if doubt else [])

        produced = await offload(judge)
        produced.output = await self.stash(produced.output)
        return produced

    def ask(self, function: Function, subject: Json, arguments: dict[str, Json] | None = None) -> Json:
        scope = self.values | {f"${name}": value for name, value in (arguments or {}).items()}
        return self.code.call(function, scope, subject)

    def rule(self, gate: Gate | None, subject: Json, arguments: dict[str, Json] | None = None) -> str | None:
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
