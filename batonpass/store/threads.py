"""Reading a run's thread from its past. Every view of a conversation comes from here."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from threading import Lock
from typing import Any, Self, TypeVar

from cachetools import LRUCache, TTLCache, cached
from pydantic import BaseModel, ConfigDict
from sqlalchemy import Connection, Row, select, update

from batonpass.errors import NotFoundError
from batonpass.machine.files import File
from batonpass.machine.messages import files_at, text_at
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.events import Decided
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import INPUT, Plan
from batonpass.protocol.threads import MessageRecord, Role, Sides, sides_of
from batonpass.protocol.values import Json, digest, hide
from batonpass.store import checkpoints, past
from batonpass.store.database import among, upsert
from batonpass.store.erasures import require_present
from batonpass.store.older_threads import OlderRun
from batonpass.store.tables import events, feedback, plans, runs


class Feedback(BaseModel):
    good: bool
    note: str | None = None


class ThreadMessage(BaseModel):
    """One message of a run's thread."""

    model_config = ConfigDict(frozen=True)

    id: str
    role: Role
    author: str
    """The user, a state, one of the staff, or `system`."""
    text: str
    files: list[File] = []
    at: datetime
    stopped: bool = False
    """Whether this is a reply that was stopped, with as much as had been sent by then."""
    feedback: Feedback | None = None

    def masked(self, mask: Callable[[str], str]) -> Self:
        files = [file.model_copy(update={"name": mask(file.name)}) for file in self.files]
        feedback = self.feedback
        if feedback and feedback.note:
            feedback = Feedback(good=feedback.good, note=mask(feedback.note))
        return self.model_copy(
            update={"text": mask(self.text), "files": files, "feedback": feedback}
        )


@dataclass(frozen=True)
class ThreadCall:
    """A tool call or a Task, as staff see it. An end user sees at most a tool's name."""

    id: str
    state: str
    tool: str
    arguments: Json
    result: Json
    error: str | None
    is_tool: bool
    waits: bool
    # The outcome of a call that waited. The call has an item of its own from when it was made.
    is_outcome: bool
    visit: str
    rejection: Decided | None = None


def call_of(entry: Entry) -> ThreadCall:
    call = entry.call
    assert call is not None
    is_tool = bool(call.id)
    id = call_id(entry.run, f"{entry.visit}/{call.number}") if is_tool else entry.id
    return ThreadCall(
        id=digest(id, "outcome") if call.concludes else id,
        state=f"{entry.state}.{call.tool}" if is_tool else entry.state,
        tool=call.tool,
        arguments=hide(call.arguments),
        result=hide(call.result),
        error=call.error,
        is_tool=is_tool,
        waits=bool(call.waits_as),
        is_outcome=bool(call.concludes),
        visit=f"{entry.visit}/{call.number}",
    )


Item = TypeVar("Item", bound=ThreadMessage | ThreadCall)


@dataclass
class Thread:
    """A run's messages and calls. Reading it again as the run goes on costs only what is new."""

    run: str
    user: str = ""
    plan: Plan | None = None
    checkpoint: Checkpoint | None = None
    items: list[ThreadMessage | ThreadCall] = field(default_factory=list)
    # For each item, the user's message that was taken before it.
    turns: dict[str, str] = field(default_factory=dict)
    # The ids of the user's messages that the run has read.
    taken: list[str] = field(default_factory=list)
    refused: set[str] = field(default_factory=set)
    opening: str | None = None  # The id of the message that is the run's input.
    _last: str = ""  # The id of the last entry that has been read.
    # The unread messages of an older run, which have no entries.
    _unrecorded: list[ThreadMessage] = field(default_factory=list)

    @property
    def all_items(self) -> list[ThreadMessage | ThreadCall]:
        return [*self.items, *self._unrecorded]

    @property
    def messages(self) -> list[ThreadMessage]:
        return [item for item in self.all_items if isinstance(item, ThreadMessage)]

    @property
    def unread(self) -> list[ThreadMessage]:
        taken = set(self.taken)
        return [
            message
            for message in self.messages
            if message.role == "user" and message.id not in taken
        ]

    def until(self, at: float) -> "Thread":
        """A copy with only the messages that the thread had at some time."""
        said = [message for message in self.messages if message.at.timestamp() <= at]
        return replace(self, items=list(said), _unrecorded=[])

    def has(self, id: str) -> bool:
        """Whether the run has accepted one of the user's messages."""
        if id == self.opening:
            return bool(self.plan and self.plan.steps)
        return any(message.id == id and message.role == "user" for message in self.messages)

    def unread_by(self, review: str) -> list[ThreadMessage]:
        """The user's messages that a review's step had not read when it asked.

        Beside a waiting call the chat goes on, so all that came after the call counts, answered or
        not.
        """
        visits = self.checkpoint.active.values() if self.checkpoint else ()
        asking = (visit for visit in visits if visit.review and visit.review.id == review)
        visit = next(asking, None)
        if visit is None or visit.waiting is None:
            return self.unread
        theirs = [message for message in self.messages if message.role == "user"]
        for index, message in enumerate(theirs):
            if message.id == visit.waiting.after:
                return theirs[index + 1 :]
        if self.sides.paths("user", INPUT):  # The first message is the run's input.
            return theirs[1:]
        return theirs

    @property
    def sides(self) -> Sides:
        return sides_of(self.plan) if self.plan else Sides([], [])

    def read(self, connection: Connection) -> "Thread":
        self._read_run(connection)
        self.checkpoint = checkpoints.latest(connection, self.run)
        if self.checkpoint is None or not (self.sides.user or self.sides.assistant):
            return self
        older = OlderRun(connection, self.run, self.user, self.sides, self.checkpoint)
        for entry in self._new_entries(connection, older):
            self._add(entry, older.messages_in(entry))
        self._unrecorded = [self._message(record, value) for record, value in older.unread()]
        return self

    def _read_run(self, connection: Connection) -> None:
        columns = runs.c["user_id", "opening", "plan"]
        row = connection.execute(select(*columns).where(runs.c.key == self.run)).first()
        if row is None:
            raise NotFoundError("There is no such run. Its user may have been erased.")
        self.user, self.opening = row.user_id, row.opening
        if row.plan:
            self.plan = _plan(connection, row.plan)

    def _new_entries(self, connection: Connection, older: OlderRun) -> list[Entry]:
        """The entries since the last read. After a reset, all of the past is read again."""
        assert self.plan is not None
        last = older.checkpoint.past
        if last == self._last:
            return []
        entries = past.chain(connection, self.user, last, self._last) if last else []
        if entries and self._last and entries[0].parent == self._last:
            self._last = entries[-1].id
            return entries
        self.items = []
        self.turns = {}
        self.taken = []
        self.refused = set()
        if self.plan.dialogues or older.is_recorded_whole(entries):
            self._last = last or ""
            return entries
        return older.with_its_events(entries)

    def _add(self, entry: Entry, records: list[MessageRecord]) -> None:
        self.refused.update(entry.refused or ())
        if entry.call:
            self._add_call(entry)
        for record in records:
            message = self._message(record, entry.output, is_opening=entry.state == INPUT)
            # A user's message can have two entries: one as it arrives, one as a state takes it.
            is_taken = message.role == "user" and entry.state
            is_listed = is_taken and message.id in self.turns
            if not is_listed and (message.text or message.files):
                self._append(message)
            if is_taken:
                self.taken.append(message.id)

    def _append(self, item: ThreadMessage | ThreadCall) -> None:
        self.items.append(item)
        self.turns[item.id] = self.taken[-1] if self.taken else ""

    def _add_call(self, entry: Entry) -> None:
        call = entry.call
        assert call is not None
        is_task = not call.id
        # A Task that replies is shown as its reply.
        if call.continues_result or (is_task and self.sides.speaks(entry.state)):
            return
        self._append(call_of(entry))

    def _message(
        self, record: MessageRecord, value: Json, *, is_opening: bool = False
    ) -> ThreadMessage:
        value = hide(value)
        is_users = record.role == "user"
        id = record.id
        if is_opening and is_users and self.opening:
            id = self.opening
        return ThreadMessage(
            id=id,
            role=record.role,
            author=self.user if is_users else record.author,
            text=text_at(value, record.paths),
            files=files_at(value, record.paths),
            at=record.at,
            stopped=record.stopped,
        )


@cached(LRUCache(64), key=lambda _connection, digest: digest, lock=Lock())  # A plan never changes.
def _plan(connection: Connection, digest: str) -> Plan:
    return Plan.model_validate(
        connection.scalar(select(plans.c.plan).where(plans.c.digest == digest))
    )


def call_id(run: str, visit: str) -> str:
    return digest(run, visit, "call")


def read(connection: Connection, run: str) -> Thread:
    return Thread(run).read(connection)


def plan_with_thread(connection: Connection, digest: str | None) -> Plan | None:
    """A plan, if a user can write to its runs. Asking spares reading the pasts of other runs."""
    plan = _plan(connection, digest) if digest else None
    return plan if plan and sides_of(plan).waits else None


def plans_with_threads(connection: Connection, *, live: bool) -> list[str]:
    """The digests of the plans that have a thread or, with `live`, a live chat."""
    digests = connection.scalars(select(plans.c.digest)).all()
    return [digest for digest in digests if _has_thread(connection, digest, live)]


@cached(LRUCache(10_000), key=lambda _connection, *rest: rest, lock=Lock())
def _has_thread(connection: Connection, digest: str, live: bool) -> bool:
    plan = _plan(connection, digest)
    return bool(plan.live if live else sides_of(plan).user)


def around(connection: Connection, run: str) -> Thread | None:
    """The thread that a run works for: its own or, if it has none, its nearest ancestor's."""
    owner = _owners(connection, [run]).get(run)
    return read(connection, owner.key) if owner else None


def written_around(
    connection: Connection, keys: Collection[str], always: Collection[str] = ()
) -> dict[str, Thread]:
    """As `around`, for those of some runs whose threads have had a message.

    The threads are cached, so callers must not change them.
    """
    owners = _owners(connection, keys)
    has_message = (
        select(events.c.run).where(events.c.run == runs.c.key, events.c.kind == "message").exists()
    )
    theirs = among(connection, runs.c.key, {owner.key for owner in owners.values()})
    written = {*always, *connection.scalars(select(runs.c.key).where(theirs, has_message))}
    return {
        key: _cached_thread(connection, owner)
        for key, owner in owners.items()
        if owner.key in written
    }


def _owners(connection: Connection, keys: Collection[str]) -> dict[str, Row[Any]]:
    """For each of some runs, the row of the run whose thread it works for."""
    columns = runs.c["key", "plan", "parent_key", "events", "position", "updated_at", "opening"]
    rows = connection.execute(select(*columns).where(among(connection, runs.c.key, keys))).all()
    found = {row.key: row for row in rows if plan_with_thread(connection, row.plan)}
    parents = {row.key: row.parent_key for row in rows if row.parent_key and row.key not in found}
    above = _owners(connection, set(parents.values())) if parents else {}
    return found | {key: above[parent] for key, parent in parents.items() if parent in above}


# An open inbox asks every 3 seconds. The key is the run's row, which changes when its thread does.
@cached(TTLCache(500, 60), key=lambda _connection, run: tuple(run), lock=Lock())
def _cached_thread(connection: Connection, run: Row[Any]) -> Thread:
    return read(connection, run.key)


def messages(connection: Connection, run: str) -> list[ThreadMessage]:
    """A thread's messages, with the feedback on each."""
    return with_feedback(connection, run, read(connection, run).messages)


def with_feedback(connection: Connection, run: str, items: list[Item]) -> list[Item]:
    rows = connection.execute(select(feedback).where(feedback.c.run == run))
    given = {row.message: Feedback(good=row.good, note=row.note) for row in rows}

    def completed(item: Item) -> Any:
        if isinstance(item, ThreadMessage) and item.id in given:
            return item.model_copy(update={"feedback": given[item.id]})
        return item

    return [completed(item) for item in items]


def with_rejections(
    connection: Connection, run: str, items: list[ThreadMessage | ThreadCall]
) -> list[ThreadMessage | ThreadCall]:
    """The items, with the decision on each call that was rejected.

    Such a call's `error` is worded for its agent, but staff want to know who rejected it, and why.
    """
    query = (
        select(events.c.details)
        .where(events.c.run == run, events.c.kind == "decided")
        .order_by(events.c.number)
    )
    last = {details.get("visit"): Decided(**details) for details in connection.scalars(query)}
    rejected = {visit: decided for visit, decided in last.items() if decided.decision == "reject"}
    completed = []
    for item in items:
        if isinstance(item, ThreadCall) and item.error and not item.waits:
            item = replace(item, rejection=rejected.get(item.visit))
        completed.append(item)
    return completed


def give_feedback(connection: Connection, run: str, message: str, given: Feedback) -> None:
    """Stores feedback on a reply, in place of any that it had."""
    thread = read(connection, run)
    if not any(said.id == message and said.role != "user" for said in thread.messages):
        raise NotFoundError(f"This thread has no reply with the id {message!r}.")
    assert thread.checkpoint is not None
    require_present(connection, thread.user, thread.checkpoint.began)
    row = {"run": run, "message": message, "user_id": thread.user, "at": time.time()}
    upsert(connection, feedback, row | given.model_dump())


def note_opening(connection: Connection, id: str, message: str) -> None:
    """Records the id of the message that is a run's input, since a worker of 0.2.0 does not."""
    connection.execute(
        update(runs).where(runs.c.id == id, runs.c.opening.is_(None)).values(opening=message)
    )
