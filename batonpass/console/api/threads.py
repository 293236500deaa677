"""Threads, for their own user and for a backend."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Response
from pydantic import BaseModel, StrictBool
from sqlalchemy import Connection

from batonpass.console.api import addresses, feed
from batonpass.console.api.addresses import Address
from batonpass.console.api.bodies import Body, GuardedRoute
from batonpass.console.api.callers import Anybody, Caller
from batonpass.console.api.posting import MessageBody, post
from batonpass.console.api.runs import Limit, Offset
from batonpass.console.api.streams import EVENT_STREAM, Stream
from batonpass.console.downloads import send_file
from batonpass.errors import NotFoundError
from batonpass.memory.beliefs.profiles import sensitive_mask
from batonpass.store import listing, records, submissions, threads
from batonpass.store.listing import RunFilter
from batonpass.store.records import RunInfo
from batonpass.store.threads import ThreadMessage

router = APIRouter(prefix="/threads", tags=["threads"], route_class=GuardedRoute)


class ThreadInfo(BaseModel):
    id: str
    user: str
    pipeline: str
    open: bool
    started_at: datetime
    updated_at: datetime


class Rating(Body):
    message_id: str
    good: StrictBool
    note: str | None = None


async def _readable(
    caller: Anybody, id: str, user: str | None = None, pipeline: str | None = None
) -> Address:
    return await addresses.find(caller, id, user, pipeline)


async def _writable(
    caller: Anybody, id: str, user: str | None = None, pipeline: str | None = None
) -> Address:
    if not caller.is_end_user:
        caller.needs("steer")
    return await addresses.find(caller, id, user, pipeline)


Readable = Annotated[Address, Depends(_readable)]
Writable = Annotated[Address, Depends(_writable)]


@router.get("")
async def list_threads(
    caller: Anybody,
    response: Response,
    user: str | None = None,
    pipeline: str | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> list[ThreadInfo]:
    """Lists threads, the latest to change first. An end user gets their own."""
    read = caller.database.read
    if caller.is_end_user:
        user, pipeline = caller.scope
        team = caller.account.team
        await caller.may_serve(user)
        runs, count = await read(
            listing.own_threads, user, pipeline, team, limit, offset, trials=caller.is_trying
        )
        names = await read(submissions.thread_names, [run.id for run in runs])
    else:
        chosen = RunFilter(user=user, pipeline=pipeline)
        runs, count = await read(listing.threads_of, caller.account, chosen, limit, offset)
        names = {}
    response.headers["X-Total-Count"] = str(count)
    return [
        ThreadInfo(**dict(run) | {"id": names.get(run.id, run.id)}, open=run.open) for run in runs
    ]


async def _messages(caller: Caller, run: RunInfo) -> list[ThreadMessage]:
    closed = await feed.closed_to(caller, run)

    def read(connection: Connection) -> list[ThreadMessage]:
        if records.is_pruned(connection, run):
            raise NotFoundError("This conversation is no longer kept.")
        messages = threads.messages(connection, run.key)
        mask = sensitive_mask(connection, run.user)
        return feed.shown(caller, messages, mask, closed)

    return await caller.database.read(read)


@router.get("/{id:path}/messages")
async def list_messages(caller: Anybody, thread: Readable) -> list[ThreadMessage]:
    """Lists a thread's messages, oldest first."""
    return await _messages(caller, thread.require_run())


@router.post("/{id:path}/messages", status_code=202)
async def send(caller: Anybody, thread: Writable, message: MessageBody) -> dict[str, str]:
    """Posts a message from the user. A thread's first message starts its run.

    Answers 409 if the thread has ended or the message's id has other text, and 422 if the message
    is refused.
    """
    await post(caller, thread, message)
    return {"id": message.id, "thread": thread.name}


@router.get("/{id:path}/events", response_class=Response, responses=EVENT_STREAM)
async def follow(caller: Anybody, thread: Readable) -> Response:
    """Streams a `snapshot` of the thread, and then each change until the thread ends."""
    return Stream(caller, feed.events(caller, thread.require_run()))


@router.get("/{id:path}/files/{digest}", response_class=Response)
async def download(caller: Anybody, thread: Readable, digest: str) -> Response:
    messages = await _messages(caller, thread.require_run())
    files = [file for message in messages for file in message.files]
    return await send_file(caller, thread.user, files, digest)


@router.post("/{id:path}/stop", status_code=202)
async def stop(caller: Anybody, thread: Writable) -> dict[str, str]:
    """Ends the reply that is under way, and keeps what was sent of it."""
    await caller.client.stop(thread.require_run().key)
    return {"thread": thread.name}


@router.post("/{id:path}/feedback")
async def rate(caller: Anybody, thread: Writable, rating: Rating) -> dict[str, str]:
    """Records what the user thought of a reply, replacing any earlier feedback on it."""
    await caller.client.feedback(
        thread.require_run().key, rating.message_id, good=rating.good, note=rating.note
    )
    return {"id": rating.message_id, "thread": thread.name}
