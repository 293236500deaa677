"""`Pipeline`: the workflow that drives a machine.

It only orders things. `machine.engine` decides, from recorded JSON alone, and activities do the I/O.
Every handler takes `*payloads`, because Temporal drops or wedges on a payload that does not fit a signature.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, cast

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, FailureError

from batonpass.errors import RefusedError, suggest
from batonpass.machine.definition import Machine
from batonpass.machine.engine import children, results, reviews, signals, timers, transitions, views
from batonpass.protocol import events, jobs
from batonpass.protocol.checkpoint import Unread, Visit
from batonpass.protocol.values import Json, is_ref, pick
from batonpass.runtime.payloads import raw
from batonpass.runtime.workflow import dispatch, display
from batonpass.runtime.workflow.decisions import Decisions
from batonpass.runtime.workflow.local import LocalActivities
from batonpass.runtime.workflow.recorder import Recorder
from batonpass.runtime.workflow.sizes import Sizes
from batonpass.runtime.workflow.start import Start

SIGNALS = ("review", "message", "retry")
_YEAR = 365 * 24 * 3600


class Pipeline:
    """Subclass this, set `machine`, and decorate the class with `@workflow.defn(name=...)`."""

    machine: ClassVar[Machine]

    def __init_subclass__(cls) -> None:
        # Temporal wants `run` on each class itself, and its signature is too easy to get wrong to leave to users.
        async def run(self: "Pipeline", *payloads: Any) -> dict[str, Any]:
            return await self._main()

        run.__module__, run.__qualname__ = cls.__module__, f"{cls.__name__}.run"
        cls.run = workflow.run(run)  # type: ignore[attr-defined]

    @workflow.init
    def __init__(self: "Pipeline", *payloads: Any) -> None:
        self._start = Start(payloads)
        self._run = self._start.run
        self._local = LocalActivities(self._run)
        self._recorder = Recorder(self._run, self._local)
        self._sizes, self._decisions = Sizes(self._run, self._local), Decisions(self._run, self._local)
        self._host: jobs.Host | None = None
        self._working: dict[str, asyncio.Task[None]] = {}
        self._stirred = False
        self._sorting = asyncio.Lock()
        self._indexed: tuple[str, list[str]] = "", []

    async def _main(self) -> dict[str, Any]:
        driving = asyncio.create_task(self._drive())
        try:
            await asyncio.shield(driving)
        except asyncio.CancelledError:
            if workflow.cancellation_reason() is None:
                raise  # The worker is evicting this run from its cache.
            await self._loaded()
            self._change(lambda: transitions.end(self._run, "cancelled", "Cancelled."))
            await driving
            if self._run.status == "cancelled":
                raise
        result = views.result(self._run)
        if result.status == "failed":
            raise ApplicationError(result.reason, result.model_dump(), type="RunFailed", non_retryable=True)
        if is_ref(result.output) and workflow.info().parent and self._run.since(2):  # It cannot open a reference.
            result.output = await self._sizes.whole(result.output)
            return cast("dict[str, Any]", raw(result.model_dump()))
        return result.model_dump()

    async def _drive(self) -> None:
        """Commits what has changed, starts what can start, and waits; until the run has ended."""
        run = self._run
        begun = await self._start.begin(self._local, self._sizes)
        self._recorder.skip(begun.committed)
        self._host = host = begun.host
        while True:
            self._stirred = False
            for task in self._working.values():
                if task.done():
                    task.result()  # A fault in workflow code must fail the workflow task, not be lost.
            ready = timers.tick(run, set(self._working))
            if self._recorder.behind:
                await self._recorder.commit()
                continue
            for id in sorted(self._working.keys() - run.checkpoint.active.keys()):
                self._working.pop(id).cancel()
            self._show(host)
            leaving = run.checkpoint.ending is not None or _history_is_long(host)
            if not leaving:
                ready = self._sizes.startable(ready, len(self._working))
                self._working |= {visit.id: asyncio.create_task(self._work(visit, host)) for visit in ready}
            elif self._at_rest():
                if run.checkpoint.ending:
                    return
                resume = await self._sizes.resume(jobs.Resume(plan=run.plan, checkpoint=run.checkpoint))
                if not self._stirred and self._at_rest():  # A signal may have come while it was being stored.
                    workflow.continue_as_new(args=list(map(raw, resume.payloads())))
            await self._pause(lambda: self._stirred or (leaving and self._at_rest()))  # noqa: B023

    def _at_rest(self) -> bool:
        return not self._working and workflow.all_handlers_finished()

    async def _work(self, visit: Visit, host: jobs.Host) -> None:
        active = self._run.checkpoint.active
        try:
            if visit.id in active:
                outcome = await dispatch.perform(self._run, visit, host, self._local, self._sizes)
                if visit.id in active:
                    results.settle(self._run, visit, outcome)
            self._working.pop(visit.id, None)
        finally:
            self._stirred = True

    async def _pause(self, until: Callable[[], bool]) -> None:
        due = timers.next_timer(self._run)
        if due is None and not self._working and not self._run.checkpoint.ending:
            due = workflow.time() + _YEAR  # Only so that the timeline shows what the run is waiting for.
        try:
            timeout = None if due is None else max(due - workflow.time(), 0.001)
            await workflow.wait_condition(until, timeout=timeout, timeout_summary=display.timer_label(self._run))
        except TimeoutError:
            return

    def _show(self, host: jobs.Host) -> None:
        workflow.set_current_details(display.details(self._run, workflow.info().workflow_id, host.cli_flags))
        # An upsert at every step would cost a quarter of throughput.
        standing = self._run.status, display.waiting_states(self._run)
        # So would two for each message, which is why a conversation stays `waiting` while it answers.
        answering = self._run.plan.dialogues and standing[0] == "running" and self._indexed[0] == "waiting"
        if host.search_attributes and standing != self._indexed and not answering:
            self._indexed = standing
            display.index(self._run)

    def _change(self, change: Callable[[], None], signal: str = "") -> None:
        try:
            change()
        except RefusedError as refusal:
            transitions.refuse(self._run, signal, str(refusal))
        self._stirred = True

    def _refuse(self, signal: str, reason: object, id: Json = None) -> None:
        self._change(lambda: transitions.refuse(self._run, signal, str(reason), id))

    @workflow.query(name="status", description="Where the run is, what it waits for, and what it refused.")
    def _status(self, *payloads: Any) -> dict[str, Any]:
        busy = self._run.visits(*timers.BUSY) or self._recorder.unsaved or not workflow.all_handlers_finished()
        return views.status(self._run) | {"working": bool(busy)}

    @workflow.signal(name="review", description='{"id", "decision": "approve" | "edit" | "reject", "by"}')
    async def _review(self, *payloads: Any) -> None:
        try:
            await self._judge(payloads)
        except RefusedError as refusal:
            self._refuse("review", refusal)

    @workflow.update(name="decide", description="As the `review` signal, but answers whether it was accepted.")
    async def _decide(self, *payloads: Any) -> dict[str, Any]:
        try:
            decided = await self._judge(payloads)
        except RefusedError as refusal:
            raise ApplicationError(str(refusal), refusal.fields, type="Refused", non_retryable=True) from None
        await self._recorder.caught_up()
        return decided

    @_decide.validator
    def _check_decision(self, *payloads: Any) -> None:
        try:
            decision = reviews.read_decision(payloads)
            if self._start.loaded:
                self._decisions.addressed(decision.id)
        except RefusedError as refusal:
            raise ApplicationError(str(refusal), type="Refused", non_retryable=True) from None

    async def _judge(self, payloads: tuple[Json, ...]) -> dict[str, Any]:
        await self._loaded()
        try:
            return await self._decisions.take(payloads)
        except FailureError as error:  # Or it would fail the run.
            raise RefusedError(f"it could not be checked: {error.cause or error}") from None
        finally:
            self._stirred = True

    async def _loaded(self) -> None:
        """A large checkpoint arrives in pages, and nothing may be judged against a part of it."""
        if not self._start.loaded:
            await workflow.wait_condition(lambda: self._host is not None)

    @workflow.signal(name="message", description='{"text"}, or the fields that the Wait declares; optional "id"')
    async def _message(self, *payloads: Any) -> None:
        self._run.unchecked += 1
        async with self._sorting:  # Messages keep their order.
            await workflow.wait_condition(lambda: self._host is not None)
            try:
                message = reviews.one_object(payloads)
                waits = signals.listeners(self._run, message.get("id"))
                sent = jobs.SentMessage(run=self._run.ref, plan=self._recorder.plan, waits=waits, message=message)
                checked = jobs.CheckedMessage(**await self._local.call(jobs.CHECK_MESSAGE, sent, "check a message"))
                if checked.problem:
                    raise RefusedError(checked.problem)
                signals.receive(self._run, message.get("id"), Unread(**checked.data()))
                self._stirred = True
            except (RefusedError, FailureError) as refusal:
                self._refuse("message", refusal.__cause__ or refusal, pick(next(iter(payloads), None), ["id"]))
            self._run.unchecked -= 1

    @workflow.signal(name="retry", description="Resumes a parked run at the state that failed.")
    async def _retry(self, *payloads: Any) -> None:
        await self._loaded()
        self._change(lambda: signals.retry(self._run), "retry")

    @workflow.signal(name=jobs.DISCARD, description="Ends a parked run as failed.")
    async def _discard(self, *payloads: Any) -> None:
        await self._loaded()
        self._change(lambda: signals.discard(self._run), "discard")

    @workflow.signal(name=jobs.SYNC, description="Brings SQL and the workflow into line, after a reset or a crash.")
    async def _sync(self, *payloads: Any) -> None:
        await self._loaded()
        if payloads and (waiting := [visit.review.id for visit in self._run.visits("review") if visit.review]):
            with suppress(RefusedError, FailureError):
                await self._decisions.recover(waiting)
        children.look_again(self._run)
        self._change(lambda: self._run.record(events.Plain(kind="synced")))

    @workflow.signal(name=jobs.CHILD_CHANGED, description="Sent by a child run whose status has changed.")
    async def _child_changed(self, *payloads: Any) -> None:
        await self._loaded()
        self._change(lambda: children.look_again(self._run, next(iter(payloads), None)))

    @workflow.signal(dynamic=True)
    async def _unknown(self, name: str, payloads: Sequence[RawValue]) -> None:
        await self._loaded()
        self._refuse(name, f"there is no signal of that name. {suggest(name, SIGNALS)}")


def _history_is_long(host: jobs.Host) -> bool:
    info = workflow.info()
    return info.is_continue_as_new_suggested() or info.get_current_history_length() > host.history_events
