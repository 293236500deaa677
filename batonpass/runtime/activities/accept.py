"""The local activity that takes a default, a message or the outputs of branches as a state's output."""

from batonpass.protocol.checkpoint import Given
from batonpass.protocol.outcomes import Outcome
from batonpass.runtime.activities.context import StepContext


async def accept(context: StepContext) -> Outcome:
    step, visit = context.step, context.job.visit
    if step.kind != "parallel":
        given = visit.given or Given()
        return await context.produce(await context.blobs.load(given.value), validated=given.validated)
    parts = [await context.blobs.load(result.value) if result else None for result in visit.results]
    return await context.produce(parts if step.each else dict(zip(step.branches, parts, strict=True)))
