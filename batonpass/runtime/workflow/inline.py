"""The workflow's side of inline calls: applying an agent's progress, once and in order."""

from collections import deque
from dataclasses import dataclass

from batonpass.machine.engine import inline, results
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.protocol.outcomes import WORKER_STOPPED, Done, Failed, Outcome, Progress
from batonpass.protocol.visits import Visit
from batonpass.runtime.workflow.local import LocalActivities
from batonpass.runtime.workflow.sizes import Sizes

_SHOWN_CALLS = 10


@dataclass
class _AgentActivity:
    """An activity under way that may make inline calls."""

    agent: Visit
    id: str  # The activity saves its progress under this.
    taken: list[Done] | None = None  # The progress, once that has been taken from SQL.


class InlineCalls:
    def __init__(self, run: Run, local: LocalActivities, sizes: Sizes) -> None:
        self._run = run
        self._local = local
        self._sizes = sizes
        self._under_way: dict[str, _AgentActivity] = {}
        self.latest: deque[str] = deque(maxlen=_SHOWN_CALLS)  # For the Temporal UI.

    def begin(self, visit: Visit) -> jobs.Leeway | None:
        if leeway := inline.leeway(self._run, visit):
            self._under_way[visit.id] = _AgentActivity(visit, leeway.id)
        return leeway

    async def interrupt(self) -> None:
        """Takes the activities' progress, after which they begin nothing more.

        Call this before whatever may stop a reply, since the calls so far came before that.
        """
        for work in list(self._under_way.values()):
            await self._take_saved(work)

    async def charge_dropped(self) -> bool:
        """Counts what was spent by activities that the run is about to cancel.

        False if there are none.
        """
        dropped = [work for visit, work in self._under_way.items() if not self._run.awaits(visit)]
        for work in dropped:
            await self._take_saved(work)
            self._forget(work)
        return bool(dropped)

    async def end(self, agent: Visit, result: Outcome | Progress) -> None:
        """Applies the result of an agent's activity."""
        work = self._under_way.get(agent.id)
        if work is None or work.agent is not agent:
            return
        if isinstance(result, Failed):
            if result.in_doubt or result.cause == WORKER_STOPPED:
                await self._take_saved(work)
            inline.fail(self._run, agent, result)
        elif isinstance(result, Progress):
            self._apply_rest(work, result.done)
        else:
            self._apply_rest(work, [Done(visit=agent.id, outcome=result)])
        self._forget(work)

    def _apply_rest(self, work: _AgentActivity, done: list[Done]) -> None:
        """Applies the part of an activity's result that was not taken from SQL already."""
        taken = work.taken or []
        if not taken or taken[:1] == done[:1]:
            self._apply_progress(work.agent, done[len(taken) :])
            return
        # After a reset the activity has run again, and the run has gone on from its first try.
        for each in done:
            results.charge(self._run, work.agent, each.outcome)

    async def _take_saved(self, work: _AgentActivity) -> None:
        if work.taken is not None:
            return
        query = jobs.ProgressQuery(run=self._run.ref, id=work.id)
        recorded = await self._local.call(jobs.TAKE_PROGRESS, query, "see what was called")
        found = Progress(**self._sizes.count(recorded))
        if self._under_way.get(work.agent.id) is not work:  # The activity ended meanwhile.
            self._run.spent_progress.append(work.id)
        elif work.taken is None:
            work.taken = found.done
            self._apply_progress(work.agent, found.done)

    def _apply_progress(self, agent: Visit, done: list[Done]) -> None:
        run = self._run
        before = len(run.changes)
        inline.apply(run, agent, done)
        for tool in inline.calls_in(run.plan, run.changes[before:]):
            self.latest.append(f"{agent.id}: {tool}")

    def _forget(self, work: _AgentActivity) -> None:
        if self._under_way.get(work.agent.id) is work:
            del self._under_way[work.agent.id]
            self._run.spent_progress.append(work.id)
