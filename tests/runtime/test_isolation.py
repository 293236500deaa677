"""Nothing that one run does stops or pauses another."""

import asyncio
import signal
import sys
import time

import pytest

from batonpass import END, Agent, Route, Task
from batonpass.admission import breakers
from batonpass.operations import pruning
from batonpass.store.blobs import BlobStore
from batonpass.testing import ScriptedModel
from tests.support.pipelines import ADA, OK, Answer, pipeline
from tests.support.postgres import postgres_server


def in_a_thread() -> str:
    sys.exit(2)


async def on_the_loop() -> str:
    sys.exit(2)


async def in_a_task() -> str:
    return (await asyncio.gather(on_the_loop()))[0]


def fine() -> str:
    return "fine"


def leaving(output: str) -> str:
    sys.exit(2)


@pytest.mark.parametrize(
    "state",
    [
        *(Task(function, attempts=1, then=END) for function in (in_a_thread, on_the_loop, in_a_task)),
        Task(fine, then=Route(leaving, otherwise=END)),
    ],
)
async def test_an_exit_fails_only_its_own_step(serve, state):
    async with serve(pipeline({"step": state})) as test:
        for _ in range(2):
            info = await test.settle(run := await test.start("example", ADA))
            assert "SystemExit" in info.reason + "".join(review.reason for review in await test.reviews(run=run))


async def test_pruning_spares_what_a_live_run_has_stored_and_not_yet_committed(serve):
    async with serve(pipeline({"step": Task(fine, then=END)})) as test, asyncio.timeout(30):
        await test.result(await test.start("example", ADA))
        store = BlobStore(test.database, "ada", time.time())
        await test.start_if_new("example", ADA, id="done-later")
        await test.result("done-later")
        test.settings.task_queue = "nobody"
        await test.start("example", ADA)
        reference = await store.stash("output", 0)
        assert (await test.database.write(pruning.prune_some, time.time()))["runs"] == 2
        assert await store.load(reference) == "output"


@pytest.mark.parametrize(("clock", "pause"), [(0, 20 * 86400), (86400, 1)])
async def test_a_shared_pause_is_capped_whatever_was_asked_and_whichever_clock_asked(database, clock, pause):
    target, now = breakers.Destination("crm", "crm", 1, 60, 5, 10), time.time()
    await database.write(breakers.admit, target, "first", now + clock)
    await database.write(breakers.leave, target, "first", now + clock, breakers.CallHealth(pause=pause))
    assert list(await database.read(breakers.not_closed, now)) == ([] if clock else ["crm"])
    assert (await database.write(breakers.admit, target, "second", now + breakers.MAX_PAUSE + 1)).verdict == "go"


@pytest.mark.parametrize(("on_failure", "status", "asked"), [("park", "done", 2), ("skip", "done", 1)])
async def test_only_a_step_that_would_park_rides_out_an_outage(serve, on_failure, status, asked):
    model = ScriptedModel(agent=[ConnectionError("down"), OK])
    states = {"agent": Agent("Go.", output=Answer, attempts=1, on_failure=on_failure, then=END)}
    async with serve(pipeline(states), model, settings={"outage_seconds": 1}) as test:
        assert (await test.result(await test.start("example", ADA))).status == status
    assert len(model.requests) == asked


async def test_an_outage_that_lasts_parks_the_run(serve):
    states = {"agent": Agent("Go.", output=Answer, attempts=1, then=END)}
    async with serve(
        pipeline(states), ScriptedModel(agent=ConnectionError()), settings={"outage_seconds": 0.3}
    ) as test:
        assert (await test.settle(await test.start("example", ADA))).cause == "model_unavailable"


async def test_a_worker_stops_in_time_with_its_database_down(project, temporal):
    async with postgres_server() as server:
        project.environment |= {"BATONPASS_DATABASE_URL": server.new_database(), "BATONPASS_SHUTDOWN_SECONDS": "1"}
        project.environment |= {"TEMPORAL_ADDRESS": temporal.service_client.config.target_host}
        worker = await asyncio.to_thread(project.worker)
        server.stop()
        await temporal.start_workflow("content", ADA | {"brief": "x"}, id=f"down-{worker.pid}", task_queue="batonpass")
        await asyncio.sleep(1)
        worker.send_signal(signal.SIGTERM)
        assert await asyncio.to_thread(worker.wait, 15) is not None
        server.start()
