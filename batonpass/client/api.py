"""`Client`: reads come from SQL, and whatever changes a run goes through Temporal."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, Literal, Self
from uuid import uuid4

import structlog
from pydantic import BaseModel
from temporalio.client import (
    Client as Temporal,
    WorkflowExecutionStatus,
)

from batonpass.client import recovery, starting, upgrading
from batonpass.client.deciding import Decider
from batonpass.client.following import Watcher
from batonpass.client.news import ThreadSnapshot
from batonpass.client.payloads import as_object, sendable
from batonpass.client.upgrading import Upgrade
from batonpass.errors import (
    InputError,
    NotFoundError,
    RefusedError,
    RunIdTakenError,
    SetupError,
    suggest,
)
from batonpass.machine import codec
from batonpass.machine.engine import staff
from batonpass.machine.engine.reviews import MAX_NOTE, read_decision
from batonpass.protocol.checkpoint import Status
from batonpass.protocol.formats import format_of
from batonpass.protocol.jobs import (
    DUE_MEMO,
    INLINE_MESSAGE_BYTES,
    OPENING_MEMO,
    PIPELINE_FACT,
    STORED_MESSAGE,
)
from batonpass.protocol.values import Json, bad_name, input_digest, size, why_unstorable
from batonpass.runtime.cancelling import call_off
from batonpass.runtime.control import EndedError, handle_for, reaching, stored_message
from batonpass.runtime.revival import discard
from batonpass.runtime.worker.survey import Survey
from batonpass.runtime.worker.sweep import FOREIGN
from batonpass.settings import Settings
from batonpass.stack.discovery import connect
from batonpass.store import (
    attestation,
    audit,
    checkpoints,
    dead_letters,
    facts,
    family,
    records,
    shared_secret,
    threads,
)
from batonpass.store.blobs import BlobStore
from batonpass.store.database import Database
from batonpass.store.dead_letters import Unseen
from batonpass.store.files import store_files
from batonpass.store.records import Event, Result, ReviewInfo, RunInfo
from batonpass.store.threads import Feedback, Thread, ThreadMessage

log = structlog.get_logger(__name__)

DECIDE_TIMEOUT = timedelta(seconds=30)
_POLL_SECONDS = (0.02, 0.5)


class Client:
    """A `run` is named by its workflow id, which means the latest run to have it, or by its key."""

    def __init__(self, settings: Settings, database: Database, temporal: Temporal) -> None:
        self.settings, self.database, self.temporal = settings, database, temporal
        self._watcher = Watcher(database)
        self._decider = Decider(temporal, database)

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, settings: Settings | None = None, *, temporal: Temporal | None = None
    ) -> AsyncIterator[Self]:
        """Temporal is reached only when it is needed, so runs can be read while it is down."""
        settings = settings or Settings.load()
        async with Database.open(settings) as database:
            if settings.encrypt:
                await database.read(shared_secret.check, settings)
            yield cls(settings, database, temporal or await connect(settings, lazy=True))

    async def start(
        self,
        pipeline: str,
        input: Mapping[str, Any] | BaseModel,
        *,
        id: str | None = None,
        message: Mapping[str, Any] | BaseModel | None = None,
    ) -> str:
        """Starts a run and returns its id. Doing so again with the same id and input starts
        nothing.

        With a `message`, the run is started or, if it is open, woken; either way it gets the
        message.
        """
        letter = (
            None
            if message is None
            else await self._message(message, as_object("input", input).get("user"))
        )
        id = f"{pipeline[:100]}-{uuid4().hex[:12]}" if id is None else id
        await self.start_if_new(pipeline, input, id=id, any_input=letter is not None)
        if letter is not None:
            await self._send(id, letter)
        return id

    async def start_if_new(
        self,
        pipeline: str,
        input: Mapping[str, Any] | BaseModel,
        *,
        id: str,
        any_input: bool = False,
        due: datetime | None = None,
        opening: str | None = None,
    ) -> bool:
        """Returns whether this call started the run.

        `due` is when its cause arose, which matters after a restore. `opening` is the id of the
        chat message that the input holds. It goes with the start, so that no repeat of that message
        can slip in as a second one.
        """
        payload = as_object("input", input)
        for name, value in (("id", id), ("user", payload.get("user"))):
            if problem := bad_name(value):
                raise InputError(f"{name}: {problem}")
        served = await self.database.read(facts.names, PIPELINE_FACT)
        if served and pipeline not in served:
            hint = f"{suggest(pipeline, served)} A worker must be restarted to serve a new one."
            raise NotFoundError(f"No worker has served a pipeline {pipeline!r}. {hint}")
        payload = await store_files(self.database, payload["user"], time.time(), payload)
        payload = sendable("input", await attestation.sign(self.database, payload))
        known = await self.database.read(records.started_with, id)
        corrects = known.refused if known and known.input_digest != input_digest(payload) else None
        if known is None or corrects:
            unseen = Unseen(
                "", id, pipeline, self.settings.task_queue, time.time(), payload["user"], payload
            )
            memo: dict[str, Json] = {}
            if due:
                memo[DUE_MEMO] = due.timestamp()
            if opening:
                memo[OPENING_MEMO] = opening
            async with reaching(self.temporal, id):
                known = await starting.start(
                    self.temporal, self.database, unseen, corrects=corrects, memo=memo
                )
            if known is None:
                return True
        if known.pipeline != pipeline:
            raise RunIdTakenError(
                f"The id {id!r} belongs to a run of {known.pipeline!r}. Choose another."
            )
        if known.user != payload["user"] or not (
            any_input or known.input_digest == input_digest(payload)
        ):
            raise RunIdTakenError(
                f"The id {id!r} belongs to a run with other input. Choose another."
            )
        return False

    async def send(self, run: str, message: Mapping[str, Any] | BaseModel) -> None:
        """Gives a run a message, which it keeps until a `Wait` takes it.

        Repeats of an `id` are ignored.
        """
        info = await self.database.read(records.find_run, run)
        await self._send(
            run, await self._message(message, info.user if info and info.open else None)
        )

    async def _message(self, message: Mapping[str, Any] | BaseModel, user: Json) -> dict[str, Json]:
        """Its files go straight to SQL, since Temporal carries 2 MB."""
        payload = as_object("message", message)
        if not bad_name(user):
            payload = await store_files(self.database, user, time.time(), payload)
        return sendable("message", await attestation.sign(self.database, payload))

    async def _send(self, run: str, message: dict[str, Json]) -> None:
        async with reaching(self.temporal, run):
            handle = await handle_for(self.temporal, self.database, run)
            if size(message) > INLINE_MESSAGE_BYTES and (
                store := await self._store_for_messages(run)
            ):
                await handle.signal(STORED_MESSAGE, await stored_message(store, message))
            else:
                await handle.signal("message", message)

    async def _store_for_messages(self, run: str) -> BlobStore | None:
        info = await self.database.read(records.find_run, run)
        if info is None:
            return None
        checkpoint = await self.database.read(checkpoints.latest, info.key)
        if checkpoint and not format_of(checkpoint.format).takes_stored_messages:
            return None
        return BlobStore(self.database, info.user, info.started_at.timestamp())

    async def messages(self, run: str) -> list[ThreadMessage]:
        """A run's thread, oldest first: all that the user and we have said to each other."""
        info = await self.get_run(run)
        await self.database.read(records.require_unpruned, info)
        return await self.database.read(threads.messages, info.key)

    async def follow_thread(
        self, run: str, after: int | None = None, thread: Thread | None = None
    ) -> AsyncGenerator[ThreadSnapshot, None]:
        """For batonpass's own front ends. It has the events above `after`, or else those from now
        on.

        A `thread` that has been read already is brought up to date, which spares reading it all
        again.
        """
        info = await self._recorded(run)
        async for now in self._watcher.thread(info, after, thread or Thread(info.key)):
            yield now

    async def stop(self, run: str) -> None:
        """Ends the reply that is under way, and keeps what was sent of it.

        If there is none, it does nothing.
        """
        with suppress(EndedError):
            await self._signal(run, "stop")

    async def feedback(
        self, run: str, message_id: str, *, good: bool, note: str | None = None
    ) -> None:
        """Records what the user thought of one of our messages, in place of what they said before."""
        is_a_note = note is None or (
            isinstance(note, str) and len(note) <= MAX_NOTE and not why_unstorable(note)
        )
        if not (isinstance(good, bool) and is_a_note):
            raise InputError(
                f"`good` must be true or false, and a `note` text of at most {MAX_NOTE:,} characters."
            )
        key = (await self.get_run(run)).key
        await self.database.write(
            threads.give_feedback, key, message_id, Feedback(good=good, note=note)
        )

    async def take_over(self, run: str, *, by: str) -> None:
        """Staff hold the thread, and no agent speaks until they hand it back."""
        await self._act(run, "take_over", staff.StaffSignal, by=by)

    async def say(
        self, run: str, text: str, *, by: str, id: str | None = None, take_over: bool = False
    ) -> None:
        """Writes to the user as staff, after taking the thread over if asked.

        Repeats of an `id` are ignored.
        """
        await self._act(run, "say", staff.Saying, text=text, by=by, id=id, take_over=take_over)

    async def hand_back(self, run: str, *, by: str) -> None:
        await self._act(run, "hand_back", staff.StaffSignal, by=by)

    async def withdraw(self, run: str, call: str | None = None, *, by: str) -> None:
        """Takes back a waiting call, by its name or its review's id, unless it has begun."""
        await self._act(run, "withdraw", staff.WithdrawSignal, call=call, by=by)

    async def _act(
        self, run: str, signal: str, kind: type[staff.StaffSignal], **given: Json
    ) -> None:
        payload = as_object(f"`{signal}` signal", given)
        try:
            staff.read(kind, payload)
        except RefusedError as refusal:
            raise InputError(str(refusal)) from None
        await self._signal(run, signal, payload)

    async def _signal(self, run: str, signal: str, *payloads: Json) -> None:
        async with reaching(self.temporal, run):
            await (await handle_for(self.temporal, self.database, run)).signal(
                signal, args=payloads
            )

    async def cancel(self, run: str) -> None:
        """No effect of the run or its children begins once this has returned, even after a retry or
        a reset.
        """
        info = await self.database.read(records.find_run, run)
        is_closed_letter = info is not None and info.cause is not None and not info.open
        if not is_closed_letter:
            async with reaching(self.temporal, run):
                await (await handle_for(self.temporal, self.database, run)).cancel()
        if info:
            await call_off(self.temporal, self.database, [info.key])
            await self.database.write(audit.about_run, "cancelled", info.key)

    async def dead_letters(self, *, cause: str | None = None) -> list[RunInfo]:
        """Runs that are parked, stuck, or were ended by Temporal, newest first.

        Listing them changes nothing.
        """
        served = await self.database.read(facts.names, PIPELINE_FACT)
        survey = Survey(self.temporal, self.database, self.settings.task_queue, served)
        # With Temporal down, what the store knows is still worth seeing.
        with suppress(SetupError):
            async with reaching(self.temporal, ""):
                await survey.take()
        if survey.elsewhere:
            log.warning(FOREIGN)
        letters = await self.database.read(dead_letters.listed, survey.findings)
        return [letter for letter in letters if cause in (None, letter.cause)]

    async def _letter(self, run: str) -> RunInfo:
        return await recovery.letter(self.temporal, self.database, self.settings.task_queue, run)

    async def retry(self, run: str) -> None:
        """Resumes a dead letter at the state where it stopped."""
        letter, now = await self._letter(run), time.time()
        await recovery.retry(self.temporal, self.database, letter)
        await self.database.write(audit.about_run, audit.RETRIED, letter.key, at=now)

    async def discard(self, run: str) -> None:
        """Ends a dead letter as failed."""
        letter = await self._letter(run)
        await discard(self.temporal, self.database, letter)
        await self.database.write(audit.about_run, "discarded", letter.key)

    async def rerun(self, run: str, state: str, *, live: bool = False) -> str:
        """Starts a new run on today's pipeline, from where a run last entered `state`, and returns
        its id.

        Unless `live`, it teaches memory nothing and stops before the first Task that has an effect.
        """
        return await recovery.rerun(
            self.temporal, self.database, await self.get_run(run), state, live=live
        )

    async def upgrade(self, run: str) -> Upgrade:
        """Moves an open run to today's plan if it fits, once it has no step under way and no effect
        in doubt.
        """
        [answer] = await upgrading.upgrade(self.temporal, self.database, [await self.get_run(run)])
        return answer

    async def get_run(self, run: str) -> RunInfo:
        return await self.database.read(records.get_run, run)

    async def runs(
        self,
        *,
        user: str | None = None,
        pipeline: str | None = None,
        status: Status | None = None,
        limit: int = 100,
    ) -> list[RunInfo]:
        """Newest first."""
        return await self.database.read(
            records.list_runs, user_id=user, pipeline=pipeline, status=status, limit=limit
        )

    async def events(
        self, run: str, *, after: int = 0, follow: bool = True, deltas: bool = False
    ) -> AsyncIterator[Event]:
        """A run's events numbered above `after` and, if `follow`, new ones until it ends.

        With `deltas`, also each piece of a streaming state's text, and `reset` when what it has
        sent is to be dropped.
        """
        info = await (self._recorded(run) if follow else self.get_run(run))
        async for event in self._watcher.events(info, after, follow=follow, deltas=deltas):
            yield event

    async def _recorded(self, run: str) -> RunInfo:
        """Waits for a worker to pick a new run up."""
        pause = _POLL_SECONDS[0]
        while (info := await self.database.read(records.find_run, run)) is None:
            async with reaching(self.temporal, run):
                status = (await self.temporal.get_workflow_handle(run).describe()).status
            if status != WorkflowExecutionStatus.RUNNING:
                return await self.get_run(run)
            await asyncio.sleep(pause := min(pause * 1.3, _POLL_SECONDS[1]))
        return info

    async def result(self, run: str) -> Result:
        """Waits for a run to end, however it does."""
        info, pause = await self._recorded(run), _POLL_SECONDS[0]
        while info.open:
            await asyncio.sleep(pause := min(pause * 1.3, _POLL_SECONDS[1]))
            info = await self.get_run(info.key)
        return await self.database.read(records.get_result, info)

    async def reviews(
        self,
        *,
        run: str | None = None,
        user: str | None = None,
        to: str | None = None,
        limit: int = 100,
    ) -> list[ReviewInfo]:
        """The open ones, oldest first. A run's include its children's."""
        key = await self.database.read(family.keys, (await self.get_run(run)).key) if run else None
        chosen: dict[str, Any] = {"run": key, "user_id": user, "addressed_to": to}
        found = await self.database.read(records.list_reviews, open=True, limit=limit, **chosen)
        return await self.database.read(records.with_unread, found) if found else []

    async def decide(
        self,
        review: str,
        decision: Literal["approve", "edit", "reject"],
        *,
        by: str,
        output: Any = ...,
        note: str | None = None,
        strict: bool = False,
        timeout: timedelta | None = None,
    ) -> None:
        """Returns once the decision is recorded. Raises `RefusedError` if it does not fit or came
        second.

        An edit that breaks a requirement opens another review or, if `strict`, is refused. If no
        worker answers within `timeout`, it raises `SetupError`, but the decision is kept and the
        review takes no other.
        """
        given: dict[str, Json] = {"id": review, "decision": decision, "by": by, "note": note}
        given |= {"strict": True} if strict else {}
        payload = as_object(
            "decision", given if output is ... else given | {"output": codec.outgoing(output)}
        )
        if "output" in payload:
            payload["output"] = await attestation.sign(self.database, payload["output"])
        read_decision((sendable("decision", payload),))
        await self._decider.decide(review, payload, (timeout or DECIDE_TIMEOUT).total_seconds())
