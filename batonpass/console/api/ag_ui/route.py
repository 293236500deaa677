"""The AG-UI route.

It posts a request's new messages to the thread, and answers with a view of that.
"""

from collections.abc import AsyncGenerator
from dataclasses import replace
from datetime import datetime
from typing import Annotated

from ag_ui import core as ui
from fastapi import APIRouter, Depends, HTTPException, Response
from sse_starlette import ServerSentEvent

from batonpass.client.news import ThreadSnapshot
from batonpass.console.api import addresses
from batonpass.console.api.ag_ui.messages import (
    as_post,
    as_text,
    known_in,
    new_in,
    thread_id,
    words_of,
)
from batonpass.console.api.ag_ui.turns import CLOSING, AgUiTurn
from batonpass.console.api.bodies import GuardedRoute
from batonpass.console.api.callers import Caller, EndUser
from batonpass.console.api.posting import ENDED, post
from batonpass.console.api.streams import EVENT_STREAM, UNAVAILABLE, Stream
from batonpass.errors import BatonpassError, InputError, RunIdTakenError, SetupError
from batonpass.runtime.control import EndedError
from batonpass.store import drafts, records
from batonpass.store.records import Event

router = APIRouter(tags=["threads"], route_class=GuardedRoute)


async def _of_pipeline(caller: EndUser, name: str) -> Caller:
    if caller.token.pipeline != name:
        raise HTTPException(403, "This token is for another pipeline.")
    return caller


@router.post("/pipelines/{name}/ag-ui", response_class=Response, responses=EVENT_STREAM)
async def converse(
    caller: Annotated[Caller, Depends(_of_pipeline)], given: ui.RunAgentInput
) -> Response:
    """Takes the new user messages, and streams their answers.

    With none, it sends the thread as it is.
    """
    caller.streams.require_room(caller.token)
    turn = AgUiTurn(given)
    run, after = None, None
    try:
        if not _asks_for_a_tool(given):
            # Post before the stream begins, since a lost connection cancels the stream.
            run, after = await _deliver(caller, turn)
    except (BatonpassError, HTTPException) as error:
        turn.failure = _as_event(error)
    events = (_encoded(event) async for event in _events(caller, turn, run, after))
    return Stream(caller, events, lambda why: _encoded(ui.RunErrorEvent(message=why)))


def _asks_for_a_tool(given: ui.RunAgentInput) -> bool:
    """Whether the request must be answered by one of the front end's own tools.

    CopilotKit gets its suggestions that way, with a made-up message that must not be posted.
    """
    if not isinstance(given.forwarded_props, dict):
        return False
    return given.forwarded_props.get("toolChoice") not in (None, "auto", "none")


def _encoded(event: ui.BaseEvent) -> ServerSentEvent:
    return ServerSentEvent(event.model_dump_json(by_alias=True, exclude_none=True), sep="\n")


def _as_event(error: BatonpassError | HTTPException) -> ui.RunErrorEvent:
    if isinstance(error, EndedError):
        return ui.RunErrorEvent(message=ENDED, code="ended")
    if isinstance(error, SetupError | RunIdTakenError):
        return ui.RunErrorEvent(message=UNAVAILABLE)
    return ui.RunErrorEvent(message=getattr(error, "detail", str(error)), code="refused")


async def _events(
    caller: Caller, turn: AgUiTurn, run: str | None, after: int | None
) -> AsyncGenerator[ui.BaseEvent, None]:
    yield ui.RunStartedEvent(thread_id=turn.request.thread_id, run_id=turn.request.run_id)
    if run is None:
        for event in turn.without_a_run(is_reload=not _asks_for_a_tool(turn.request)):
            yield event
        return
    async for now in caller.client.follow_thread(run, after):
        for event in turn.translate(now):
            yield event
        if turn.over:
            return


async def _deliver(caller: Caller, turn: AgUiTurn) -> tuple[str | None, int]:
    """Posts the request's new messages, and tells the turn which it is to answer.

    Returns the run's key, if the thread has a run, and the event from which to follow it.
    """
    given = turn.request
    address = await addresses.find(caller, given.thread_id)
    now = await caller.snapshot(address.run.key) if address.run else None
    after = await caller.database.read(drafts.event_count, now.run.key) if now else 0
    known = known_in(given.messages, now)
    turn.ids |= {id: message.id for id, message in known.items()}
    if now and known:
        last_known_at = max(message.at for message in known.values())
        turn.decided = await _decided_since(caller, now, last_known_at)

    last = given.messages[-1] if given.messages else None
    new = new_in(given.messages, set(known))
    if now and isinstance(last, ui.UserMessage) and last.id in known:
        repeated = known[last.id]
        turn.awaited = [repeated.id]
        # Other text under a known id is refused by `post`, unless it is what was first posted.
        if words_of(last) != as_text(repeated):
            await post(caller, address, as_post(last, repeated.id))
    for message in new:
        id = thread_id(message.id)
        try:
            run = await post(caller, address, as_post(message, id))
        except (InputError, HTTPException) as error:
            if message is new[-1]:
                raise
            # Carry on, or one bad message would block all that follow it.
            turn.refused[message.id] = _as_event(error).message
        else:
            address = replace(address, run=run)
            turn.ids[message.id] = id
            turn.awaited.append(id)
    turn.owes_snapshot = not new
    key = address.run.key if address.run else None
    return key, after


async def _decided_since(caller: Caller, now: ThreadSnapshot, moment: datetime) -> list[Event]:
    """Returns the events that closed an approval at or after `moment`."""
    found = await caller.database.read(
        records.list_events, now.run, kind=("review_opened", *CLOSING)
    )
    approvals = {
        event.details["review"]
        for event in found
        if event.kind == "review_opened" and event.details["about"] != "thread"
    }
    return [
        event
        for event in found
        if event.kind in CLOSING and event.details["review"] in approvals and event.at >= moment
    ]
