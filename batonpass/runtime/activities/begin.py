"""The local activity that validates a new run's input, and returns today's plan for it to keep."""

from batonpass.errors import InputError, RefusedError
from batonpass.machine.engine.run import INLINE_BYTES
from batonpass.protocol import jobs
from batonpass.protocol.plan import INPUT, Plan
from batonpass.protocol.values import Json, bad_name, digest, pick
from batonpass.runtime.activities.code import CodeError, offload
from batonpass.runtime.activities.context import Services
from batonpass.store.blobs import BlobStore


async def begin(services: Services, begin: jobs.Begin) -> jobs.Begun:
    begun = jobs.Begun(host=services.host)
    if begin.resuming or begin.input is None:
        return begun
    plan = services.plans[begin.pipeline]
    begun.input_digest = digest(begin.input)
    try:
        if problem := bad_name(begin.input.get("user")):
            raise InputError(f"user: {problem}")
        begun.user = begin.input["user"]
        value = await offload(lambda: services.code.validate(plan.input, begin.input, exact=True, spare=["user"]))
        begun.groups = _groups(plan, value)
        begun.input = await BlobStore(services.database, begun.user, begin.began).stash(value, INLINE_BYTES)
        begun.plan = plan
    except (InputError, CodeError, RefusedError) as error:
        begun.problem = str(error)
    return begun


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
