"""The keys by which the ledger, and the service that is called, know an effect."""

from dataclasses import dataclass, field

from pydantic_core import to_jsonable_python
from temporalio import activity

from batonpass.protocol.plan import Function
from batonpass.protocol.values import Json, digest
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import Services, StepContext
from batonpass.runtime.activities.isolation import offload
from batonpass.store import once_names


@dataclass(frozen=True)
class EffectKeys:
    own: tuple[str, ...]  # Its visit's, and its business key if it has one.
    public: str  # The idempotency key that its activity is given.
    unrecorded: bool  # The ledger may have lost them.
    former: dict[str, str] = field(default_factory=dict)  # Its business key under each name that it may have had.


async def effect_keys(context: StepContext, arguments: dict[str, Json]) -> EffectKeys:
    calling, visit = context.step.calling, context.job.visit
    assert calling is not None
    public = digest(context.job.run.key, visit.id)
    own = [digest(public, visit.round) if visit.round else public]
    former = {}
    if calling.once:
        business = await _business_key(context, calling.once, arguments)
        public = digest(calling.activity, business)
        own.append(public)
        former = {name: digest(name, business) for name in await _former_names(context.services, calling.activity)}
    unrecorded = calling.effect != "none" and await context.ledger_may_lack_effects()
    # A person who says to run it anyway does not want the service to drop it as a repeat, so it gets a new key.
    # With no record to go by they may be mistaken, so an idempotent call keeps its key, by which the service can tell.
    if visit.override and not (unrecorded and calling.effect == "idempotent"):
        public = digest(public, visit.override)
    return EffectKeys(tuple(own), public, unrecorded, former)


async def _business_key(context: StepContext, once: Function, arguments: dict[str, Json]) -> Json:
    key = await offload(lambda: context.ask(once, next(iter(arguments.values()), None), arguments))
    if key is None or key == "":
        raise CodeError("code_failed", f"{once.name} returned no key.")
    return to_jsonable_python(key, fallback=str)


async def _former_names(services: Services, name: str) -> list[str]:
    """It records its own name first, so that of an old and a new worker in a race, one sees the other's."""
    database, queue = services.database, activity.info().task_queue
    if not await database.peek(once_names.is_recorded, name, queue):
        await database.write(once_names.record, name, queue)
    steps = (step for plan in services.plans.values() for step in plan.steps.values())
    current = {step.calling.activity for step in steps if step.calling and step.calling.once}
    return await database.read(once_names.former, name, queue, current)
