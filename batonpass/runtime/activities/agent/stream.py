"""Putting a model's text where followers can read it, while it is being written."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from uuid import uuid4

from batonpass.memory.beliefs.profiles import Profile
from batonpass.models.schemas import text_so_far
from batonpass.protocol.values import printable
from batonpass.runtime.activities.context import StepContext
from batonpass.store import drafts
from batonpass.store.database import DatabaseAwayError

_WRITE_SECONDS = 0.03  # Between writes, however fast the tokens come.
_MAX_CHARACTERS = 100_000  # The rest of a longer text comes when it is committed.


@asynccontextmanager
async def streaming(
    context: StepContext, *, held: bool
) -> AsyncIterator[Callable[[str], None] | None]:
    """Yields a callback for each piece of the answer, or None if it must not be streamed."""
    step = context.step
    run = context.job.run
    assert step.prompting is not None
    fields = step.prompting.stream
    profile = await context.profile()
    if fields is None or held or not _may_be_seen_early(context, profile):
        yield None
        return
    pieces: list[str] = []
    more = asyncio.Event()
    done = asyncio.Event()

    def take(piece: str) -> None:
        pieces.append(piece)
        more.set()

    begin = partial(drafts.begin, user=run.user, began=run.began, since=run.stored_events)

    async def keep_writing() -> None:
        draft = drafts.Draft(run.key, context.job.visit.id, step.name, uuid4().hex, "")
        while await more.wait() and not done.is_set():
            more.clear()
            answer = printable("".join(pieces)[:_MAX_CHARACTERS])
            text = profile.mask().so_far(text_so_far(answer, fields) if fields else answer)
            if len(text) <= len(draft.text):
                continue
            write = drafts.extend if draft.text else begin
            longer = draft._replace(text=text)
            # A write may be lost, since followers get the whole text once it is committed.
            with suppress(DatabaseAwayError):
                await context.services.database.write_lightly(partial(write, draft=longer))
                draft = longer
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), _WRITE_SECONDS)

    writing = asyncio.create_task(keep_writing())
    try:
        yield take
    finally:
        done.set()
        more.set()
        await writing


def _may_be_seen_early(context: StepContext, profile: Profile) -> bool:
    """Whether followers may read the answer before it has been checked and committed."""
    step = context.step
    assert step.prompting is not None
    if not context.services.has_followers or step.holds_back or context.job.visit.was_rejected:
        return False
    if step.prompting.enforce:
        return not any(belief.firm for belief in context.beliefs(profile))
    return True
