"""Messages, decisions, timers and a cancel take effect in the order of their arrival, and an ending is final."""

import asyncio
from datetime import timedelta

import pytest
from sqlalchemy import update

from batonpass import END, Message, RefusedError, Review, Task, Wait
from batonpass.runtime.activities import commit
from batonpass.store import tables
from batonpass.testing import ScriptedModel
from tests.support.operating import reset, workflow_tasks
from tests.support.pipelines import ADA, kinds, outcome, pipeline, replayer, signal
from tests.support.stand_in import until

SOON = timedelta(seconds=3)


def recording(done):
    async def act(text: str) -> str:
        done.append(text[:10])
        return "done"

    return act


def chat(heard, timeout=SOON):
    wait = Wait(Message, timeout=timeout, on_timeout=END, then="hear")
    return pipeline({"wait": wait, "hear": Task(recording(heard), sees=["wait.text"], then="wait")})


def payout(paid, on_deadline):
    approve = Review(deadline=SOON, on_deadline=on_deadline)
    return pipeline({"pay": Task(recording(paid), sees=["input.text"], approve=approve, then=END)})


async def stop(client, run, how):
    if how == "terminated":
        await client.temporal.get_workflow_handle(run).terminate()


async def go_on(test, run, how):
    if how == "terminated":
        await test.retry(run)
    return await test.result(run)


@pytest.mark.parametrize("how", ["paused", "terminated"])
async def test_a_message_that_came_in_time_is_heard_and_a_late_one_is_not(deployment, how):
    heard = []
    async with deployment.worker(machine := chat(heard)) as test:
        runs = [await test.start("example", ADA) for _ in range(2)]
        await asyncio.gather(*map(test.settle, runs))
    async with deployment.client() as client:
        await client.send(runs[0], {"text": "in time"})
        await asyncio.sleep(SOON.total_seconds())
        await client.send(runs[1], {"text": "late"})
        await asyncio.gather(*(stop(client, run, how) for run in runs))
    async with deployment.worker(machine) as test:
        for run in runs:
            await go_on(test, run, how)
        assert ("refused", None) in await kinds(test, runs[1])
    assert heard == ["in time"]


@pytest.mark.parametrize("format", [2, 3])
@pytest.mark.parametrize("how", ["paused", "terminated"])
async def test_a_rejection_that_came_in_time_is_not_overtaken_by_its_deadline(deployment, how, format):
    paid = []
    async with deployment.worker(machine := payout(paid, "approve")) as test:
        test.plugin.services.host.format = format
        review = await test.review(run := await test.start("example", ADA))
    async with deployment.client() as client:
        await signal(client, run, "review", {"id": review.id, "decision": "reject", "by": "sam", "note": "Fraud."})
        await stop(client, run, how)
    await asyncio.sleep(SOON.total_seconds())
    async with deployment.worker(machine) as test:
        assert (await go_on(test, run, how)).status == "rejected"
    assert paid == []


async def test_an_approval_that_came_late_does_not_overtake_its_deadline(deployment):
    paid = []
    async with deployment.worker(machine := payout(paid, "reject")) as test:
        review = await test.review(run := await test.start("example", ADA))
    await asyncio.sleep(SOON.total_seconds())
    await signal(deployment, run, "review", {"id": review.id, "decision": "approve", "by": "sam"})
    async with deployment.worker(machine) as test:
        assert (await test.result(run)).status == "rejected"
    assert paid == []


async def test_a_run_replays_after_a_reset_has_sent_a_decision_again_beside_a_message(deployment):
    pay = Task(recording([]), sees=["input.text"], approve=Review(), then="wait")
    async with deployment.worker(machine := pipeline({"pay": pay, "wait": Wait(Message, then=END)})) as test:
        review = await test.review(run := await test.start("example", ADA))
        point = len(await workflow_tasks(test, run))
        await test.decide(review.id, "approve", by="sam")
        await test.settle(run)
    handle = await reset(deployment, run, point, send_again=True)
    await handle.signal("message", {"text": "Thanks."})
    async with deployment.worker(machine):
        await outcome(handle)
    await replayer(["example"], deployment.settings["home"]).replay_workflow(await handle.fetch_history())


async def test_a_commit_that_an_abandoned_execution_made_too_late_does_not_shut_out_the_running_one(serve):
    async with serve(pipeline({"wait": Wait(Message, then=END)})) as test:
        info = await test.settle(await test.start("example", ADA))
        late = update(tables.runs).values(executions=[info.key, "abandoned"])
        await test.database.write(lambda connection: connection.execute(late))
        await test.send(info.id, {"text": "Thanks."})
        await outcome(test.temporal.get_workflow_handle(info.id))
        assert (await test.get_run(info.id)).status == "done"


async def test_unheard_messages_travel_with_each_retry_however_large(deployment):
    heard = []
    async with deployment.worker(machine := chat(heard, timedelta(days=1))) as test:
        await test.settle(run := await test.start("example", ADA))
    async with deployment.client() as client:
        for number in range(2):
            await signal(client, run, "message", {"text": f"raw {number}     " + "x" * 700_000})
            await client.send(run, {"text": f"sent {number}    " + "x" * 700_000})
            await stop(client, run, "terminated")
            await until(client.dead_letters)
            await client.retry(run)
    async with deployment.worker(machine) as test:
        await test.settle(run)
        assert (await test.temporal.get_workflow_handle(run).describe()).raw_info.history_size_bytes < 100_000
    assert [text.strip() for text in heard] == ["raw 0", "sent 0", "raw 1", "sent 1"]


async def test_a_run_that_no_worker_saw_is_retried_with_its_messages(deployment):
    heard = []
    async with deployment.worker(machine := chat(heard, timedelta(days=1)), ScriptedModel()):
        pass
    async with deployment.client() as client:
        run = await client.start("example", ADA, message={"text": "first"})
        await stop(client, run, "terminated")
        await client.retry(run)
    async with deployment.worker(machine) as test:
        await test.settle(run)
    assert heard == ["first"]


async def test_a_cancel_that_meets_the_last_step_changes_no_ending(serve):
    returning = {}

    async def pay(text: str) -> str:
        returning[text].set()
        return "paid"

    async with serve(pipeline({"pay": Task(pay, sees=["input.text"], then=END)})) as test:
        for number in range(12):
            returning[str(number)] = asyncio.Event()
            run = await test.start("example", ADA | {"text": str(number)})
            await returning[str(number)].wait()
            await asyncio.sleep(number * 0.004)
            await asyncio.gather(test.cancel(run), return_exceptions=True)
            told = await test.result(run)
            [in_temporal] = await asyncio.gather(
                test.temporal.get_workflow_handle(run).result(), return_exceptions=True
            )
            assert [event for event in await kinds(test, run) if event[0] == "ended"] == [("ended", None)]
            assert await test.result(run) == told
            assert told.output == ("paid" if told.status == "done" else None)
            assert isinstance(in_temporal, dict) == (told.status == "done")
            with pytest.raises(RefusedError):
                await test.cancel(run)


async def test_a_message_that_comes_while_a_slow_commit_outlasts_the_wait_is_not_lost_unseen(serve, monkeypatch):
    waiting = pipeline({"wait": Wait(Message, timeout=timedelta(seconds=1), on_timeout=END, then=END)})
    async with serve(waiting) as test:
        late, write = [{"text": "One more thing.", "id": "late"}], test.plugin.services.database.write

        async def slowly(change, *arguments, **options):
            if change is commit._write and late:
                await test.temporal.get_workflow_handle(arguments[0].id).signal("message", late.pop())
                await asyncio.sleep(1.5)
            return await write(change, *arguments, **options)

        monkeypatch.setattr(test.plugin.services.database, "write", slowly)
        run = await test.start("example", ADA)
        await test.temporal.get_workflow_handle(run).result()
        events = [event.details async for event in test.events(run, follow=False)]
        assert [event for event in events if "late" in (event.get("id"), event.get("message_id"))]
