"""The local activity that validates a reviewer's edit."""

from batonpass.protocol.outcomes import Outcome, Produced
from batonpass.runtime.activities.code import offload, parse
from batonpass.runtime.activities.context import StepContext


async def edit(context: StepContext) -> Outcome:
    visit, calling = context.job.visit, context.step.calling
    assert visit.review and visit.given
    value = visit.given.value
    if visit.review.kind == "action" and calling:
        parsed = await offload(lambda: parse(context.code.parameters(calling.activity), value))
        return Produced(kind="output", output=await context.stash(parsed.model_dump(mode="json", by_alias=True)))
    return await context.produce(value, exact=True)
