"""The local activity that validates a reviewer's edit."""

from functools import partial

from batonpass.errors import InputError
from batonpass.machine.edits import confined, editable_in
from batonpass.machine.engine.reviews import gate_of
from batonpass.protocol.outcomes import Outcome, Produced
from batonpass.protocol.plan import Shape
from batonpass.protocol.values import hide
from batonpass.runtime.activities import guards, outputs
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.isolation import offload
from batonpass.runtime.activities.values import validate_edit
from batonpass.store import attestation


async def edit(context: StepContext) -> Outcome:
    step, visit, code = context.step, context.job.visit, context.code
    assert visit.review
    assert visit.given
    if visit.review.kind == "action" and visit.call.inner:
        raise InputError("a call that a Task's own agent makes can only be approved or rejected")
    action = step.calling if visit.review.kind == "action" else None
    if visit.given.validated:  # It is being applied again, from the record.
        value = await context.blobs.load(visit.given.value, secrets=True)
    else:
        value, done = await attestation.verify(context.services.database, visit.given.value)
    # Only the Task's own code knows what that returns.
    if visit.review.kind == "effect" and visit.call.inner:
        return Produced(kind="output", output=await context.stash(value))
    if not visit.given.validated:
        kind = code.parameters(action) if action else code.output_type(step)
        shape = Shape(json_schema=action.parameters) if action else step.output or Shape()
        needed = None if action else context.plan.given_to_code(step.name)
        before = (
            None
            if visit.review.kind == "effect"
            else await context.blobs.load(visit.review.output, secrets=True)
        )
        editable = editable_in(step, gate_of(step, visit.review.kind), visit.review.kind, before)
        given = confined(editable, hide(before), value)
        value = await offload(partial(validate_edit, kind, shape, before, given, needed, done))
    if action:
        guarded = (
            guards.Pass() if visit.given.validated else await guards.precondition(context, value)
        )
        if isinstance(guarded, guards.Refuse):
            raise InputError(guarded.reason)
        return Produced(kind="output", output=await context.stash(value))
    return await outputs.produce(context, value, by_a_person=True)
