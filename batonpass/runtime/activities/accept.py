"""The local activity that takes a default, a message or the outputs of branches as a state's
output.
"""

from batonpass.machine.codec import ALL
from batonpass.protocol.outcomes import Outcome, failed
from batonpass.protocol.values import Json, is_ref, size
from batonpass.protocol.visits import Given
from batonpass.runtime.activities import outputs
from batonpass.runtime.activities.context import StepContext

MAX_JOINED_BYTES = 64_000_000


async def accept(context: StepContext) -> Outcome:
    step, visit = context.step, context.job.visit
    if step.kind != "parallel":
        given = visit.given or Given()
        value = await context.blobs.load(given.value, secrets=True)
        # A default, which today's type must still take, or a message kept by 0.1.0.
        if not given.validated:
            value = await outputs.validate(context, value, ALL if given.stand_in else None)
        return await outputs.produce(context, value)
    kept: list[Json] = [result.value if result else None for result in visit.fan_out.results]
    if (
        total := sum(part["bytes"] if is_ref(part) else size(part) for part in kept)
    ) > MAX_JOINED_BYTES:
        return failed(
            "too_large",
            f"Its branches made {total:,} bytes, and the limit is {MAX_JOINED_BYTES:,}.",
        )
    parts = [await context.blobs.load(part, secrets=True) for part in kept]
    joined = parts if step.each else dict(zip(step.branches, parts, strict=True))
    return await outputs.produce(context, joined, limit=2 * MAX_JOINED_BYTES)
