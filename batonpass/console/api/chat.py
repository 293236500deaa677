"""End users' tokens, and their conversations over AG-UI."""

import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from ag_ui import core as ui
from fastapi import APIRouter, Response
from pydantic import Field
from sse_starlette import ServerSentEvent

from batonpass.client import writing
from batonpass.console.api.bodies import Body, GuardedRoute, misfits
from batonpass.console.api.callers import Caller, EndUser, WithAccount, needs
from batonpass.console.api.runs import check_message, plan_named
from batonpass.console.api.streams import Stream
from batonpass.console.api.turns import Turn
from batonpass.errors import BatonpassError, RunIdTakenError, SetupError
from batonpass.protocol.threads import FROM_USER
from batonpass.protocol.values import bad_name, digest, misfit
from batonpass.runtime.control import EndedError
from batonpass.store import drafts, records, threads, tokens
from batonpass.store.records import RunInfo

router = APIRouter(tags=["conversations"], route_class=GuardedRoute)


class Grant(Body):
    user: str
    pipeline: str
    input: dict[str, Any] = Field({}, description="Other fields of the input of each run that the user starts.")
    seconds: int = Field(3600, ge=1, le=24 * 3600)


@router.post("/tokens", status_code=201, dependencies=[needs("delegate")])
async def grant(caller: WithAccount, body: Grant) -> dict[str, str | int]:
    """A short-lived token for one end user's browser. It opens only that pipeline's AG-UI route."""
    if problem := bad_name(body.user):
        raise misfit({"user": problem})
    plan = await plan_named(caller, body.pipeline)
    opening = writing.opening(plan, "") or {}
    if wrong := {
        f"input.{k}": why for k, why in misfits(plan.input, body.input, "user").items() if k not in (*opening, "user")
    }:
        raise misfit(wrong)
    scope = {
        "user_id": body.user,
        "pipeline": body.pipeline,
        "input": body.input,
        "expires": time.time() + body.seconds,
    }
    token = await caller.database.write(tokens.issue, caller.account.name, issuer=caller.token.digest, **scope)
    return {"token": token, "expires_in": body.seconds}


@router.post(
    "/pipelines/{name}/ag-ui",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}},
)
async def converse(caller: EndUser, name: str, given: ui.RunAgentInput) -> Response:
    """Takes the newest user message, and streams its answer. Sent again, it gets the same answer and nothing runs."""
    newest = max((at for at, message in enumerate(given.messages) if message.role == "user"), default=None)
    content = None if newest is None else given.messages[newest].content
    text = content if isinstance(content, str) else "\n".join(getattr(part, "text", "") for part in content or [])
    if newest is None or not text.strip():
        raise misfit({"messages": "there must be a user message with some text"})
    events = _answer(caller, name, given, given.messages[: newest + 1], text)
    return Stream(caller, (_sent(event) async for event in events), lambda why: _sent(ui.RunErrorEvent(message=why)))


def _sent(event: ui.BaseEvent) -> ServerSentEvent:
    return ServerSentEvent(event.model_dump_json(by_alias=True, exclude_none=True), sep="\n")


async def _answer(
    caller: Caller, pipeline: str, given: ui.RunAgentInput, messages: list[ui.Message], text: str
) -> AsyncGenerator[ui.BaseEvent, None]:
    yield ui.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id)
    if len(messages) < len(given.messages):  # It has part of an answer, which is about to be sent whole.
        yield ui.MessagesSnapshotEvent(messages=messages)
    message = digest(messages[-1].id)
    try:
        run, after = await _deliver(caller, pipeline, given.thread_id, message, text)
        turn = Turn(given, message, messages)
        async for now in caller.client.follow_thread(run.key, after):
            for said in turn.translate(now):
                yield said
            if turn.over:
                return
    except EndedError:
        yield ui.RunErrorEvent(message="This conversation has ended. Start a new one.", code="ended")
    except BatonpassError as error:
        unsaid = isinstance(error, SetupError | RunIdTakenError)  # They name servers and runs.
        yield ui.RunErrorEvent(message="The service is not available. Try again soon." if unsaid else str(error))


async def _deliver(caller: Caller, pipeline: str, thread_id: str, message: str, text: str) -> tuple[RunInfo, int]:
    """Sends the message, unless the thread has it. Returns the run, and the event from which to follow it."""
    read = caller.database.read
    run = await _run_of(caller, pipeline, thread_id, message, text)
    after = (await read(drafts.event_counts, [run.key])).get(run.key, 0)
    thread = await read(threads.read, run.key)
    if message not in (thread.opening, *(said.id for said in thread.messages)):
        plan = thread.plan or await plan_named(caller, pipeline)
        letter = writing.message(plan, text)
        check_message(plan, {name: value for name, value in letter.items() if name != FROM_USER})
        await caller.client.send(run.key, letter | {"id": message})
    return run, after


async def _run_of(caller: Caller, pipeline: str, thread_id: str, message: str, text: str) -> RunInfo:
    """A thread may name a run that a backend started for this user. Any other name is the user's own."""
    client, read, user = caller.client, caller.database.read, caller.token.user_id
    plan, run = await plan_named(caller, pipeline), await read(records.find_run, thread_id)
    if run and (run.user, run.pipeline) == (user, pipeline):
        return run
    id = f"{pipeline[:100]}-{digest(user, thread_id)}"
    if (run := await read(records.find_run, id)) is None:
        opening = writing.opening(plan, text)
        input = caller.token.input | (opening or {}) | {"user": user}
        if wrong := misfits(plan.input, input, "user"):
            raise misfit(wrong)
        with suppress(RunIdTakenError):  # Another message has just opened it.
            await client.start_if_new(pipeline, input, id=id)
            await caller.database.write(threads.note_opening, id, message if opening else "")
        run = await client.get_run(id)
    if (run.user, run.pipeline) != (user, pipeline):
        raise RunIdTakenError
    return run
