"""`Pipeline`: the workflow that drives a machine.

It only orders things. `machine.engine` decides, from recorded JSON alone, and activities do the
I/O. Every handler takes `*payloads`, because Temporal drops or wedges on a payload that does not
fit a signature.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, ClassVar, cast

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, FailureError

from batonpass.errors import RefusedError, suggest
from batonpass.machine.definition import Machine
from batonpass.machine.engine import (
    children,
    reviews,
    signals,
    timers,
    transitions,
    upgrading,
    views,
)
from batonpass.protocol import events, jobs
from batonpass.protocol.values import Json, is_ref, pick
from batonpass.protocol.visits import Visit
from batonpass.runtime.payloads import raw
from batonpass.runtime.workflow import display
from batonpass.runtime.workflow.alarm import Alarm
from batonpass.runtime.workflow.arrivals import Arrival, Arrivals
from batonpass.runtime.workflow.continuing import Continuing
from batonpass.runtime.workflow.decisions import Decisions
from batonpass.runtime.workflow.local import LocalActivities
from batonpass.runtime.workflow.messages import Messages
from batonpass.runtime.workflow.recorder import Recorder
from batonpass.runtime.workflow.sizes import Sizes
from batonpass.runtime.workflow.start import Start
from batonpass.runtime.workflow.steps import Steps
from batonpass.runtime.workflow.upgrades import Upgrades

SIGNALS = ("review", "message", "retry", jobs.UPGRADE, *signals.IN_THREAD)
_STOP_REPLIES = ("stop", "take_over", "say", "cancel")
_YEAR = 365 * 24 * 3600


class Pipeline:
    """Subclass this, set `machine`, and decorate the class with `@workflow.defn(name=...)`."""

    machine: ClassVar[Machine]

    def __init_subclass__(cls) -> None:
        # Temporal wants `run` on each class itself, and its signature is too easy to get wrong to
        # leave to users.
        async def run(self: "Pipeline", *payloads: Any) -> dict[str, Any]:
            return await self._main()

        run.__module__ = cls.__module__
        run.__qualname__ = f"{cls.__name__}.run"
        cls.run = workflow.run(run)  # type: ignore[attr-defined]

    @workflow.init
    def __init__(self: "Pipeline", *payloads: Any) -> None:
        self._start = Start(payloads)
        self._run = self._start.run
        self._local = LocalActivities(self._run)
        self._recorder = Recorder(self._run, self._local)
        self._arrivals = Arrivals(self._run, self._local)
        self._sizes = Sizes(self._run, self._local)
        self._decisions = Decisions(self._run, self._local)
        self._upgrades = Upgrades(self._run, self._local)
        self._messages = Messages(self._run, self._local, self._recorder)
        self._steps = Steps(self._run, self._local, self._sizes, self._recorder, self._wake)
        self._alarm = Alarm(self._wake)
        self._woken = False  # Something has happened since the loop last came round.
        # The status and the waiting states, as the search attributes have them.
        self._indexed: tuple[str, list[str]] = "", []

    async def _main(self) -> dict[str, Any]:
        driving = asyncio.create_task(self._drive())
        try:
            await asyncio.shield(driving)
        except asyncio.CancelledError:
            if workflow.cancellation_reason() is None:
                raise  # The worker is evicting this run from its cache.
            async with self._turn(Arrival("cancel")):
                transitions.cancel(self._run)
            await driving
            if self._run.status == "cancelled":
                raise
        result = self._recorder.stored_result or views.result(self._run)
        if result.status == "failed":
            raise ApplicationError(
                result.reason, result.model_dump(), type="RunFailed", non_retryable=True
            )
        has_parent = workflow.info().parent is not None
        if is_ref(result.output) and has_parent and self._run.format.returns_whole_output:
            result.output = await self._sizes.whole(result.output)
            return cast("dict[str, Any]", raw(result.model_dump()))
        return result.model_dump()

    async def _drive(self) -> None:
        """Commits what has changed, starts what can start, and waits; until the run has ended."""
        run = self._run
        host = await self._begin()
        continuing = Continuing(run, host.history_events)
        while True:
            self._woken = False
            self._steps.raise_faults()
            if not self._arrivals.hold_timers():
                timers.fire_due(run, workflow.time())
            ready = timers.ready(run, set(self._steps.working))
            if await self._steps.inline.charge_dropped():
                continue
            enclosed = None
            if self._recorder.behind:
                may_enclose = self._may_enclose(ready, continuing)
                enclosed = await self._recorder.commit(
                    self._arrivals.unchecked, may_enclose=may_enclose
                )
                if enclosed is None:
                    continue
            self._steps.cancel_dropped()
            self._show(host)
            if upgrading.is_due(run) and not self._steps.working:
                is_unchanged = await self._try_upgrade()
                if not is_unchanged:
                    continue
            has_ended = run.checkpoint.ending is not None
            leaving = has_ended or continuing.is_draining(self._steps.working)
            if not leaving:
                self._steps.start(ready, host, enclosed)
            elif self._can_leave(continuing):
                if run.checkpoint.ending:
                    return
                await self._continue_as_new(jobs.Resume(plan=run.plan, checkpoint=run.checkpoint))
            await self._wait_for_change(continuing, leaving=leaving)

    async def _begin(self) -> jobs.Host:
        """Gets the run, and handles the signals that an earlier execution never acted on."""
        begun = await self._start.begin(self._local, self._sizes)
        self._recorder.skip(begun.committed)
        self._arrivals.inherited = len(self._start.unheard)
        for unheard in self._start.unheard:
            if self._recorder.behind:
                await self._recorder.commit(self._arrivals.unchecked)
            timers.fire_due(self._run, unheard.at)
            await self._handle(unheard.signal, tuple(unheard.payloads), unheard.at)
            self._arrivals.inherited -= 1
        self._arrivals.is_open = True
        return begun.host

    def _may_enclose(self, ready: list[Visit], continuing: Continuing) -> bool:
        is_leaving = continuing.history_is_long() or upgrading.is_due(self._run)
        return self._steps.can_enclose(ready) and not (is_leaving or self._arrivals.unchecked)

    def _can_leave(self, continuing: Continuing) -> bool:
        """Whether this execution can end, or continue as new, without waiting for anything."""
        if self._steps.working and not continuing.cannot_wait:
            return False
        return self._has_handled_all()

    def _has_handled_all(self) -> bool:
        return workflow.all_handlers_finished() and not self._arrivals.hold_timers()

    async def _continue_as_new(self, resume: jobs.Resume) -> None:
        """Continues as new, unless a signal comes meanwhile. Only then does it return."""
        await self._recorder.flush()
        resume = await self._sizes.resume(resume)
        if not self._woken and self._has_handled_all():
            workflow.continue_as_new(args=list(map(raw, resume.payloads())))

    async def _try_upgrade(self) -> bool:
        """Moves the run to today's plan if it fits, by continuing as new.

        If this returns, the run still has its plan. The result is False if anything else about the
        run has changed.
        """
        await workflow.wait_condition(lambda: self._woken or self._has_handled_all())
        if self._woken:
            return False
        fitting = await self._upgrades.fit()
        if self._woken or self._recorder.behind:
            return False
        if fitting.plan:
            await self._continue_as_new(upgrading.moved(self._run, fitting))
            return False
        upgrading.stay(self._run, fitting)
        return not self._recorder.behind

    def _wake(self) -> None:
        self._woken = True

    async def _wait_for_change(self, continuing: Continuing, *, leaving: bool) -> None:
        def is_over() -> bool:
            if self._woken or self._recorder.was_reset:
                return True
            return leaving and self._can_leave(continuing)

        if self._arrivals.hold_timers():
            await workflow.wait_condition(is_over)
            return
        deadlines = [timers.next_timer(self._run), continuing.gives_up_at]
        due = min(filter(None, deadlines), default=None)
        if due is None and not self._steps.working and not self._run.checkpoint.ending:
            # Only so that the Temporal UI shows what the run is waiting for.
            due = workflow.time() + _YEAR
        if self._run.format.keeps_its_timer:
            self._set_alarm(due)
            await workflow.wait_condition(is_over)
            return
        timeout = None if due is None else max(due - workflow.time(), 0.001)
        with suppress(TimeoutError):
            await workflow.wait_condition(
                is_over, timeout=timeout, timeout_summary=display.timer_label(self._run)
            )

    def _set_alarm(self, due: float | None) -> None:
        if due is not None:
            self._alarm.set(due, display.timer_label(self._run))
        elif not self._run.plan.dialogues:
            self._alarm.clear()

    def _show(self, host: jobs.Host) -> None:
        """Updates the run's details and search attributes, for the Temporal UI."""
        run = self._run
        id = workflow.info().workflow_id
        local_calls = self._steps.inline.latest
        workflow.set_current_details(display.details(run, id, host.cli_flags, local_calls))
        # An upsert at every step would cost a quarter of throughput. So would two for each message,
        # which is why a conversation stays `waiting` while it answers.
        status = run.status
        indexed = status, display.waiting_states(run)
        was_waiting = self._indexed[0] == "waiting"
        is_answering = run.plan.dialogues and status == "running" and was_waiting
        if host.search_attributes and indexed != self._indexed and not is_answering:
            self._indexed = indexed
            display.index(run)

    @asynccontextmanager
    async def _turn(self, arrival: Arrival) -> AsyncIterator[None]:
        """Waits for an arrival's turn, and wakes the loop once it has been handled."""
        try:
            async with self._arrivals.turn(arrival, loaded=self._start.loaded):
                is_live_message = arrival.name == "message" and self._run.plan.live
                if arrival.name in _STOP_REPLIES or is_live_message:
                    await self._steps.inline.interrupt()
                yield
        finally:
            self._wake()

    async def _receive(self, signal: str, payloads: tuple[Json, ...] = ()) -> None:
        arrival = self._arrivals.signal("message" if signal == jobs.STORED_MESSAGE else signal)
        async with self._turn(arrival):
            await self._handle(signal, payloads, arrival.at)

    async def _handle(self, signal: str, payloads: tuple[Json, ...], arrived: float) -> None:
        """Applies a signal, or records its refusal. Raising would fail the run."""
        name = signal  # As a refusal gives it.
        id = None
        try:
            match signal:
                case "message" | jobs.STORED_MESSAGE:
                    name = "message"
                    id = pick(payloads[0], ["id"]) if payloads else None
                    await self._take_message(payloads, is_stored=signal == jobs.STORED_MESSAGE)
                case "review":
                    await self._take_decision(payloads, arrived)
                case "retry":
                    signals.retry(self._run)
                case jobs.UPGRADE:
                    self._upgrades.ask()
                case jobs.DISCARD:
                    name = "discard"
                    signals.discard(self._run)
                case jobs.SYNC:
                    await self._synchronize(recall=bool(payloads))
                case jobs.CHILD_CHANGED:
                    children.look_again(self._run, *payloads[:2])
                case _ if signal in signals.IN_THREAD:
                    signals.act_in_thread(self._run, signal, payloads)
                case _:
                    raise RefusedError(
                        f"there is no signal of that name. {suggest(signal, SIGNALS)}"
                    )
        except RefusedError as refusal:
            transitions.refuse(self._run, name, str(refusal), id)

    async def _take_message(self, payloads: tuple[Json, ...], *, is_stored: bool) -> None:
        # A live reply that has just ended must be settled before a message could stop it.
        may_stop_a_reply = bool(self._run.plan.live and self._steps.working)
        is_alone = self._arrivals.unchecked <= 1 and not may_stop_a_reply
        await self._messages.take(payloads, is_stored=is_stored, is_alone=is_alone)

    async def _take_decision(self, payloads: tuple[Json, ...], arrived: float) -> dict[str, Any]:
        try:
            return await self._decisions.take(payloads, arrived)
        except FailureError as error:
            raise RefusedError(f"it could not be checked: {error.cause or error}") from None

    async def _synchronize(self, *, recall: bool) -> None:
        """Looks at the run's children again and, with `recall`, at the decisions in SQL."""
        waiting = [visit.review.id for visit in self._run.visits("review") if visit.review]
        if recall and waiting:
            with suppress(RefusedError, FailureError):
                await self._decisions.recover(waiting)
        children.look_again(self._run)
        self._run.record(events.Plain(kind="synced"))

    @workflow.query(
        name="status", description="Where the run is, what it waits for, and what it refused."
    )
    def _status(self, *payloads: Any) -> dict[str, Any]:
        is_handling = not (self._arrivals.is_open and workflow.all_handlers_finished())
        busy = (
            timers.working(self._run)
            or self._recorder.unsaved
            or is_handling
            or upgrading.is_due(self._run)
        )
        return views.status(self._run) | {"working": bool(busy)}

    @workflow.update(
        name="decide", description="As the `review` signal, but answers whether it was accepted."
    )
    async def _decide(self, *payloads: Any) -> dict[str, Any]:
        arrival = Arrival("review")
        try:
            async with self._turn(arrival):
                decided = await self._take_decision(payloads, arrival.at)
        except RefusedError as refusal:
            raise ApplicationError(
                str(refusal), refusal.fields, type="Refused", non_retryable=True
            ) from None
        await self._recorder.caught_up()
        return decided

    @_decide.validator
    def _check_decision(self, *payloads: Any) -> None:
        try:
            decision = reviews.read_decision(payloads)
            if self._start.loaded:
                reviews.check_fits(self._decisions.addressed(decision.id), decision)
        except RefusedError as refusal:
            raise ApplicationError(str(refusal), type="Refused", non_retryable=True) from None

    @workflow.signal(
        name="review", description='{"id", "decision": "approve" | "edit" | "reject", "by"}'
    )
    async def _review(self, *payloads: Any) -> None:
        await self._receive("review", payloads)

    @workflow.signal(
        name="message", description='{"text"}, or the fields that the Wait declares; optional "id"'
    )
    async def _message(self, *payloads: Any) -> None:
        await self._receive("message", payloads)

    @workflow.signal(
        name=jobs.STORED_MESSAGE, description="Sent by a client, for a message that is large."
    )
    async def _stored_message(self, *payloads: Any) -> None:
        await self._receive(jobs.STORED_MESSAGE, payloads)

    @workflow.signal(
        name=jobs.UPGRADE,
        description="Moves the run to today's plan, as soon as it can and if it fits.",
    )
    async def _upgrade(self, *payloads: Any) -> None:
        await self._receive(jobs.UPGRADE, payloads)

    @workflow.signal(
        name="stop", description="Ends the reply that is under way, and keeps what was sent of it."
    )
    async def _stop(self, *payloads: Any) -> None:
        await self._receive("stop", payloads)

    @workflow.signal(
        name="take_over", description='{"by"}: staff hold the thread, and no agent speaks.'
    )
    async def _take_over(self, *payloads: Any) -> None:
        await self._receive("take_over", payloads)

    @workflow.signal(name="say", description='{"text", "by"}: a message from staff; optional "id"')
    async def _say(self, *payloads: Any) -> None:
        await self._receive("say", payloads)

    @workflow.signal(name="hand_back", description='{"by"}: staff give the thread back.')
    async def _hand_back(self, *payloads: Any) -> None:
        await self._receive("hand_back", payloads)

    @workflow.signal(
        name="withdraw",
        description='{"by"}, and "call" if several wait: takes a waiting call back.',
    )
    async def _withdraw(self, *payloads: Any) -> None:
        await self._receive("withdraw", payloads)

    @workflow.signal(name="retry", description="Resumes a parked run at the state that failed.")
    async def _retry(self, *payloads: Any) -> None:
        await self._receive("retry")

    @workflow.signal(name=jobs.DISCARD, description="Ends a parked run as failed.")
    async def _discard(self, *payloads: Any) -> None:
        await self._receive(jobs.DISCARD)

    @workflow.signal(
        name=jobs.SYNC,
        description="Brings SQL and the workflow into line, after a reset or a crash.",
    )
    async def _sync(self, *payloads: Any) -> None:
        await self._receive(jobs.SYNC, payloads)

    @workflow.signal(
        name=jobs.CHILD_CHANGED, description="Sent by a child run or a carrier that has news."
    )
    async def _child_changed(self, *payloads: Any) -> None:
        await self._receive(jobs.CHILD_CHANGED, payloads)

    @workflow.signal(dynamic=True)
    async def _unknown(self, name: str, payloads: Sequence[RawValue]) -> None:
        await self._receive(name)
