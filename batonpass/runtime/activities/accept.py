"""The local activity that makes a state's output of a default, a message or branches' outputs."""

from batonpass.machine.codec import ALL
from batonpass.protocol.outcomes import Outcome, failed
from batonpass.protocol.values import Json, is_ref, size
from batonpass.protocol.visits import Given
from batonpass.runtime.activities import outputs
from batonpass.runtime.activities.context import StepContext

MAX_JOINED_BYTES = 64_000_000


async def accept(context: StepContext) -> Outcome:
    if context.step.kind == "parallel":
        return await _join_branches(context)
    given = context.job.visit.given or Given()
    value = await context.blobs.load(given.value, secrets=True)
    if not given.validated:
        # A default, which today's type must still accept, or a message that release 0.1.0 stored.
        value = await outputs.validate(context, value, ALL if given.stand_in else None)
    return await outputs.produce(context, value)


async def _join_branches(context: StepContext) -> Outcome:
    step = context.step
    results = context.job.visit.fan_out.results
    stored: list[Json] = [result.value if result else None for result in results]
    total = sum(part["bytes"] if is_ref(part) else size(part) for part in stored)
    if total > MAX_JOINED_BYTES:
        return failed(
            "too_large",
            f"Its branches made {total:,} bytes, and the limit is {MAX_JOINED_BYTES:,}.",
        )
    parts = [await context.blobs.load(part, secrets=True) for part in stored]
    joined = parts if step.each else dict(zip(step.branches, parts, strict=True))
    return await outputs.produce(context, joined, limit=2 * MAX_JOINED_BYTES)
