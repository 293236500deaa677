"""The local activity that reads the list through which a `Parallel` works."""

from batonpass.errors import InputError
from batonpass.machine.engine.run import item_allowance
from batonpass.protocol.outcomes import Items, Outcome, failed
from batonpass.runtime.activities.context import StepContext

MAX_ITEMS = 1000


async def split(context: StepContext) -> Outcome:
    assert context.step.each is not None
    items = context.read(context.step.each) or []
    if not isinstance(items, list):
        raise InputError(f"{context.step.each.path} is not a list")
    if len(items) > MAX_ITEMS:
        return failed(
            "too_many_items",
            f"{context.step.each.path} has {len(items):,} items; the limit is {MAX_ITEMS:,}.",
        )
    stored = await context.blobs.stash_all(items, item_allowance(len(items)))
    return Items(kind="items", items=stored)
