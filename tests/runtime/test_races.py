"""Whatever overlapped in a run, another worker can replay its history and take it over."""

import asyncio
from random import Random

import pytest
from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, Interceptor

from batonpass import END, Parallel, Task
from batonpass.protocol import jobs
from tests.support import races
from tests.support.pipelines import ADA, pipeline, replayer


class SlowCommits(Interceptor):
    """So that other local activities end while a commit is under way."""

    def intercept_activity(self, next):
        class Slowed(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                await asyncio.sleep(0.1 if activity.info().activity_type == jobs.COMMIT else 0)
                return await super().execute_activity(input)

        return Slowed(next)


@pytest.mark.parametrize("race", races.RACES, ids=lambda race: race.__name__)
async def test_a_run_replays_however_its_steps_overlapped(serve, race, tmp_path):
    async def ended(seed):
        return await test.result(await race(test, Random(seed)))

    async with serve(races.APPLICATION, races.model(), worker_options={"interceptors": [SlowCommits()]}) as test:
        results = await asyncio.gather(*map(ended, range(3)))
        histories = [await test.temporal.get_workflow_handle(run.id).fetch_history() for run in await test.runs()]
    assert {result.status for result in results} <= ({"done", "cancelled"} if race is races.cancelled else {"done"})
    another = replayer(races.APPLICATION.pipelines, tmp_path)
    for history in histories:
        assert (await another.replay_workflow(history)).replay_failure is None


async def test_a_worker_without_a_cache_lets_no_workflow_task_time_out(serve):
    options = {"interceptors": [SlowCommits()], "max_cached_workflows": 0}
    async with serve(races.APPLICATION, races.model(), worker_options=options) as test:
        runs = await asyncio.gather(*(races.local_items(test, Random(seed)) for seed in range(16)))
        results = [await test.result(run) for run in runs]
        histories = [await test.temporal.get_workflow_handle(run.id).fetch_history() for run in await test.runs()]
    assert {result.status for result in results} == {"done"}
    events = [event for history in histories for event in history.events]
    assert not [event for event in events if event.HasField("workflow_task_timed_out_event_attributes")]


async def test_local_branches_still_run_side_by_side(serve):
    together = asyncio.Barrier(3)

    async def meet(item):
        await together.wait()
        return item

    branch = Task(races.nap, sees=["item"], effect="none", local=True)
    states = {"many": Parallel({"nap": branch}, each="input.items", then=END)}
    async with serve(pipeline(states), fakes={"nap": meet}) as test:
        assert (await test.result(await test.start("example", ADA | {"items": list("abc")}))).output == list("abc")
