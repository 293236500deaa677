"""The local activity that gives an open run today's plan, if the run fits it."""

from temporalio import activity

from batonpass.errors import InputError
from batonpass.machine.dates import zone_of
from batonpass.models.base import CallError
from batonpass.protocol import jobs
from batonpass.protocol.plan import Plan
from batonpass.runtime.activities.begin import groups
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.fitting import UnfitError, require_fit
from batonpass.runtime.activities.list_tools import with_tools_listed
from batonpass.runtime.activities.services import Services
from batonpass.store import workers

OTHER_VERSION = "a worker of an earlier deploy has it. Stop those, and ask again"


async def fit(services: Services, asked: jobs.Upgrading) -> jobs.Fitting:
    """It changes nothing."""
    plan = services.plans[asked.run.pipeline]
    newest = await services.database.read(workers.newest_plan, activity.info().task_queue, asked.run.pipeline)
    if newest not in (None, plan.digest):
        return jobs.Fitting(problem=OTHER_VERSION)
    try:
        return await _fitted(services, asked, await with_tools_listed(services, plan))
    except (UnfitError, CodeError, CallError, InputError) as error:
        return jobs.Fitting(problem=str(error).rstrip("."))


async def _fitted(services: Services, asked: jobs.Upgrading, todays: Plan) -> jobs.Fitting:
    then, checkpoint = await services.plan(asked.plan), asked.checkpoint
    now = Plan.model_validate(todays.stored | {"audience": then.audience})  # A run's audience never changes.
    if now.digest == then.digest:
        return jobs.Fitting()
    blobs = services.blobs_of(asked.run)
    await require_fit(services.code, blobs, then, now, checkpoint, asked.at)
    value = await blobs.load(checkpoint.input)
    zone_of(now, value)
    return jobs.Fitting(plan=now, groups=groups(todays, services.code.find(now.input.name), value) | checkpoint.groups)
