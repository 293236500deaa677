"""The workflow's side of inline calls: taking in what an agent's activity has done, once and in
order.
"""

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
class _UnderWay:
    agent: Visit
    id: str
    taken: list[Done] | None = None  # Its progress, once that has been taken from SQL.


class InlineCalls:
    def __init__(self, run: Run, local: LocalActivities, sizes: Sizes) -> None:
        self._run, self._local, self._sizes = run, local, sizes
        self._under_way: dict[str, _UnderWay] = {}
        self.latest: deque[str] = deque(maxlen=_SHOWN_CALLS)  # For the Temporal UI.

    def begin(self, visit: Visit) -> jobs.Leeway | None:
        if leeway := inline.leeway(self._run, visit):
            self._under_way[visit.id] = _UnderWay(visit, leeway.id)
        return leeway

    async def interrupt(self) -> None:
        """For whatever may stop a reply, since the calls so far came before it.

        The activities begin nothing more.
        """
        for work in list(self._under_way.values()):
            await self._take(work)

    async def charge_dropped(self) -> bool:
        """Counts what was spent by activities that the run is about to cancel.

        False if there are none.
        """
        dropped = [work for visit, work in self._under_way.items() if not self._run.awaits(visit)]
        for work in dropped:
            await self._take(work)
            self._forget(work)
        return bool(dropped)

    async def end(self, agent: Visit, result: Outcome | Progress) -> None:
        work = self._under_way.get(agent.id)
        if work is None or work.agent is not agent:
            return
        if isinstance(result, Failed):
            if result.in_doubt or result.cause == WORKER_STOPPED:
                await self._take(work)
            inline.fail(self._run, agent, result)
        else:
            self._apply(
                work,
                result.done
                if isinstance(result, Progress)
                else [Done(visit=agent.id, outcome=result)],
            )
        self._forget(work)

    def _apply(self, work: _UnderWay, done: list[Done]) -> None:
        taken = work.taken or []
        if taken[:1] in ([], done[:1]):
            self._take_in(work.agent, done[len(taken) :])
            return
        # After a reset the activity has run again, and the run has gone on from the first.
        for each in done:
            results.charge(self._run, work.agent, each.outcome)

    async def _take(self, work: _UnderWay) -> None:
        if work.taken is not None:
            return
        query = jobs.ProgressQuery(run=self._run.ref, id=work.id)
        found = Progress(
            **self._sizes.count(
                await self._local.call(jobs.TAKE_PROGRESS, query, "see what was called")
            )
        )
        if self._under_way.get(work.agent.id) is not work:  # It has returned meanwhile.
            self._run.spent_progress.append(work.id)
        elif work.taken is None:
            work.taken = found.done
            self._take_in(work.agent, found.done)

    def _take_in(self, agent: Visit, done: list[Done]) -> None:
        run, before = self._run, len(self._run.changes)
        inline.apply(run, agent, done)
        self.latest.extend(
            f"{agent.id}: {tool}" for tool in inline.calls_in(run.plan, run.changes[before:])
        )

    def _forget(self, work: _UnderWay) -> None:
        if self._under_way.get(work.agent.id) is work:
            del self._under_way[work.agent.id]
            self._run.spent_progress.append(work.id)
