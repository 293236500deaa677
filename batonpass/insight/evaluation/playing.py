"""Rehearsing a case: one turn for a decided one, and a run from its start for a written one."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from batonpass.client import writing
from batonpass.errors import InputError, RefusedError
from batonpass.insight.evaluation.cases import DecidedOutput, Written
from batonpass.insight.rehearsal import asking
from batonpass.insight.rehearsal.answers import Answers, KnownCall
from batonpass.insight.rehearsal.asking import Failure
from batonpass.insight.rehearsal.player import Attempted, Rehearsal
from batonpass.insight.rehearsal.record import TurnEnding
from batonpass.insight.rehearsal.stage import Stage
from batonpass.machine.engine import reviews, signals, views
from batonpass.protocol import events, jobs
from batonpass.protocol.checkpoint import Checkpoint, Unread
from batonpass.protocol.formats import FORMAT
from batonpass.protocol.plan import HAND_TO, INPUT, ITEM, WITHDRAW, Plan
from batonpass.protocol.values import Json, clip, encode
from batonpass.protocol.visits import FanOutPayload, Output, Visit
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.message import check_message
from batonpass.runtime.activities.values import validate_sent
from batonpass.store import observations

_MAX_ROUNDS = 1000


@dataclass
class Played:
    output: Json = None
    shown: list[Json] = field(default_factory=list)  # What led to it, for a judge.
    calls: list[Attempted] = field(default_factory=list)
    failure: Failure | None = None
    # Why the rehearsal could not go on, through no fault of its agents.
    unfinished: str | None = None


def _rehearsal_of(stage: Stage, pipeline: str, case: DecidedOutput) -> tuple[Rehearsal, Visit]:
    """Sets up a rehearsal of one turn, and returns it with the agent's visit.

    It takes the key of the case's own run, so that none of that run's cases is among its examples.
    """
    plan = stage.services.plans[pipeline]
    state = case.state or ""
    start = Checkpoint(
        format=FORMAT, key=case.run, pipeline=pipeline, user=case.user, began=0, entered_at=case.at
    )
    start.input = case.inputs.get(INPUT)
    start.outputs = {
        root: Output(visit=root, value=value)
        for root, value in case.inputs.items()
        if root in plan.steps
    }
    agent = Visit(id=f"{state}#case", state=state, item=case.inputs.get(ITEM), notes=case.notes)
    agent.ensure_payload(plan.steps[state])
    start.active[agent.id] = agent
    if parallel := plan.parent_of(state):
        branches = FanOutPayload(kind="fan_out", items=[None], results=[None], working=[0])
        start.active[parallel.name] = Visit(
            id=parallel.name, state=parallel.name, phase="join", payload=branches
        )
        agent.parent = parallel.name
    calls = case.calls or []
    rehearsal = Rehearsal(stage, start, Answers(list(calls), calls), as_of=case.at, carries_on=True)
    rehearsal.remember(case.past)
    return rehearsal, agent


async def play_decided(stage: Stage, pipeline: str, case: DecidedOutput) -> Played:
    rehearsal, agent = _rehearsal_of(stage, pipeline, case)
    await rehearsal.play(lambda visit: asking.belongs_to(agent, visit))
    ending = await asking.ending_of(rehearsal, agent)
    played = Played(calls=rehearsal.calls)
    proposal = agent.attempt.proposal
    if isinstance(ending, Failure):
        played.failure = ending
    elif not isinstance(ending, TurnEnding):
        played.unfinished = "it did not get to an answer"
    elif not ending.has_output:
        played.failure = Failure("handed_off", f"it hands the thread to {ending.goes_to}")
    else:
        played.output = ending.output
        if proposal and proposal.violations:
            played.failure = Failure("requirement_broken", " ".join(proposal.violations))
    return played


async def play_written(stage: Stage, pipeline: str, case: Written) -> Played:
    """Rehearses a whole run, sending the case's messages in turn.

    Reviews of outputs are approved. A call that needs approval counts as made, but is not made.
    """
    plan = stage.services.plans[pipeline]
    texts = list(case.messages)
    played = Played()
    try:
        first = writing.opening(plan, texts[0]) if texts else None
        given = {"user": case.user, **case.input, **(first or {})}
        input = await validate_sent(
            stage.services.code, stage.services.database, plan.input, given, "user", None
        )
        known = Answers(stubs=_stubs(stage, plan, case))
        rehearsal = Rehearsal.from_the_start(
            stage,
            pipeline,
            case.user,
            input,
            known,
            at=_start_time(case) or time.time(),
            as_of=None,
        )
        played.shown.append({"input": input})
        driver = _Driver(rehearsal, played, case.state)
        await driver.settle()
        if first:  # The first message went in the input.
            del texts[0]
        for text in texts:
            if not driver.is_listening:
                played.unfinished = (
                    played.unfinished or f"no agent was left to answer {encode(clip(text, 100))}"
                )
                break
            await driver.send(text)
    except (InputError, RefusedError, CodeError) as error:
        played.unfinished = f"the case does not fit the pipeline: {error}"
    return played


def _start_time(case: Written) -> float | None:
    if case.date is None:
        return None
    return datetime(case.date.year, case.date.month, case.date.day, 12, tzinfo=UTC).timestamp()


def _stubs(stage: Stage, plan: Plan, case: Written) -> list[KnownCall]:
    """The case's `results`, and an empty one for each Task with an effect that returns nothing."""
    found = [
        KnownCall(state="", tool=tool, result=result, vouches=True)
        for tool, result in case.results.items()
    ]
    for step in plan.steps.values():
        returns_nothing = step.output is None or step.output.json_schema == {"type": "null"}
        if step.kind == "task" and stage.has_effect(step) and returns_nothing:
            found.append(KnownCall(state=step.name, tool=step.tool_name))
    return found


@dataclass
class _Driver:
    """Drives a written case's run: sends its messages, approves reviews and notes what happens."""

    rehearsal: Rehearsal
    played: Played
    state: str | None  # Whose output is wanted. With None, the last agent's.
    # Handoffs and withdrawals, which the engine carries out itself.
    _engines_calls: list[Attempted] = field(default_factory=list)
    _seen: int = 0  # How many of the run's changes have been read.

    @property
    def is_listening(self) -> bool:
        run = self.rehearsal.run
        is_stopped = run.hold or self.played.failure or self.played.unfinished
        return bool(run.visits("wait")) and not is_stopped

    async def send(self, text: str) -> None:
        run = self.rehearsal.run
        waits = signals.listeners(run, None, from_user=True)
        sent = jobs.SentMessage(run=run.ref, waits=waits, message=writing.message(run.plan, text))
        checked = await check_message(self.rehearsal.services, sent)
        if checked.problem:
            raise InputError(checked.problem)
        self.played.shown.append({"user": text})
        signals.receive(run, None, Unread(**checked.data()), from_user=True)
        await self.settle()

    async def settle(self) -> None:
        """Plays on until the run needs a message from the user, or can go no further."""
        run = self.rehearsal.run
        played = self.played
        for _ in range(_MAX_ROUNDS):
            await self.rehearsal.play(after_each=self._read_changes)
            if not (self._approve_one() or self._let_time_pass()):
                break
        else:
            played.unfinished = "it goes round for ever"
        played.calls = [*self.rehearsal.calls, *self._engines_calls]
        for _, failure in views.failures(run):
            played.failure = Failure(failure.cause, failure.message)
        for halt in self.rehearsal.halts.values():
            played.unfinished = f"it stopped because {halt.reason}. Give that a result in `results`"

    def _let_time_pass(self) -> bool:
        """Times out one Wait, and returns whether it did.

        The user's own Wait is left, since a conversation rests there. Any other gets no message.
        """
        run = self.rehearsal.run
        for visit in run.visits("wait"):
            if visit.state in run.sides.waits:
                continue
            if visit.attempt.due:
                self.rehearsal.skip_to(visit.attempt.due)
                return True
            self.played.unfinished = f"{visit.state!r} waits for a message that is not the user's"
        return False

    def _approve_one(self) -> bool:
        run = self.rehearsal.run
        for visit in run.visits("review"):
            proposal = visit.attempt.proposal
            if proposal and proposal.violations:
                self.played.failure = Failure("requirement_broken", " ".join(proposal.violations))
                return False
            if proposal:
                reviews.decide(run, visit, reviews.Decision(decision="approve", by="rehearsal"))
                return True
        return False

    async def _read_changes(self) -> None:
        run = self.rehearsal.run
        blobs = self.rehearsal.blobs
        changes = run.changes[self._seen :]
        self._seen = len(run.changes)
        for change in changes:
            state = change.state or ""
            event = change.event
            match event:
                case events.Learned() if event.observations:
                    # The observations hold for this run alone, in a store that is dropped.
                    learned = await blobs.load(event.observations)
                    await self.rehearsal.services.database.write(
                        observations.add, run.checkpoint.user, learned
                    )
                case events.Handed(kind="handed_off", to=str(target)):
                    self._engines_calls.append(Attempted(HAND_TO + target, {}, False, None))
                case events.Withdrawn() if event.by in run.plan.steps:
                    self._engines_calls.append(
                        Attempted(WITHDRAW, {"call": event.call}, False, None)
                    )
                case events.Committed() if run.plan.steps[state].kind != "wait":
                    output = await blobs.load(event.output)
                    self.played.shown.append({state: output})
                    if self._is_wanted(state):
                        self.played.output = output

    def _is_wanted(self, state: str) -> bool:
        if self.state is None:
            return self.rehearsal.run.plan.steps[state].kind == "agent"
        return state == self.state
