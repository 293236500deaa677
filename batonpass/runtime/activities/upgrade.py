"""The local activity that gives an open run today's plan, if the run fits it."""

from temporalio import activity

from batonpass.errors import InputError
from batonpass.machine.dates import zone_of
from batonpass.models.base import CallError
from batonpass.protocol import jobs
from batonpass.protocol.plan import ADMINS, Plan, is_path
from batonpass.runtime.activities.begin import groups
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.fitting import UnfitError, require_fit
from batonpass.runtime.activities.list_tools import with_tools_listed
from batonpass.runtime.activities.services import Services
from batonpass.store import audiences, workers

OTHER_VERSION = "a worker of an earlier deploy has it. Stop those, and ask again"


async def fit(services: Services, asked: jobs.Upgrading) -> jobs.Fitting:
    """Today's plan for the run, or why the run cannot take it. Nothing is changed."""
    plan = services.plans[asked.run.pipeline]
    newest = await services.database.read(
        workers.newest_plan, activity.info().task_queue, asked.run.pipeline
    )
    if newest not in (None, plan.digest):
        return jobs.Fitting(problem=OTHER_VERSION)
    try:
        return await _fitted(services, asked, await with_tools_listed(services, plan))
    except (UnfitError, CodeError, CallError, InputError) as error:
        return jobs.Fitting(problem=str(error).rstrip("."))


async def _fitted(services: Services, asked: jobs.Upgrading, todays: Plan) -> jobs.Fitting:
    old = await services.plan(asked.plan)
    checkpoint = asked.checkpoint
    for visit in checkpoint.active.values():
        visit.ensure_payload(old.steps[visit.state])
    audience = await services.database.read(audiences.fixed, asked.run.key)
    new = Plan.model_validate(todays.stored | {"audience": old.audience})
    for step in new.steps.values():
        for gate in step.gates:
            gate.to = _within(audience, gate.to)
            gate.escalate_to = _within(audience, gate.escalate_to)
    if new.digest == old.digest:
        return jobs.Fitting()
    blobs = services.blobs_of(asked.run)
    await require_fit(services.code, blobs, old, new, checkpoint, asked.at)
    value = await blobs.load(checkpoint.input)
    zone_of(new, value)  # Raises if the input names no valid time zone.
    named = groups(todays, services.code.find(new.input.name), value)
    reviewers = {path: _within(audience, group) or group for path, group in named.items()}
    return jobs.Fitting(plan=new, groups=reviewers)


def _within(audience: set[str], group: str | None) -> str | None:
    """The group itself, or the admins if it is outside the run's audience.

    A run's audience never changes, and a group outside it could not open its review.
    """
    if group is None or is_path(group) or not audience or group in audience:
        return group
    return ADMINS
