"""A thread as its user may see it, and the events that keep a page in step with it."""

from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel
from sse_starlette import ServerSentEvent

from batonpass.client.news import ThreadSnapshot
from batonpass.console.api.callers import Caller
from batonpass.console.api.posting import refusal_of
from batonpass.console.api.streams import server_event
from batonpass.memory.beliefs.masking import Mask
from batonpass.runtime.control import EndedError
from batonpass.store import submissions, threads
from batonpass.store.records import RunInfo
from batonpass.store.threads import ThreadMessage

Status = Literal["idle", "replying", "staff", "parked", "ended"]


class State(BaseModel):
    status: Status
    tools: list[str]  # The names of those that are running.
    approvals: int  # How many decisions are awaited.
    staff: str | None  # Who has joined.
    can_stop: bool


def status_of(now: ThreadSnapshot) -> Status:
    if not now.run.open:
        return "ended"
    if now.is_with_staff:
        return "staff"
    if now.is_stuck:
        return "parked"
    return "idle" if now.is_users_turn else "replying"


def state_of(now: ThreadSnapshot) -> State:
    status = status_of(now)
    steps = now.thread.plan.steps.values() if now.thread.plan else ()
    can_stop = False
    if status == "replying":
        can_stop = any(step.prompting and step.prompting.yields_to for step in steps)
    return State(
        status=status,
        tools=now.running,
        approvals=len(now.approvals),
        staff=now.hold.hold.by if now.hold else None,
        can_stop=can_stop,
    )


def shown(
    caller: Caller, messages: list[ThreadMessage], mask: Mask, closed: set[str]
) -> list[ThreadMessage]:
    """Returns messages as the caller may read them: masked, and without those of `closed` states.

    An end user reads their own words as they wrote them, and replies as they were streamed.
    """

    def masked(message: ThreadMessage) -> ThreadMessage:
        if caller.account.sensitive and (message.role == "user" or not caller.is_end_user):
            return message
        return message.masked(mask.text)

    return [
        masked(message)
        for message in messages
        if not (message.role == "assistant" and message.author in closed)
    ]


async def closed_to(caller: Caller, run: RunInfo) -> set[str]:
    return set() if caller.is_end_user else await caller.closed_states(run.key)


@dataclass
class _Page:
    """What one reader has been sent."""

    messages: list[ThreadMessage] | None = None
    drafts: dict[str, str] = field(default_factory=dict)
    state: State | None = None

    def missing(self, messages: list[ThreadMessage]) -> list[ThreadMessage] | None:
        """Returns the messages not yet sent, or None if all must be sent, as after a reset."""
        if self.messages is None or messages[: len(self.messages)] != self.messages:
            return None
        return messages[len(self.messages) :]

    def update_drafts(self, now: ThreadSnapshot, closed: set[str]) -> Iterator[ServerSentEvent]:
        said = {message.id for message in self.messages or ()}
        writing = {
            id: draft for id, draft in now.writing if id not in said and draft.state not in closed
        }
        for id, text in list(self.drafts.items()):
            if id in said:
                del self.drafts[id]
            elif id not in writing or not writing[id].text.startswith(text):
                del self.drafts[id]
                yield server_event("reset", {"id": id})
        for id, draft in writing.items():
            if more := draft.text[len(self.drafts.get(id, "")) :]:
                self.drafts[id] = draft.text
                yield server_event("delta", {"id": id, "author": draft.state, "text": more})


async def events(caller: Caller, run: RunInfo) -> AsyncGenerator[ServerSentEvent, None]:
    page = _Page()
    closed: set[str] = set()
    async for now in caller.client.follow_thread(run.key):
        if now.events or page.messages is None:
            closed = await closed_to(caller, run)
        messages = now.thread.messages
        missing = page.missing(messages)
        page.messages = messages
        if missing is None:
            page.drafts.clear()
            with_feedback = await caller.database.read(threads.with_feedback, run.key, messages)
            whole = shown(caller, with_feedback, now.mask, closed)
            yield server_event(
                "snapshot", {"messages": [message.model_dump(mode="json") for message in whole]}
            )
        for message in shown(caller, missing or [], now.mask, closed):
            yield server_event("message", message.model_dump(mode="json"))
        for event in page.update_drafts(now, closed):
            yield event
        for event in await _refusals(caller, now):
            yield event
        state = state_of(now)
        if state != page.state:
            page.state = state
            yield server_event("state", state.model_dump())


async def _refusals(caller: Caller, now: ThreadSnapshot) -> list[ServerSentEvent]:
    if not (now.refusals or now.was_refused):
        return []
    posted = await caller.database.read(submissions.ids_in, now.run.id)
    if now.was_refused:
        ids = posted
    else:
        refused = {one.id or "" for one in now.refusals}
        ids = sorted(refused.intersection(posted))
    found = []
    for id in ids:
        if refusal := refusal_of(now, id):
            code = "ended" if isinstance(refusal, EndedError) else "refused"
            found.append(server_event("refused", {"id": id, "error": str(refusal), "code": code}))
    return found
