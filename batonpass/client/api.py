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
_FIRST_POLL_SECONDS = 0.02
_MAX_POLL_SECONDS = 0.5


def _next_pause(seconds: float) -> float:
    return min(seconds * 1.3, _MAX_POLL_SECONDS)


def _require_same_start(
    earlier: records.StartRecord,
    id: str,
    pipeline: str,
    payload: dict[str, Json],
    *,
    any_input: bool,
) -> None:
    """Raises `RunIdTakenError` unless this start repeats the one that took the id."""
    if earlier.pipeline != pipeline:
        raise RunIdTakenError(
            f"The id {id!r} belongs to a run of {earlier.pipeline!r}. Choose another."
        )
    is_same_user = earlier.user == payload["user"]
    if is_same_user and (any_input or earlier.input_digest == input_digest(payload)):
        return
    raise RunIdTakenError(f"The id {id!r} belongs to a run with other input. Choose another.")


class Client:
    """Starts, follows and steers runs. Open one with `async with Client.connect() as client`.

    A method's `run` is a run's key, or its workflow id, which means the latest run with that id.
    """

    def __init__(self, settings: Settings, database: Database, temporal: Temporal) -> None:
        self.settings = settings
        self.database = database
        self.temporal = temporal
        self._watcher = Watcher(database)
        self._decider = Decider(temporal, database)

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, settings: Settings | None = None, *, temporal: Temporal | None = None
    ) -> AsyncIterator[Self]:
        """Opens a client, with `Settings.load()` unless `settings` are given.

        Pass `temporal` to use a Temporal client of your own. Otherwise Temporal is reached only
        when it is needed, so runs can be read while it is down.
        """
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
        """Starts a run of a pipeline, and returns its id. The `input` must name a `user`.

        An id is made up if none is given. Repeating a call with the same `id` and input starts
        nothing, and the same `id` with other input raises `RunIdTakenError`.

        With a `message`, the run is also sent that. If the user's run with this `id` is already
        open, it only gets the message, and its input is not compared.
        """
        prepared = None
        if message is not None:
            user = as_object("input", input).get("user")
            prepared = await self._prepare_message(message, user)
        if id is None:
            id = f"{pipeline[:100]}-{uuid4().hex[:12]}"
        await self.start_if_new(pipeline, input, id=id, any_input=prepared is not None)
        if prepared is not None:
            await self._send(id, prepared)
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
        """Starts a run unless one already has the `id`, and returns whether this call started it.

        Raises `RunIdTakenError` if the run that has the id is of another pipeline or user or,
        unless `any_input` is set, has other input.

        `due` is when the cause of the run arose, which matters after a backup is restored.
        `opening` is the id of the chat message that the input holds. It is sent with the start, so
        that a repeat of that message cannot be taken for a second one.
        """
        payload = as_object("input", input)
        for name, value in (("id", id), ("user", payload.get("user"))):
            if problem := bad_name(value):
                raise InputError(f"{name}: {problem}")
        await self._require_served(pipeline)
        payload = await store_files(self.database, payload["user"], time.time(), payload)
        payload = sendable("input", await attestation.sign(self.database, payload))

        earlier = await self.database.read(records.started_with, id)
        # A run whose input was refused gives up its id to a start with other input.
        corrects = None
        if earlier and earlier.input_digest != input_digest(payload):
            corrects = earlier.refused
        if earlier is None or corrects:
            unseen = Unseen(
                key="",
                id=id,
                pipeline=pipeline,
                task_queue=self.settings.task_queue,
                began=time.time(),
                user=payload["user"],
                input=payload,
            )
            memo: dict[str, Json] = {}
            if due:
                memo[DUE_MEMO] = due.timestamp()
            if opening:
                memo[OPENING_MEMO] = opening
            async with reaching(self.temporal, id):
                earlier = await starting.start(
                    self.temporal, self.database, unseen, corrects=corrects, memo=memo
                )
            if earlier is None:
                return True
        _require_same_start(earlier, id, pipeline, payload, any_input=any_input)
        return False

    async def _require_served(self, pipeline: str) -> None:
        """Raises `NotFoundError` if workers have served other pipelines, but never this one."""
        served = await self.database.read(facts.names, PIPELINE_FACT)
        if served and pipeline not in served:
            hint = f"{suggest(pipeline, served)} A worker must be restarted to serve a new one."
            raise NotFoundError(f"No worker has served a pipeline {pipeline!r}. {hint}")

    async def send(self, run: str, message: Mapping[str, Any] | BaseModel) -> None:
        """Sends a run a message, such as `{"text": "Yes"}`, which is kept until a `Wait` takes it.

        A message with an `id` field is safe to send again: the run ignores repeats.
        """
        info = await self.database.read(records.find_run, run)
        user = info.user if info and info.open else None
        prepared = await self._prepare_message(message, user)
        await self._send(run, prepared)

    async def _prepare_message(
        self, message: Mapping[str, Any] | BaseModel, user: Json
    ) -> dict[str, Json]:
        """Returns a message's payload. Its files go to SQL, since Temporal carries only 2 MB."""
        payload = as_object("message", message)
        if not bad_name(user):
            payload = await store_files(self.database, user, time.time(), payload)
        return sendable("message", await attestation.sign(self.database, payload))

    async def _send(self, run: str, message: dict[str, Json]) -> None:
        async with reaching(self.temporal, run):
            handle = await handle_for(self.temporal, self.database, run)
            store = None
            if size(message) > INLINE_MESSAGE_BYTES:
                store = await self._store_for_messages(run)
            if store:
                await handle.signal(STORED_MESSAGE, await stored_message(store, message))
            else:
                await handle.signal("message", message)

    async def _store_for_messages(self, run: str) -> BlobStore | None:
        """Returns where a large message for the run is stored, or None if it must go inline."""
        info = await self.database.read(records.find_run, run)
        if info is None:
            return None
        checkpoint = await self.database.read(checkpoints.latest, info.key)
        if checkpoint and not format_of(checkpoint.format).takes_stored_messages:
            return None
        return BlobStore(self.database, info.user, info.started_at.timestamp())

    async def messages(self, run: str) -> list[ThreadMessage]:
        """Returns a run's thread, oldest first: the messages of the user, agents and staff."""
        info = await self.get_run(run)
        await self.database.read(records.require_unpruned, info)
        return await self.database.read(threads.messages, info.key)

    async def follow_thread(
        self, run: str, after: int | None = None, thread: Thread | None = None
    ) -> AsyncGenerator[ThreadSnapshot, None]:
        """Yields a snapshot of a run's thread now, and one at each change until the run ends.

        This is for batonpass's own front ends. The snapshots carry the events numbered above
        `after` or, by default, those from now on. Pass a `thread` that has been read already to
        have it brought up to date, which spares reading it all again.
        """
        info = await self._wait_until_recorded(run)
        async for snapshot in self._watcher.thread(info, after, thread or Thread(info.key)):
            yield snapshot

    async def stop(self, run: str) -> None:
        """Stops the reply that is under way, and keeps what was sent of it.

        Does nothing if no reply is under way. To end the run itself, use `cancel`.
        """
        with suppress(EndedError):
            await self._signal(run, "stop")

    async def feedback(
        self, run: str, message_id: str, *, good: bool, note: str | None = None
    ) -> None:
        """Records what the user thought of a reply, replacing any earlier feedback on it."""
        is_valid_note = note is None or (
            isinstance(note, str) and len(note) <= MAX_NOTE and not why_unstorable(note)
        )
        if not (isinstance(good, bool) and is_valid_note):
            raise InputError(
                "`good` must be true or false, "
                f"and a `note` text of at most {MAX_NOTE:,} characters."
            )
        key = (await self.get_run(run)).key
        await self.database.write(
            threads.give_feedback, key, message_id, Feedback(good=good, note=note)
        )

    async def take_over(self, run: str, *, by: str) -> None:
        """Gives a run's thread to `by`, one of the staff. No agent speaks until `hand_back`."""
        await self._staff_signal(run, "take_over", staff.StaffSignal, by=by)

    async def say(
        self, run: str, text: str, *, by: str, id: str | None = None, take_over: bool = False
    ) -> None:
        """Writes to the user as `by`, one of the staff.

        With `take_over`, the thread is taken over first. With an `id`, the call is safe to repeat:
        the run ignores repeats.
        """
        await self._staff_signal(
            run, "say", staff.Saying, text=text, by=by, id=id, take_over=take_over
        )

    async def hand_back(self, run: str, *, by: str) -> None:
        """Returns a thread that staff hold to its agents. `by` names who hands it back."""
        await self._staff_signal(run, "hand_back", staff.StaffSignal, by=by)

    async def withdraw(self, run: str, call: str | None = None, *, by: str) -> None:
        """Takes back a waiting tool call, unless it has begun. `by` names who withdraws it.

        `call` is the call's name or its review's id. Leave it out if only one call is waiting.
        """
        await self._staff_signal(run, "withdraw", staff.WithdrawSignal, call=call, by=by)

    async def _staff_signal(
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
            handle = await handle_for(self.temporal, self.database, run)
            await handle.signal(signal, args=payloads)

    async def cancel(self, run: str) -> None:
        """Cancels a run and its children.

        Once this has returned, none of their effects begins, even after a retry or a reset.
        """
        info = await self.database.read(records.find_run, run)
        is_closed_dead_letter = info is not None and info.cause is not None and not info.open
        if not is_closed_dead_letter:
            async with reaching(self.temporal, run):
                handle = await handle_for(self.temporal, self.database, run)
                await handle.cancel()
        if info:
            await call_off(self.temporal, self.database, [info.key])
            await self.database.write(audit.about_run, "cancelled", info.key)

    async def dead_letters(self, *, cause: str | None = None) -> list[RunInfo]:
        """Returns the runs that need a person before they can go on, newest first.

        These are parked, are stuck, or were ended by Temporal. With a `cause`, only those that
        stopped for it are returned. Listing them changes nothing.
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

    async def _dead_letter(self, run: str) -> RunInfo:
        return await recovery.dead_letter(
            self.temporal, self.database, self.settings.task_queue, run
        )

    async def retry(self, run: str) -> None:
        """Resumes a dead letter (see `dead_letters`) at the state where it stopped."""
        letter = await self._dead_letter(run)
        now = time.time()
        await recovery.retry(self.temporal, self.database, letter)
        await self.database.write(audit.about_run, audit.RETRIED, letter.key, at=now)

    async def discard(self, run: str) -> None:
        """Ends a dead letter (see `dead_letters`) as failed."""
        letter = await self._dead_letter(run)
        await discard(self.temporal, self.database, letter)
        await self.database.write(audit.about_run, "discarded", letter.key)

    async def rerun(self, run: str, state: str, *, live: bool = False) -> str:
        """Starts a new run from where `run` last entered `state`, and returns the new run's id.

        The new run uses the pipeline as it is deployed now. Unless `live` is set, it is a
        rehearsal: it teaches memory nothing, and stops before the first Task that has an effect.
        """
        info = await self.get_run(run)
        return await recovery.rerun(self.temporal, self.database, info, state, live=live)

    async def upgrade(self, run: str) -> Upgrade:
        """Asks an open run to move to its pipeline as it is deployed now, and returns the outcome.

        The run moves if it fits the new plan, once it has no step under way and no effect in doubt.
        If the outcome's `status` is `pending`, there is no need to ask again.
        """
        info = await self.get_run(run)
        [answer] = await upgrading.upgrade(self.temporal, self.database, [info])
        return answer

    async def get_run(self, run: str) -> RunInfo:
        """Returns a run as it is now. Raises `NotFoundError` if no such run is on record."""
        return await self.database.read(records.get_run, run)

    async def runs(
        self,
        *,
        user: str | None = None,
        pipeline: str | None = None,
        status: Status | None = None,
        limit: int = 100,
    ) -> list[RunInfo]:
        """Returns up to `limit` runs that match all the given filters, newest first."""
        return await self.database.read(
            records.list_runs, user_id=user, pipeline=pipeline, status=status, limit=limit
        )

    async def events(
        self, run: str, *, after: int = 0, follow: bool = True, deltas: bool = False
    ) -> AsyncIterator[Event]:
        """Yields a run's events numbered above `after` and, if `follow`, new ones until it ends.

        With `deltas`, it also yields a `delta` event for each piece of a streaming state's text,
        and a `reset` event when the text that has been sent so far is to be dropped.
        """
        info = await self._wait_until_recorded(run) if follow else await self.get_run(run)
        async for event in self._watcher.events(info, after, follow=follow, deltas=deltas):
            yield event

    async def _wait_until_recorded(self, run: str) -> RunInfo:
        """Returns a run once it is in SQL, which a new one may not be until a worker has it."""
        pause = _FIRST_POLL_SECONDS
        while (info := await self.database.read(records.find_run, run)) is None:
            async with reaching(self.temporal, run):
                status = (await self.temporal.get_workflow_handle(run).describe()).status
            if status != WorkflowExecutionStatus.RUNNING:
                return await self.get_run(run)
            pause = _next_pause(pause)
            await asyncio.sleep(pause)
        return info

    async def result(self, run: str) -> Result:
        """Waits for a run to end, and returns its result.

        A run that fails or is cancelled raises nothing here, so check the result's `status`.
        """
        info = await self._wait_until_recorded(run)
        pause = _FIRST_POLL_SECONDS
        while info.open:
            pause = _next_pause(pause)
            await asyncio.sleep(pause)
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
        """Returns up to `limit` open reviews that match all the given filters, oldest first.

        The reviews of a `run` include those of its children. `to` is the group that a review is
        addressed to.
        """
        keys = None
        if run:
            info = await self.get_run(run)
            keys = await self.database.read(family.keys, info.key)
        found = await self.database.read(
            records.list_reviews, open=True, limit=limit, run=keys, user_id=user, addressed_to=to
        )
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
        """Approves, edits or rejects a review, and returns once the decision is recorded.

        `review` is the review's id, and `by` names who decides. For an edit, `output` is the edited
        value. An edit that breaks a requirement opens another review or, if `strict`, is refused.

        Raises `RefusedError` if the decision does not fit the review, or another came first. Raises
        `SetupError` if no worker answers within `timeout` (30 seconds by default). The decision is
        then kept until a worker has it, and the review takes no other.
        """
        given: dict[str, Json] = {"id": review, "decision": decision, "by": by, "note": note}
        if strict:
            given["strict"] = True
        if output is not ...:
            given["output"] = codec.outgoing(output)
        payload = as_object("decision", given)
        if "output" in payload:
            payload["output"] = await attestation.sign(self.database, payload["output"])
        sendable("decision", payload)
        read_decision((payload,))  # Raises if the decision is malformed.
        await self._decider.decide(review, payload, (timeout or DECIDE_TIMEOUT).total_seconds())
