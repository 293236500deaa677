"""Replaying one recorded turn, once."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from batonpass.insight.rehearsal import asking
from batonpass.insight.rehearsal.answers import Answers, KnownCall
from batonpass.insight.rehearsal.asking import Failure
from batonpass.insight.rehearsal.player import Rehearsal
from batonpass.insight.rehearsal.record import AgentTurn, Recording, TurnEnding, needs_no_agent
from batonpass.insight.rehearsal.stage import Stage
from batonpass.insight.replay import differences
from batonpass.insight.replay.differences import Difference
from batonpass.protocol import events
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.values import Json
from batonpass.protocol.visits import Output, Visit


@dataclass
class Try:
    differences: list[Difference] = field(default_factory=list)
    ending: TurnEnding | None = None
    failure: Failure | None = None  # Why some of it could not be compared.


@dataclass(frozen=True)
class Replayer:
    stage: Stage
    recording: Recording

    def has_effect(self, call: KnownCall) -> bool:
        return self.stage.had_effect(self.recording.run.pipeline, call)

    def is_worth_asking(self, turn: AgentTurn) -> bool:
        """Whether there is anything to compare: an ending, or else the effects that it got to."""
        return turn.ending is not None or any(map(self.has_effect, turn.calls))

    async def turn(self, turn: AgentTurn) -> Try:
        """Asks a turn again, and compares it with the record.

        After a new effect, the rest of the turn is asked from what really came next, if that had
        more effects.
        """
        found = Try()
        start = turn.start
        after = 0  # The last round of recorded calls that has been dealt with.
        while True:
            settled = await self._part(turn, start, after, found)
            if settled is None or settled <= after or settled not in turn.resumes:
                return found
            if not any(call.round > settled and self.has_effect(call) for call in turn.calls):
                return found
            start = turn.resumes[settled]
            after = settled

    async def join(self, turn: AgentTurn, outputs: Mapping[int, Json]) -> Try:
        """Follows a Parallel on, with new outputs for some of its branches, by slot."""
        found = Try()
        rehearsal = self._rehearsal(turn, turn.start, [])
        parallel = rehearsal.run.checkpoint.active[turn.visit]
        for slot, output in outputs.items():
            parallel.fan_out.results[slot] = Output(visit=f"{turn.visit}/{slot}", value=output)
        await rehearsal.play(lambda visit: visit is parallel)
        now = await asking.ending_of(rehearsal, parallel)
        if isinstance(now, TurnEnding) and turn.ending:
            compared = differences.endings(turn.ending, now, was_reviewed=turn.was_reviewed)
            found.differences += [
                difference for difference in compared if difference.kind != "outputs"
            ]
            await self._follow(turn, rehearsal, now, found)
        return found

    async def subject(self, turn: AgentTurn) -> str:
        """The message that an agent was answering, and what it sees."""
        rehearsal = self._rehearsal(turn, turn.start, [])
        context = await rehearsal.context_of(rehearsal.run.checkpoint.active[turn.visit])
        return await context.task_text()

    def _rehearsal(
        self, turn: AgentTurn, start: Checkpoint, expected: list[KnownCall]
    ) -> Rehearsal:
        checkpoint = start.model_copy(deep=True)
        checkpoint.entered_at = turn.at
        steps = self.stage.services.plans[checkpoint.pipeline].steps
        checkpoint.active = {
            id: visit for id, visit in checkpoint.active.items() if visit.state in steps
        }
        known = Answers(expected, self.recording.readings_near(turn))
        return Rehearsal(self.stage, checkpoint, known, as_of=turn.at, carries_on=False)

    async def _part(self, turn: AgentTurn, start: Checkpoint, after: int, found: Try) -> int | None:
        """Replays a turn from after one round of its calls, and adds what differs to `found`.

        If it halts at a new effect, it returns the last recorded round that it accounted for.
        """
        expected = [call for call in turn.calls if call.round > after]
        rehearsal = self._rehearsal(turn, start, expected)
        agent = rehearsal.run.checkpoint.active[turn.visit]
        asking.prepare(rehearsal, agent)

        def may_work(visit: Visit) -> bool:
            if visit is agent and turn.ending is None:
                # The record has no ending, so only its remaining effects are left to compare.
                return any(map(self.has_effect, rehearsal.known.expected))
            return asking.belongs_to(agent, visit)

        await rehearsal.play(may_work)
        now = await asking.ending_of(rehearsal, agent)
        settled = self._compare_calls(rehearsal, found, has_ended=isinstance(now, TurnEnding))
        if isinstance(now, Failure):
            found.failure = now
        if isinstance(now, TurnEnding) and turn.ending:
            found.ending = now
            found.differences += differences.endings(
                turn.ending, now, was_reviewed=turn.was_reviewed
            )
            if not after:
                withdrawn = _withdrawn(rehearsal, turn.state)
                found.differences += differences.withdrawals(turn.withdrew, withdrawn)
            await self._follow(turn, rehearsal, now, found)
        return settled

    async def _follow(
        self, turn: AgentTurn, rehearsal: Rehearsal, now: TurnEnding, found: Try
    ) -> None:
        """Goes on through the Tasks that come next, until an agent, a person or the end."""
        run = rehearsal.run
        review = run.plan.steps[turn.state].review
        may_be_sampled = turn.was_reviewed and review and review.max_error
        is_branch = "/" in turn.visit
        if now.held or may_be_sampled or turn.tasks is None or is_branch:
            return
        rehearsal.expect(turn.tasks)
        await rehearsal.play(
            lambda visit: not visit.aside and needs_no_agent(run.plan, run.root_of(visit).state)
        )
        is_past_them = run.main is None or not needs_no_agent(run.plan, run.main.state)
        self._compare_calls(rehearsal, found, has_ended=is_past_them and not rehearsal.halts)

    def _compare_calls(self, rehearsal: Rehearsal, found: Try, *, has_ended: bool) -> int | None:
        calls = rehearsal.calls
        compared = differences.effects(
            calls, rehearsal.known.expected, self.has_effect, has_ended=has_ended
        )
        found.differences += [*compared.differences, *differences.guards_on_calls(calls)]
        for halt in rehearsal.halts.values():
            if halt.cause == "unknown":
                found.failure = Failure("not_followed", halt.reason)
        return compared.settled


def _withdrawn(rehearsal: Rehearsal, agent: str) -> list[str]:
    logged = (change.event for change in rehearsal.run.changes)
    return [
        event.call for event in logged if isinstance(event, events.Withdrawn) and event.by == agent
    ]
