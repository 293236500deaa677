"""Replaying many runs, a few at a time, into one report."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby

from batonpass.errors import InputError
from batonpass.insight.rehearsal.asking import Failure
from batonpass.insight.rehearsal.meter import AT_ONCE, SpentError
from batonpass.insight.rehearsal.record import AgentTurn
from batonpass.insight.rehearsal.stage import Stage
from batonpass.insight.replay.report import Finding, ReplayReport, count, recurring
from batonpass.insight.replay.selection import Selection, Skipped, families, recording_of, turns_of
from batonpass.insight.replay.turns import Replayer, Try
from batonpass.protocol.values import Json, clip, gist, hide
from batonpass.store.records import RunInfo

_FAILURES_IN_A_ROW = 10
_ABOUT = 400  # Characters.


class Replay:
    def __init__(
        self,
        stage: Stage,
        selection: Selection,
        report: ReplayReport,
        on_turn: Callable[[], object],
    ) -> None:
        self._stage = stage
        self._selection = selection
        self._report = report
        self._on_turn = on_turn
        self._failures = 0

    async def run(self) -> None:
        """Replays the runs, filling the report as it goes, so that a cancelled replay is of use."""
        semaphore = asyncio.Semaphore(AT_ONCE)

        async def replay(family: list[RunInfo]) -> None:
            try:
                for run in family:
                    await self._replay(run, is_child=run is not family[0])
            finally:
                semaphore.release()

        try:
            async with asyncio.TaskGroup() as group:
                async for family in families(self._stage, self._selection):
                    await semaphore.acquire()
                    if self._report.stopped:
                        break
                    group.create_task(replay(family))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            self._report.spent = self._stage.meter.usage

    async def _replay(self, run: RunInfo, *, is_child: bool) -> None:
        recording = await recording_of(self._stage, run, self._selection)
        report = self._report
        if isinstance(recording, Skipped):
            count(report.skipped, recording.reason, run.id)
            if recording.is_unfit:
                report.unfit += 1
            return
        replayer = Replayer(self._stage, recording)
        turns = list(filter(replayer.is_worth_asking, turns_of(recording, self._selection)))
        replayed = 0
        for _, together in groupby(turns, key=lambda turn: turn.visit.partition("/")[0]):
            replayed += await self._replay_together(replayer, list(together))
        if replayed or not report.stopped:
            if is_child:
                report.children += 1
            else:
                report.runs += 1
            report.own_agents += recording.own_agents
        self._stage.services.pasts.drop(run.key)
        self._stage.services.memory.profiles.drop(run.user)

    async def _replay_together(self, replayer: Replayer, turns: list[AgentTurn]) -> int:
        """Replays the turns of one state, and returns how many it did.

        For a Parallel, those are its branches and then its join.
        """
        asked = [turn for turn in turns if not turn.is_join]
        joins = [turn for turn in turns if turn.is_join]
        tries: list[list[Try] | None] = []
        for at in range(0, len(asked), AT_ONCE):
            batch = asked[at : at + AT_ONCE]
            tries += await asyncio.gather(*(self._replay_turn(replayer, turn) for turn in batch))
        done = [(turn, found) for turn, found in zip(asked, tries, strict=True) if found]
        if not done or len(done) < len(asked):
            return len(done)
        for join in joins:
            repeats = range(self._report.repeat)
            work = [replayer.join(join, _new_outputs(done, number)) for number in repeats]
            if joined := await self._tries(work):
                await self._note(replayer, join, joined)
        return len(done)

    async def _replay_turn(self, replayer: Replayer, turn: AgentTurn) -> list[Try] | None:
        if self._report.stopped:
            return None
        tries = await self._tries([replayer.turn(turn) for _ in range(self._report.repeat)])
        if tries:
            await self._note(replayer, turn, tries)
            self._report.turns += 1
            self._report.then += turn.usage
            self._stop_if_provider_is_down(tries)
            self._on_turn()
        return tries

    async def _tries(self, work: Sequence[Awaitable[Try]]) -> list[Try] | None:
        """Runs the tries together. Returns None if the money ran out before all had ended."""
        tries = []
        for result in await asyncio.gather(*work, return_exceptions=True):
            if isinstance(result, SpentError):
                self._report.stopped = str(result)
                return None
            if isinstance(result, InputError):
                result = Try(failure=Failure("failed", str(result)))
            if isinstance(result, BaseException):
                raise result
            tries.append(result)
        return tries

    def _stop_if_provider_is_down(self, tries: list[Try]) -> None:
        failure = tries[0].failure
        if failure is None or not failure.is_the_providers:
            self._failures = 0
            return
        self._failures += 1
        if self._failures >= _FAILURES_IN_A_ROW:
            self._report.stopped = f"the model failed {self._failures} turns in a row"

    async def _note(self, replayer: Replayer, turn: AgentTurn, tries: list[Try]) -> None:
        report = self._report
        run = replayer.recording.run
        failure = next((each.failure for each in tries if each.failure), None)
        found = recurring([each.differences for each in tries])
        if not (failure or found):
            return
        profile = await self._stage.services.memory.profiles.of(run.user)
        mask = profile.mask()

        def masked(value: Json) -> Json:
            return mask.value(hide(value))

        if failure:
            reason = f"{turn.state}: {masked(failure.message)}".rstrip(".")
            count(report.failed, clip(reason, 300), run.id)
        about = gist(masked(await replayer.subject(turn)), _ABOUT) if found else ""
        compared = sum(each.failure is None for each in tries)
        for difference, times in found:
            was, now, note = map(masked, (difference.was, difference.now, difference.note))
            finding = Finding(run.id, turn.state, difference.tool, was, now, note, times, about)
            report.add(difference.kind, finding, is_noise=times < compared)


def _new_outputs(branches: list[tuple[AgentTurn, list[Try]]], number: int) -> dict[int, Json]:
    """The branches' outputs in one try, by slot.

    A branch that a person would see is left out, and so keeps its recorded output.
    """
    found = {}
    for turn, tries in branches:
        ending = tries[number].ending
        if ending and not (ending.held or turn.was_reviewed):
            found[turn.start.active[turn.visit].slot] = ending.output
    return found
