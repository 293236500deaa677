"""The keys by which the ledger, and the service that is called, identify an effect."""

from dataclasses import replace
from uuid import uuid4

from pydantic_core import to_jsonable_python
from temporalio import activity

from batonpass.protocol.jobs import Job
from batonpass.protocol.values import Json, digest
from batonpass.runtime.activities import rules
from batonpass.runtime.activities.calls.effects import LINGER_SECONDS
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.services import Services
from batonpass.store import ledger, once_names, restores
from batonpass.store.calls import CallIdentity
from batonpass.store.claims import Effect, LedgerEntry


async def effect_of(context: StepContext, arguments: dict[str, Json]) -> Effect:
    """The effect of a Task's or a tool's call, so far without its business key."""
    job = context.job
    calling = context.step.calling
    assert calling is not None
    is_repeatable = calling.effect != "unrepeatable"
    terms = await _terms(context, arguments, job.visit.call.override)
    terms = replace(terms, idempotent=is_repeatable)
    position = digest(job.run.key, job.visit.id)
    call = _identity(job, calling.activity, arguments)
    if call is None:
        return Effect(job.run.key, position, terms, round_of(job, is_repeatable=False))
    if job.step.kind == "task":
        call = replace(call, position_keys=(position,))
    else:
        siblings = tuple(digest(job.run.key, visit) for visit in positions(context))
        call = replace(call, sibling_keys=siblings)
    call = replace(call, idempotent=is_repeatable)
    return Effect(job.run.key, call, terms, round_of(job, is_repeatable=is_repeatable))


async def inner_effect_of(
    context: StepContext,
    name: str,
    arguments: Json,
    *,
    position: str,
    asked: set[str],
    override: str | None,
) -> Effect:
    """The effect of a call to `current_step().effect`. `position` is its name in release 0.2.0."""
    job = context.job
    terms = await _terms(context, arguments, override)
    position_key = digest(job.run.key, job.visit.id, "inside", position)
    call = _identity(job, _inner(name), arguments)
    if call is None:
        return Effect(job.run.key, position_key, terms)
    call = replace(call, asked=frozenset(asked), position_keys=(position_key,))
    return Effect(job.run.key, call, terms)


def inner_signature(name: str, arguments: Json) -> str:
    return digest(_inner(name), arguments)


def _inner(name: str) -> str:
    return f"inside {name}"


def _identity(job: Job, callee: str, arguments: Json) -> CallIdentity | None:
    """None for a visit that began in format 1 or 2, whose key comes from its position."""
    if job.visit.serial is None:
        return None
    run = job.run.rounds.key if job.run.rounds else job.run.key
    return CallIdentity(
        run, job.visit.serial, job.timeline, job.branch, digest(callee), digest(callee, arguments)
    )


async def _terms(context: StepContext, arguments: Json, override: str | None) -> ledger.Claim:
    run = context.job.run
    return ledger.Claim(
        keys=(),
        arguments=digest(arguments),
        holder=uuid4().hex,
        seconds=(context.step.timeout or LINGER_SECONDS) + ledger.SETTLE_SECONDS,
        user=run.user,
        began=run.began,
        override=override,
        unrecorded=await ledger_may_lack_effects(context),
    )


async def ledger_may_lack_effects(context: StepContext) -> bool:
    """Whether a recovery or a restore may have lost the record of some of the run's effects."""
    run = context.job.run
    return run.recovered or await context.services.database.peek(restores.may_lack_effects, run)


def round_of(job: Job, *, is_repeatable: bool) -> tuple[int | str, ...]:
    """The round that a call belongs to, which gives it a row of its own in the ledger.

    In a child run, a repeatable call also runs again in each round of its parent's call.
    """
    found: list[int | str] = []
    if job.visit.call.round:
        found.append(job.visit.call.round)
    if is_repeatable and job.run.rounds and job.run.rounds.round:
        found.append(job.run.rounds.round)
    return tuple(found)


def positions(context: StepContext) -> list[str]:
    """The ids that this visit could have had in another timeline.

    A Task has only its own. A tool's visit could have been any of its agent's calls.
    """
    visit = context.job.visit
    if context.step.kind == "task":
        return [visit.id]
    agent = context.plan.steps[visit.state.partition(".")[0]].prompting
    assert agent is not None
    agent_visit = visit.id.rpartition("/")[0]
    return [f"{agent_visit}/{number}" for number in range(1, agent.max_calls + 1)]


async def with_business_key(
    context: StepContext, effect: Effect, arguments: dict[str, Json]
) -> Effect:
    """The effect with the key that the step's `once` function gives, if it has that function."""
    calling = context.step.calling
    if calling is None or calling.once is None:
        return effect
    returned = await rules.ask_about_call(context, calling.once, arguments)
    if returned is None or returned == "":
        raise CodeError("code_failed", f"{calling.once.name} returned no key.")
    business = to_jsonable_python(returned, fallback=str)
    former_names = await _former_names(context.services, calling.activity)
    former = {name: digest(name, business) for name in former_names}
    terms = replace(effect.terms, former_keys=former)
    return replace(effect, terms=terms, business_key=digest(calling.activity, business))


async def _former_names(services: Services, name: str) -> list[str]:
    """The names under which this activity may have used its `once` keys before a rename.

    Today's name is recorded first, so that if an old and a new worker race, one of them sees the
    other's name.
    """
    database = services.database
    queue = activity.info().task_queue
    if not await database.peek(once_names.is_recorded, name, queue):
        await database.write(once_names.record, name, queue)
    steps = (step for plan in services.plans.values() for step in plan.steps.values())
    current = {step.calling.activity for step in steps if step.calling and step.calling.once}
    return await database.read(once_names.former, name, queue, current)


def idempotency_key(job: Job, ledger_entry: LedgerEntry | None) -> str:
    """The key that the callee is given: its business key if it has one, and else its own."""
    if ledger_entry is None:
        return digest(job.run.key, job.visit.id)
    key = ledger_entry.key
    claim = ledger_entry.claim
    if claim.override is None:
        return key
    # After a restore, a person may be wrong that the effect never happened. Send the original key,
    # so that the service can drop a repeat.
    if claim.unrecorded and claim.idempotent:
        return key
    # A person wants the call made anyway, so the service must not drop it as a repeat.
    return digest(key, claim.override)
