"""SQL and Temporal agree by themselves, and reading changes neither."""

import asyncio
import time

import pytest
from sqlalchemy import update
from temporalio.client import Client as Temporal

from batonpass import END, Agent, Client, Message, RefusedError, Review, Wait
from batonpass.protocol import jobs
from batonpass.runtime.worker import sweep
from batonpass.runtime.worker.survey import is_foreign
from batonpass.stack import encryption
from batonpass.store.tables import reviews, runs
from batonpass.testing import ScriptedModel, temporal_server
from tests.runtime.test_dead_letters import letter
from tests.support.pipelines import ADA, OK, Answer, kinds, outcome, pipeline, signal
from tests.support.temporal import tuned_server


def reviewed():
    return pipeline({"agent": Agent("Go.", output=Answer, review=Review(rejected="rejected"), then=END)})


async def test_a_run_exists_as_soon_as_it_is_started_even_with_no_worker(settings, temporal):
    async with Client.connect(settings.model_copy(update={"task_queue": "nobody"}), temporal=temporal) as client:
        run = await client.start("example", ADA)
        assert (await client.get_run(run)).status == "running"
        assert await client.reviews(run=run) == []
        assert await kinds(client, run) == []


async def test_a_letter_has_temporals_reason_and_listing_it_changes_nothing(serve):
    async with serve(reviewed(), ScriptedModel(agent=OK), settings={"sweep_seconds": 600}) as test:
        await test.review(run := await test.start("example", ADA))
        await test.temporal.get_workflow_handle(run).terminate(reason="Too much.")
        reader = Client(test.settings, test.database, test.temporal)
        assert "Too much." in (await letter(reader, "terminated")).reason
        assert (await test.get_run(run)).status == "review"
        await reader.retry(run)
        await test.decide((await test.review(run)).id, "approve", by="sam")
        assert (await test.result(run)).status == "done"


async def test_another_temporal_is_the_stores_only_when_it_is_adopted(serve):
    async with serve(reviewed(), ScriptedModel(agent=OK), settings={"sweep_seconds": 600}) as test:
        await test.review(run := await test.start("example", ADA))
        async with temporal_server() as other:
            wrong, queue = Client(test.settings, test.database, other), test.settings.task_queue
            assert (await sweep.sweep(other, test.database, queue, ["example"])).elsewhere == 1
            assert await wrong.dead_letters() == []
            with pytest.raises(RefusedError, match="another Temporal"):
                await wrong.retry(run)
            assert (await test.get_run(run)).status == "review"
            await sweep.adopt(other, test.database, queue)
            assert [found.cause for found in await wrong.dead_letters()] == ["lost"]


async def test_a_connection_that_temporal_has_recycled_fails_no_call(serve):
    """A server does so every five minutes. The SDK sends a raw call again only if it is given `retry=True`."""
    async with (
        tuned_server('frontend.keepAliveMaxConnectionAge="0.1s"') as temporal,
        serve(reviewed(), temporal=temporal) as test,
    ):
        for _ in range(30):
            await asyncio.sleep(0.13)
            assert not await is_foreign(temporal, test.database, test.settings.task_queue)


@pytest.mark.parametrize("then", ["a sweep", "a later rejection", "workflow tasks that do nothing"])
async def test_a_decision_that_sql_has_and_temporal_lost_stands(serve, then):
    async with serve(reviewed(), ScriptedModel(agent=OK), settings={"sweep_seconds": 600}) as test:
        review = await test.review(run := await test.start("example", ADA))

        handle = test.temporal.get_workflow_handle(run)
        while (described := await handle.describe()).raw_description.HasField("pending_workflow_task"):
            await asyncio.sleep(0.02)
        has_caught_up = then == "workflow tasks that do nothing"
        position = jobs.position(described.history_length + (0 if has_caught_up else 10), 0)

        def as_if_committed(connection):
            decided = {"decision": "approve", "decided_by": "sam", "decided_at": time.time() - 5, "timed_out": False}
            connection.execute(update(reviews).values(**decided, decided_in=review.run_key, open=False))
            connection.execute(update(runs).values(status="done", position=position, updated_at=time.time() - 5))

        await test.database.write(as_if_committed)
        if then == "a later rejection":
            await signal(test, run, "review", {"id": review.id, "decision": "reject", "by": "kim", "note": "No."})
        async with asyncio.timeout(30):
            while (await handle.describe()).close_time is None:
                await test.dead_letters()
        assert (await outcome(handle))["status"] == "done"


async def test_a_run_whose_input_cannot_be_decoded_is_listed_with_the_cause(serve):
    async with serve(reviewed(), ScriptedModel(agent=OK)) as test:
        sealing = encryption.converter(test.settings.model_copy(update={"encrypt": True, "secret": "another"}))
        config = test.temporal.config() | {"data_converter": sealing}
        await Temporal(**config).start_workflow("example", ADA, id="sealed", task_queue=test.settings.task_queue)
        assert "encrypted" in (await letter(test, "stuck")).reason
        with pytest.raises(RefusedError, match="could not be read"):
            await test.retry("sealed")
        await test.discard("sealed")


async def test_every_dropped_message_leaves_an_event(serve):
    async with serve(pipeline({"wait": Wait(Message, then=END)})) as test:
        run = await test.start("example", ADA)
        for number in range(60):
            await test.send(run, {"id": number, "text": ""})
        await test.settle(run)
        refused = [event.details["id"] async for event in test.events(run, follow=False) if event.kind == "refused"]
    assert refused == list(map(str, range(60)))


async def test_a_sweep_leaves_alone_a_run_whose_decision_temporal_has(serve):
    states = {"agent": Agent("Go.", output=Answer, review=Review(), then="wait"), "wait": Wait(Message, then=END)}
    async with serve(pipeline(states), ScriptedModel(agent=OK), settings={"sweep_seconds": 600}) as test:
        review = await test.review(run := await test.start("example", ADA))
        await test.decide(review.id, "approve", by="sam")
        await test.settle(run)

        def age(connection):
            connection.execute(update(reviews).values(decided_at=time.time() - 5))
            connection.execute(update(runs).values(updated_at=time.time() - 5))

        await test.database.write(age)
        queue = test.settings.task_queue
        while not (await test.temporal.count_workflows(f"TaskQueue = '{queue}' AND BatonStatus = 'waiting'")).count:
            await asyncio.sleep(0.05)
        assert (await sweep.sweep(test.temporal, test.database, queue, ["example"])).out_of_step == []
