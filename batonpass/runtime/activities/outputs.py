"""Making a value a step's output: its validation, its route and its guards."""

from functools import partial

from batonpass.machine import codec
from batonpass.machine.codec import Validators
from batonpass.machine.compile.typecheck import route_key
from batonpass.protocol.outcomes import Produced
from batonpass.protocol.plan import OTHERWISE
from batonpass.protocol.values import MAX_VALUE_BYTES, Json, pick
from batonpass.runtime.activities import guards, rules, values
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext


async def validate(context: StepContext, value: Json, done: Validators | None = None) -> Json:
    """A value as the step's output type writes it. `done` is as in `codec.load`."""
    step = context.step
    if step.output is None:
        return value
    kind = context.code.output_type(step)
    needed = context.plan.given_to_code(step.name) if kind and codec.may_change(kind) else set()
    work = partial(values.validate, kind, step.output, value, done=done, needed=needed)
    return await values.run_validation(kind, value, work)


async def produce(
    context: StepContext, output: Json, *, by_a_person: bool = False, limit: int = MAX_VALUE_BYTES
) -> Produced:
    """Finds a valid output's route, puts it to the guards, and stores it."""
    step = context.step
    produced = Produced(kind="output", route=await _route(context, output))
    guards.apply(produced, await guards.review_rule(context, step.review, output))
    if step.conduct and step.conduct.enforce:
        findings = await guards.requirements(context, output)
        guards.apply(produced, *guards.enforced(findings))
        # No model judges what a person gave.
        produced.unjudged = bool(findings.for_a_judge) and not by_a_person
    checked = await guards.own_check(context, output)
    # A doubt does not hold what a person gave, so it must count as a violation.
    if isinstance(checked, guards.Hold) and context.job.visit.given:
        checked = guards.AskAgain(checked.reason)
    guards.apply(produced, checked)
    produced.output = await context.blobs.stash(output, context.job.allowance, limit)
    return produced


async def _route(context: StepContext, output: Json) -> str | None:
    routing = context.step.then
    if routing.function:
        key = route_key(await rules.ask(context, routing.function, output))
    elif routing.field:
        key = route_key(pick(output, routing.field.split(".")))
    else:
        return None
    if key in routing.edges:
        return key
    if OTHERWISE in routing.edges:
        return None
    raise CodeError(
        "code_changed", f"The route of {context.step.name!r} has no target for {key[:80]!r}."
    )
