"""The local activities: short, repeatable work that needs users' code or the store, and no model."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

import structlog
from sqlalchemy import Connection
from temporalio import activity

from batonpass import telemetry
from batonpass.errors import InputError, RefusedError
from batonpass.gate import recording
from batonpass.machine.definition import Machine
from batonpass.machine.engine.run import INLINE_BYTES, Change, Commit, item_allowance
from batonpass.machine.engine.signals import LETTER_BYTES
from batonpass.protocol import jobs
from batonpass.protocol.checkpoint import Unread
from batonpass.protocol.outcomes import Invalid, Items, Outcome, Produced, failed
from batonpass.protocol.plan import INPUT, Plan
from batonpass.protocol.values import Json, bad_name, digest, pick
from batonpass.runtime.activities.attempts import attempt
from batonpass.runtime.activities.code import CodeError, offload, parse
from batonpass.runtime.activities.context import Services, StepContext
from batonpass.store import erasures, journal, observations
from batonpass.store.blobs import BlobStore, load

log = structlog.get_logger(__name__)

MAX_ITEMS = 1000
_LOGGED = ("review", "decision", "by", "cause", "status", "to")


@dataclass(frozen=True)
class Clerk:
    services: Services
    machines: Mapping[str, Machine]
    host: jobs.Host

    @activity.defn(name=jobs.BEGIN)
    async def begin(self, payload: dict[str, Json]) -> Json:
        """Validates a new run's input, and returns today's plan for it to keep."""
        begin, begun = jobs.Begin.model_validate(payload), jobs.Begun(host=self.host)
        if begin.resuming or begin.input is None:
            return begun.data()
        plan = self.machines[begin.pipeline].plan
        begun.input_digest = digest(begin.input)
        try:
            if problem := bad_name(begin.input.get("user")):
                raise InputError(f"user: {problem}")
            begun.user = begin.input["user"]
            value = await offload(
                lambda: self.services.code.validate(plan.input, begin.input, exact=True, spare=["user"])
            )
            begun.groups = _groups(plan, value)
            begun.input = await BlobStore(self.services.database, begun.user, begin.began).stash(value, INLINE_BYTES)
            begun.plan = plan
        except (InputError, CodeError, RefusedError) as error:
            begun.problem = str(error)
        return begun.data()

    @activity.defn(name=jobs.COMMIT)
    async def commit(self, payload: dict[str, Json]) -> bool:
        """Returns False, having written nothing, if the user has been erased. A repeat adds nothing."""
        commit = Commit.model_validate(payload)
        new = await self.services.database.write(_commit, commit)
        for change in new or []:
            if change.kind == "committed":
                telemetry.STATE_SECONDS.labels(commit.pipeline, change.state).observe(
                    change.details["usage"]["seconds"]
                )
            if change.kind != "entered":
                said = {name: change.details[name] for name in _LOGGED if change.details.get(name)}
                log.info(change.kind.replace("_", " "), run=commit.id, state=change.state, **said)
        return new is not None

    @activity.defn(name=jobs.ACCEPT)
    async def accept(self, job: dict[str, Json]) -> Json:
        """Takes a default, a message or the outputs of branches as a state's output."""
        return await self._at_desk(job, _accept)

    @activity.defn(name=jobs.EDIT)
    async def edit(self, job: dict[str, Json]) -> Json:
        """Validates a reviewer's edit."""
        return await self._at_desk(job, _edit)

    @activity.defn(name=jobs.SPLIT)
    async def split(self, job: dict[str, Json]) -> Json:
        """Reads the list that a `Parallel` works through."""
        return await self._at_desk(job, _split)

    async def _at_desk(self, payload: Json, work: Callable[[StepContext], Awaitable[Outcome]]) -> Json:
        async def laid_out(job: jobs.Job) -> Outcome:
            try:
                return await work(await self.services.context(job))
            except InputError as error:
                return Invalid(kind="invalid", reason=str(error))

        return await attempt(payload, laid_out)

    @activity.defn(name=jobs.SORT)
    async def sort(self, payload: dict[str, Json]) -> Json:
        """Finds the Waits that could take a message."""
        sort = jobs.Sort.model_validate(payload)
        fits, problems = [], []
        for wait in sort.waits:
            assert wait.output is not None
            try:
                await offload(partial(self.services.code.validate, wait.output, sort.message, exact=True, spare=["id"]))
                fits.append(wait.name)
            except (InputError, CodeError) as error:
                problems.append(f"for {wait.name!r}, {error}")
        if not fits:
            return {"problem": "; ".join(problems)}
        try:
            value = await BlobStore(self.services.database, sort.run.user, sort.run.began).stash(
                sort.message, LETTER_BYTES
            )
        except (InputError, RefusedError) as error:
            return {"problem": str(error)}
        return Unread(value=value, fits=fits).data()


def _commit(connection: Connection, commit: Commit) -> list[Change] | None:
    if erasures.erased_since(connection, commit.user, commit.began):
        erasures.purge_later(connection, [commit.execution])
        return None
    new = journal.commit(connection, commit)
    for change in new:
        if change.kind == "learned":
            observations.add(connection, commit.user, load(connection, commit.user, change.details["observations"]))
    recording.record(connection, new)
    return new


def _groups(plan: Plan, value: Json) -> dict[str, str]:
    groups = {}
    for step in plan.steps.values():
        for path in [path for gate in step.gates for path in (gate.to, gate.escalate_to) if path]:
            root, *fields = path.split(".")
            if root == INPUT and fields and (group := pick(value, fields)) is not None:
                if problem := bad_name(group):
                    raise InputError(f"{'.'.join(fields)}: {problem}")
                groups[path] = group
    return groups


async def _accept(context: StepContext) -> Outcome:
    step, visit = context.step, context.job.visit
    if step.kind != "parallel":
        return await context.produce(await context.blobs.load(visit.given.value if visit.given else None))
    parts = [await context.blobs.load(result.value) if result else None for result in visit.results]
    return await context.produce(parts if step.each else dict(zip(step.branches, parts, strict=True)))


async def _edit(context: StepContext) -> Outcome:
    visit, calling = context.job.visit, context.step.calling
    assert visit.review and visit.given
    value = visit.given.value
    if visit.review.kind == "action" and calling:
        parsed = await offload(lambda: parse(context.code.parameters(calling.activity), value))
        return Produced(kind="output", output=await context.stash(parsed.model_dump(mode="json", by_alias=True)))
    return await context.produce(value, exact=True)


async def _split(context: StepContext) -> Outcome:
    assert context.step.each is not None
    items = context.read(context.step.each) or []
    if not isinstance(items, list):
        raise InputError(f"{context.step.each.path} is not a list")
    if len(items) > MAX_ITEMS:
        return failed(
            "too_many_items", f"{context.step.each.path} has {len(items):,} items; the limit is {MAX_ITEMS:,}."
        )
    return Items(kind="items", items=await context.blobs.stash_all(items, item_allowance(len(items))))
