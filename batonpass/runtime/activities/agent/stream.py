"""Putting a model's text where followers can read it, while it is being written."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from uuid import uuid4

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
    """Yields what takes each piece of the answer, or None if nobody may see it before it is
    committed.
    """
    step, run = context.step, context.job.run
    assert step.prompting is not None
    fields, profile = step.prompting.stream, await context.profile()
    if (
        fields is None
        or held
        or not context.services.has_followers
        or step.holds_back
        or context.job.visit.was_rejected
        or (step.prompting.enforce and any(belief.firm for belief in context.beliefs(profile)))
    ):
        yield None
        return
    pieces, more, done = list[str](), asyncio.Event(), asyncio.Event()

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
            if len(text) > len(draft.text):
                write = drafts.extend if draft.text else begin
                # Followers get the whole text once it is committed.
                with suppress(DatabaseAwayError):
                    await context.services.database.write_lightly(
                        partial(write, draft=draft._replace(text=text))
                    )
                    draft = draft._replace(text=text)
                with suppress(TimeoutError):
                    await asyncio.wait_for(done.wait(), _WRITE_SECONDS)

    writing = asyncio.create_task(keep_writing())
    try:
        yield take
    finally:
        done.set()
        more.set()
        await writing
