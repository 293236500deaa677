"""Putting a user's message in a thread exactly once, however often it is sent."""

import asyncio
import time
from contextlib import aclosing, suppress
from uuid import uuid4

from pydantic import Field

from batonpass.client import writing
from batonpass.client.news import ThreadSnapshot
from batonpass.console.api import uploads
from batonpass.console.api.addresses import Address
from batonpass.console.api.bodies import Body, wrong_fields
from batonpass.console.api.callers import Caller
from batonpass.console.api.runs import plan_named, start_run
from batonpass.errors import InputError, NotFoundError, RefusedError
from batonpass.machine.engine.starting import wrong_input
from batonpass.machine.files import File
from batonpass.protocol.values import MAX_NAME, digest, field_error
from batonpass.runtime.control import EndedError
from batonpass.store import drafts, submissions, threads
from batonpass.store.records import RunInfo
from batonpass.store.submissions import Submission

ENDED = "This conversation has ended. Start a new one."
_ID_TAKEN = "Another message already has this id. Send this one under a new id."
_VERDICT_SECONDS = 3


class MessageBody(Body):
    id: str = Field(
        default_factory=lambda: uuid4().hex,
        pattern=r"\S",
        max_length=MAX_NAME,
        description="With an id, the message is safe to send again.",
    )
    text: str = ""
    files: list[uploads.Upload] = []


async def post(caller: Caller, address: Address, message: MessageBody) -> RunInfo:
    """Posts a user's message, and starts the thread's run if it has none. Returns the run.

    It returns once a worker has accepted the message or, if none answers soon, once Temporal has
    it.
    """
    if not (message.text.strip() or message.files):
        raise field_error({"text": "it is empty, and there is no file"})
    content = digest(message.text, [(file.name, file.base64, file.text) for file in message.files])
    submission = Submission(
        address.run_id, message.id, address.user, address.name, content, address.is_trial
    )
    now = await caller.snapshot(address.run.key) if address.run else None
    if now and await _is_repeat(caller, now, submission, message.text):
        return now.run
    if now and not now.run.open:
        raise EndedError(ENDED)
    files = await uploads.accepted(message.files)
    if now is None:
        await caller.admit(address.user)
    authorised = caller.token.at if caller.is_end_user else time.time()
    if not await caller.database.write(submissions.add, submission, authorised):
        raise RefusedError(_ID_TAKEN)

    is_the_input = now is None and await _start(caller, address, message, files)
    now = now or await caller.snapshot(address.run_id)
    if is_the_input or now.was_refused:
        await _wait_for_acceptance(caller, now, message.id, 0)
    else:
        await _send(caller, now, message, files)
    return now.run


async def _is_repeat(
    caller: Caller, now: ThreadSnapshot, submission: Submission, text: str
) -> bool:
    """Whether the thread has this message already. Raises if it has another under the same id.

    A validator may have changed the text, so what was first posted is compared where that is known.
    """
    thread = now.thread
    id = submission.id
    if not (thread.has(id) or id == thread.opening):
        if id in thread.turns or id in dict(now.writing):
            raise RefusedError(_ID_TAKEN)
        return False
    if first := await caller.database.read(submissions.first_digest, submission):
        is_same = first == submission.digest
    else:
        is_same = all(said.text == text for said in thread.messages if said.id == id)
    if not is_same:
        raise RefusedError(_ID_TAKEN)
    return True


async def _start(caller: Caller, address: Address, message: MessageBody, files: list[File]) -> bool:
    """Starts the thread's run, and returns whether the message became its input.

    Another request may have started the run meanwhile.
    """
    plan = await plan_named(caller, address.pipeline)
    opening = writing.opening(plan, message.text, files)
    input = (caller.token.input or {}) | (opening or {}) | {"user": address.user}
    wrong = wrong_fields(plan.input, input, "user")
    if wrong and caller.is_end_user and wrong.keys().isdisjoint(opening or ()):
        # The fault is in the input that their token carries, and not in their message.
        raise InputError(
            "This conversation could not be started. Please reload the page.", fields=wrong
        )
    if wrong:
        raise field_error(wrong)
    id = message.id if opening else None
    is_new = await start_run(
        caller, address.pipeline, input, id=address.run_id, any_input=True, opening=id
    )
    if is_new and id:
        await caller.database.write(threads.note_opening, address.run_id, id)
    return bool(is_new and id)


async def _send(
    caller: Caller, now: ThreadSnapshot, message: MessageBody, files: list[File]
) -> None:
    run = now.run
    plan = now.thread.plan or await plan_named(caller, run.pipeline)
    payload = writing.message(plan, message.text, files)
    after = await caller.database.read(drafts.event_count, run.key)
    try:
        await caller.client.send(run.key, payload | {"id": message.id})
    except (EndedError, NotFoundError):
        # An earlier attempt may have arrived in time.
        if not await _wait_for_acceptance(caller, now, message.id, after):
            raise EndedError(ENDED) from None
    else:
        await _wait_for_acceptance(caller, now, message.id, after)


async def _wait_for_acceptance(caller: Caller, before: ThreadSnapshot, id: str, after: int) -> bool:
    """Returns True once the thread has the message, and raises if the message is refused.

    Only a worker has the validators, so this returns False if none answers soon.
    """
    following = caller.client.follow_thread(before.run.key, after, before.thread)
    seconds = _VERDICT_SECONDS if caller.site.has_worker else 0.2
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds), aclosing(following):
            async for now in following:
                if now.thread.has(id):
                    return True
                if refusal := refusal_of(now, id):
                    raise refusal
    return False


def refusal_of(now: ThreadSnapshot, id: str) -> InputError | EndedError | None:
    """Why a posted message will not be in the thread, if that has just become known.

    A repeat is no refusal.
    """
    if now.thread.has(id):
        return None
    if now.was_refused:
        reason = now.run.reason.removeprefix(wrong_input(now.run.pipeline))
        if id != now.thread.opening:
            reason = f"the conversation could not start, because {reason}"
    elif not now.run.open:
        return EndedError(ENDED)
    else:
        reasons = (one.reason for one in now.refusals if one.signal == "message" and one.id == id)
        reason = next(reasons, "")
    if not reason:
        return None
    return InputError(f"Not sent: {now.mask.text(reason).rstrip('.')}.")
