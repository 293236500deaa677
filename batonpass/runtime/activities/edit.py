"""The local activity that validates a reviewer's edit."""

from functools import partial

from batonpass.errors import InputError
from batonpass.machine.codec import Validators
from batonpass.machine.edits import confined, editable_in
from batonpass.machine.engine.reviews import rule_for
from batonpass.protocol.outcomes import Outcome, Produced
from batonpass.protocol.plan import Calling, Shape
from batonpass.protocol.values import Json, hide
from batonpass.runtime.activities import guards, outputs
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.isolation import offload
from batonpass.runtime.activities.values import validate_edit
from batonpass.store import attestation


async def edit(context: StepContext) -> Outcome:
    visit = context.job.visit
    review = visit.review
    assert review
    assert visit.given
    if review.kind == "action" and visit.call.inner:
        raise InputError("a call that a Task's own agent makes can only be approved or rejected")
    is_validated = visit.given.validated  # The edit is being applied again, from the record.
    done = None
    if is_validated:
        value = await context.blobs.load(visit.given.value, secrets=True)
    else:
        value, done = await attestation.verify(context.services.database, visit.given.value)
    if review.kind == "effect" and visit.call.inner:
        # Only the Task's own code knows the type of an inner effect's result.
        return Produced(kind="output", output=await context.stash(value))
    # The call whose arguments were edited, or None if an output was.
    action = context.step.calling if review.kind == "action" else None
    if not is_validated:
        value = await _validate(context, action, value, done)
    if action is None:
        return await outputs.produce(context, value, by_a_person=True)
    if not is_validated:
        guarded = await guards.precondition(context, value)
        if isinstance(guarded, guards.Refuse):
            raise InputError(guarded.reason)
    return Produced(kind="output", output=await context.stash(value))


async def _validate(
    context: StepContext, action: Calling | None, value: Json, done: Validators | None
) -> Json:
    step = context.step
    review = context.job.visit.review
    assert review
    if action:
        kind = context.code.parameters(action)
        shape = Shape(json_schema=action.parameters)
        needed = None
    else:
        kind = context.code.output_type(step)
        shape = step.output or Shape()
        needed = context.plan.given_to_code(step.name)
    before = None
    if review.kind != "effect":
        before = await context.blobs.load(review.output, secrets=True)
    editable = editable_in(step, rule_for(step, review.kind), review.kind, before)
    given = confined(editable, hide(before), value)
    return await offload(partial(validate_edit, kind, shape, before, given, needed, done))
