"""The local activity that validates a new run's input, and returns today's plan for it to keep."""

from typing import Any

from batonpass.errors import InputError, RefusedError
from batonpass.machine.compile import graph, typecheck
from batonpass.machine.dates import zone_of
from batonpass.machine.engine.run import INLINE_BYTES
from batonpass.protocol import jobs
from batonpass.protocol.plan import INPUT, Plan, Source, is_path
from batonpass.protocol.values import Json, bad_name, input_digest, pick
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.message import require_room
from batonpass.runtime.activities.services import Services
from batonpass.runtime.activities.values import validate_sent
from batonpass.store import restores
from batonpass.store.blobs import BlobStore


async def begin(services: Services, begin: jobs.Begin) -> jobs.Begun:
    begun = jobs.Begun(host=services.host)
    plan = services.plans[begin.pipeline]
    if begin.enter:
        begun.problem = graph.why_not_from(plan, begin.enter, set(begin.outputs))
        begun.plan = None if begun.problem else plan
    if begin.resuming or begin.input is None:
        return begun
    begun.input_digest = input_digest(begin.input)
    if begin.due is not None:
        begun.may_be_repeat = await services.database.peek(restores.may_be_repeat, begin.due)
    try:
        if problem := bad_name(begin.input.get("user")):
            raise InputError(f"user: {problem}")
        begun.user = begin.input["user"]
        needed = plan.given_to_code(INPUT)
        value = await validate_sent(
            services.code, services.database, plan.input, begin.input, "user", needed
        )
        require_room(services, plan, INPUT, value)
        _require_zone(plan, value)
        begun.groups = groups(plan, services.code.find(plan.input.name), value)
        blobs = BlobStore(services.database, begun.user, begin.began)
        begun.input = await blobs.stash(value, INLINE_BYTES)
        begun.plan = plan
        begun.plan_digest = plan.digest
    except (InputError, CodeError, RefusedError) as error:
        begun.problem = str(error)
    return begun


def _require_zone(plan: Plan, value: Json) -> None:
    try:
        zone_of(plan, value)
    except InputError as error:
        assert isinstance(plan.timezone, Source)
        raise InputError(f"{'.'.join(plan.timezone.fields)}: {error}") from None


def groups(plan: Plan, kind: Any, value: Json) -> dict[str, str]:
    """The groups of reviewers that the input names, by the path of the field that names each."""
    found = {}
    paths = [decider for _, decider in plan.deciders if is_path(decider)]
    for path in paths:
        field = path.partition(".")[2]
        group = pick(value, typecheck.stored_path(kind, field.split(".")))
        if group is None:
            continue
        if problem := bad_name(group):
            raise InputError(f"{field}: {problem}")
        if plan.audience and path not in plan.audience and group not in plan.audience:
            raise InputError(f"{field}: {group!r} is not in this pipeline's audience")
        found[path] = group
    return found
