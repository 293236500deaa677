"""`Rehearsal`: one run, driven through the engine and its activities as a workflow would."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, Self
from uuid import uuid4

from temporalio.testing import ActivityEnvironment

from batonpass.errors import InputError
from batonpass.insight.rehearsal.answers import Answers, KnownCall
from batonpass.insight.rehearsal.meter import SpentError
from batonpass.insight.rehearsal.scratch import ScratchServices
from batonpass.insight.rehearsal.stage import Stage
from batonpass.machine.codec import ALL
from batonpass.machine.engine import (
    answers,
    past,
    results,
    starting,
    timers,
    transitions,
    views,
    waiting,
)
from batonpass.machine.engine.assignments import activity_for, assignment
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.formats import FORMAT
from batonpass.protocol.outcomes import Asks, Outcome, Produced, Withheld
from batonpass.protocol.past import Entry
from batonpass.protocol.values import Json
from batonpass.protocol.visits import Visit
from batonpass.runtime.activities import outputs
from batonpass.runtime.activities.attempts import as_outcome
from batonpass.runtime.activities.calls import path
from batonpass.runtime.activities.calls.child import input_of_child
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.definitions import STEPS
from batonpass.step import AS_OF

_ASK_A_MODEL = (jobs.TURN, jobs.LEARN, jobs.JUDGE)
_MAX_STEPS = 20_000  # A machine may loop for ever on answers that never change.


@dataclass
class Attempted:
    """A call that the rehearsal came to."""

    tool: str
    arguments: Json
    has_effect: bool
    known: KnownCall | None
    parameters: dict[str, Json] = field(default_factory=dict)  # The schema of the arguments.
    refused: str | None = None  # Why its precondition refused it.
    held: str | None = None  # Why it needs approval.
    goes_ahead: bool = True

    @property
    def is_new_effect(self) -> bool:
        """Whether this effect would be made, or put to a person, unlike in the record."""
        known = self.known
        if not (self.has_effect and self.goes_ahead):
            return False
        if known is None or known.was_refused:
            return True
        return not self.held and (known.was_called_off or known.edited is not None)


@dataclass(frozen=True)
class Halt:
    """Why a visit could not go on."""

    # With "record", the real run got no further either.
    cause: Literal["effect", "person", "record", "unknown"]
    reason: str


class Rehearsal:
    """One run that is played in this process, and makes no call that has an effect.

    A call that `known` has is answered from there, and any other that only reads is made. At any
    other effect, the agent halts or, with `carries_on`, is told that its tool was not run, as in a
    rerun.
    """

    def __init__(
        self,
        stage: Stage,
        checkpoint: Checkpoint,
        known: Answers,
        *,
        as_of: float | None,
        carries_on: bool,
    ) -> None:
        checkpoint.format = FORMAT
        checkpoint.rehearsal = True
        checkpoint.working_since = None
        seed = uuid4().int
        self._now = as_of or time.time()
        plan = stage.services.plans[checkpoint.pipeline]
        self.run = Run(plan, checkpoint, clock=lambda: self._now, seed=lambda: seed)
        self.services = ScratchServices.over(stage.services)
        self.blobs = self.services.blobs_of(self.run.ref)
        self.known = known
        self._attempted: dict[str, Attempted] = {}
        self.halts: dict[str, Halt] = {}  # By visit.
        self._stage = stage
        self._as_of = as_of
        self._carries_on = carries_on

    @classmethod
    def from_the_start(
        cls,
        stage: Stage,
        pipeline: str,
        user: str,
        input: Json,
        known: Answers,
        *,
        at: float,
        as_of: float | None,
    ) -> Self:
        checkpoint = Checkpoint(
            format=FORMAT, key=uuid4().hex, pipeline=pipeline, user=user, began=at, input=input
        )
        checkpoint.entered_at = at
        rehearsal = cls(stage, checkpoint, known, as_of=as_of, carries_on=True)
        rehearsal._now = at
        starting.start_at(rehearsal.run, rehearsal.run.plan.start, [])
        return rehearsal

    @property
    def calls(self) -> list[Attempted]:
        return list(self._attempted.values())

    def expect(self, calls: Sequence[KnownCall]) -> None:
        """Sets the calls that are expected next, and forgets those attempted so far."""
        self.known.expected = list(calls)
        self._attempted = {}

    def remember(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            past.add(self.run, entry.model_copy(update={"id": ""}))

    async def play(
        self,
        may_work: Callable[[Visit], bool] = lambda _: True,
        after_each: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Works until none of the visits that `may_work` allows can go on."""
        for _ in range(_MAX_STEPS):
            has_worked = await self._step(may_work)
            if after_each:
                await after_each()
            if not has_worked:
                return
        raise InputError(f"it had not ended after {_MAX_STEPS:,} steps")

    async def _step(self, may_work: Callable[[Visit], bool]) -> bool:
        """Does one visit's next piece of work, or waits out its pause.

        Returns False if there is neither.
        """
        run = self.run
        for visit in timers.ready(run, set(self.halts)):
            if may_work(visit):
                # In a task, so that the context variables that it sets do not leak.
                await asyncio.create_task(self._work(visit))
                return True
        pausing = [
            visit
            for visit in run.visits(*timers.BUSY, "gather")
            if visit.attempt.due and may_work(visit)
        ]
        if not pausing:
            return False
        due = min(visit.attempt.due or 0 for visit in pausing)
        await asyncio.sleep(due - self._now)
        self.skip_to(due)
        return True

    def skip_to(self, moment: float) -> None:
        self._now = moment
        timers.fire_due(self.run, moment)

    async def context_of(self, visit: Visit) -> StepContext:
        run = self.run
        entries = run.entries
        run.entries = []
        await self.services.pasts.add(run.ref, self.blobs, entries)
        step = run.step(visit)
        sent = assignment(run, visit)
        tools = [run.plan.steps[name] for name in step.prompting.tools] if step.prompting else []
        # With no digest the plan is today's. The ledger is not asked about waiting calls, which may
        # have begun since.
        job = jobs.Job(**dict(sent) | {"plan": "", "waiting": {}}, step=step, tools=tools)
        return await StepContext.load(self.services, job)

    async def _work(self, visit: Visit) -> None:
        AS_OF.set(self._as_of)
        try:
            outcome = await self._perform(visit, await self.context_of(visit))
        except SpentError:
            raise
        except Exception as error:
            outcome = as_outcome(error)
        if isinstance(outcome, Produced):
            # A gate samples at random, and has no evidence yet on a new prompt.
            outcome.gate_decision = None
        if outcome:
            results.settle(self.run, visit, outcome)

    async def _perform(self, visit: Visit, context: StepContext) -> Outcome | None:
        """Runs a visit's next activity. Returns None if the engine has been told the outcome."""
        name = activity_for(self.run, visit)
        if name == jobs.CALL:
            return await self._call(visit, context)
        if name in _ASK_A_MODEL:
            return await self._stage.meter.ask(partial(STEPS[name], context))
        return await STEPS[name](context)

    async def _call(self, visit: Visit, context: StepContext) -> Outcome | None:
        arguments, guarded = await path.before_making(context)
        call = self._note(visit, arguments, guarded)
        if not call.goes_ahead:
            return guarded
        halts_here = call.is_new_effect and not self._carries_on
        if call.held and waiting.may_wait(self.run, visit) and not halts_here:
            return guarded  # The chat goes on beside it.
        if call.is_new_effect:
            return self._withhold(visit, Halt("effect", f"{call.tool} has an effect"))
        if call.known:
            return await self._answer(visit, context, call, call.known)
        if call.held and not self._carries_on:
            return self._withhold(visit, Halt("person", call.held))
        return await self._read(visit, context, arguments)

    def _note(self, visit: Visit, arguments: dict[str, Json], guarded: Outcome | None) -> Attempted:
        """Records an attempted call, once however often it is tried again after a failure."""
        step = self.run.step(visit)
        assert step.calling is not None
        if visit.id in self._attempted:
            return self._attempted[visit.id]
        has_effect = self._stage.has_effect(step)
        known = self.known.take(step, arguments, has_effect=has_effect)
        call = Attempted(step.tool_name, arguments, has_effect, known, step.calling.takes)
        if isinstance(guarded, Withheld):
            call.refused = guarded.reason
            # If the same precondition passed at the time, ignore its refusal: it may read the
            # world, which that very call has changed since.
            precondition = step.calling.precondition.name if step.calling.precondition else None
            call.goes_ahead = bool(
                known and known.went_ahead and known.precondition == precondition
            )
        if isinstance(guarded, Asks):
            call.held = guarded.reason
        self._attempted[visit.id] = call
        return call

    async def _answer(
        self, visit: Visit, context: StepContext, call: Attempted, known: KnownCall
    ) -> Outcome | None:
        """Answers a call from the record, skipping any review, which was decided at the time."""
        if not known.has_ended or (known.error and context.step.kind == "task"):
            return self._withhold(visit, Halt("record", f"the record has no result of {call.tool}"))
        recorded = await self.blobs.load(known.result, secrets=True)
        if context.step.kind == "tool":
            result = await context.stash(recorded)
            answers.record_of(self.run, visit).overruled = known.was_called_off
            answers.answer(self.run, visit, result=result, error=known.error, vouches=known.vouches)
        else:
            result = await outputs.validate(context, recorded, ALL)
            produced = await outputs.produce(context, result)
            past.add_task(
                self.run, visit, call.arguments, result=produced.output, vouches=known.vouches
            )
            transitions.commit(self.run, visit, produced)
        return None

    def _withhold(self, visit: Visit, halt: Halt) -> Outcome | None:
        """Leaves a call unmade, and halts its state unless the agent may carry on.

        The calls that were started together with it are still noted.
        """
        parent = self.run.parent(visit)
        is_tool = self.run.step(visit).kind == "tool"
        if is_tool and self._carries_on:
            return Withheld(kind="withheld")
        self.halts.setdefault((parent or visit).id, halt)
        if is_tool:
            return Withheld(kind="withheld")
        if parent:
            transitions.leave(self.run, visit, None)
        return None

    async def _read(
        self, visit: Visit, context: StepContext, arguments: dict[str, Json]
    ) -> Outcome | None:
        """Really makes a call, which has no effect."""
        step = context.step
        if step.is_carried:
            return self._withhold(
                visit, Halt("unknown", f"only a worker can call {step.tool_name}")
            )
        if step.child:
            input = input_of_child(context.job, arguments)
            return await self._run_child(visit, context, step.child, input)
        context.job.visit.call.approved = True
        context.job.visit.call.arguments = await context.stash(arguments)
        return await ActivityEnvironment().run(path.call, context)

    async def _run_child(
        self, visit: Visit, context: StepContext, pipeline: str, input: Json
    ) -> Outcome | None:
        own = self.run.checkpoint
        at = own.entered_at or self._now
        child = self.from_the_start(
            self._stage, pipeline, own.user, input, Answers(), at=at, as_of=self._as_of
        )
        child.run.checkpoint.key = own.key  # So that the child may recall what its parent may.
        await child.play()
        ending = child.run.checkpoint.ending
        if not ending or ending.status != "done" or ending.withheld:
            return self._withhold(
                visit, Halt("unknown", f"its child {pipeline} did not get to its end")
            )
        result = views.result_of(child.run.plan, child.run.checkpoint)
        output = await child.blobs.load(result, secrets=True)
        return await outputs.produce(context, output)
