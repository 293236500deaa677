"""No effect begins after a cancel or an erasure, whatever is queued, retried or reset."""

import asyncio
from uuid import uuid4

import pytest
from temporalio import workflow
from temporalio.client import WorkflowFailureError

from batonpass import END, Agent, History, Message, Parallel, RefusedError, Review, Task, Wait
from batonpass.runtime.activities.calls import wanted
from batonpass.store import erasures, records
from batonpass.testing import ScriptedModel
from tests.support.operating import reset
from tests.support.pipelines import ADA, outcome, pipeline
from tests.support.stand_in import until


def payout(paid, name="example"):
    async def pay(text: str) -> str:
        paid.append(text)
        return "paid"

    states = {"wait": Wait(Message, then="pay"), "pay": Task(pay, sees=["input.text"], then=END)}
    return pipeline(states, name=name)


@pytest.mark.parametrize("how", ["client", "temporal", "forget", "rejection"])
async def test_calls_that_are_queued_do_not_begin(serve, how):
    sent, first_may_end = [], asyncio.Event()

    async def send(to: str) -> str:
        sent.append(to)
        await first_may_end.wait()
        raise ConnectionError

    def is_last(to: str) -> bool:
        return to == "last"

    branch = Task(send, sees=["item"], service="mail", approve=Review(when=is_last))
    machine = pipeline({"all": Parallel({"one": branch}, each="input.items", then=END)})
    async with serve(machine, settings={"limits": {"mail": {"concurrency": 1}}}) as test:
        run = await test.start("example", ADA | {"items": ["a", "b", "c", "last"]})
        [review] = await until(test.reviews)
        await until(lambda: sent)
        if how == "client":
            await test.cancel(run)
        elif how == "temporal":
            await test.temporal.get_workflow_handle(run).cancel()
        elif how == "forget":
            await test.memory.forget("ada")
        else:
            await test.decide(review.id, "reject", by="sam", note="Stop it all.")
            await test.temporal.get_workflow_handle(run).result()
        first_may_end.set()
        await asyncio.sleep(1.5)
        assert len(sent) == 1
        assert how != "forget" or await test.database.read(erasures.export, "ada") == {}


@pytest.mark.parametrize("by", ["client", "temporal"])
async def test_a_cancel_outlives_a_retry(deployment, by):
    paid = []
    async with deployment.worker(machine := payout(paid)) as test:
        await test.settle(run := await test.start("example", ADA))
    async with deployment.client() as client:
        handle = client.temporal.get_workflow_handle(run)
        await client.send(run, {"text": "Go."})
        await (client.cancel(run) if by == "client" else handle.cancel())
        await handle.terminate()
    async with deployment.worker(machine) as test:
        with pytest.raises(RefusedError, match="cancelled"):
            await test.retry(run)
        assert (await test.result(run)).status == "cancelled"
    assert paid == []


async def test_a_cancel_outlives_a_reset(serve):
    paid = []
    async with serve(payout(paid)) as test:
        await test.settle(run := await test.start("example", ADA))
        await test.cancel(run)
        await test.result(run)
        handle = await reset(test, run, 0)
        await asyncio.gather(handle.signal("message", {"text": "Go."}), return_exceptions=True)
        await asyncio.gather(handle.result(), return_exceptions=True)
        assert ((await handle.describe()).status.name, (await test.get_run(run)).status) == ("CANCELED", "cancelled")
    assert paid == []


async def test_cancelling_ends_a_dead_letter_and_one_that_is_its_child(serve):
    child = payout([], name="child")
    async with serve(pipeline({"call": Task(child, sees=["input"], then=END)})) as test:
        await test.settle(run := await test.start("example", ADA))
        for each in await test.runs():
            await test.temporal.get_workflow_handle(each.id).terminate()
        assert len(await test.dead_letters()) == 2
        await test.cancel(run)
        assert [each.status for each in await test.runs()] == ["cancelled", "cancelled"]
        assert await test.dead_letters() == []


async def test_a_child_that_starts_as_its_parent_is_cancelled_is_cancelled_too(serve):
    child = payout([], name="child")
    async with serve(
        pipeline({"call": Task(child, sees=["input"], then=END)}), settings={"sweep_seconds": 600}
    ) as test:
        for number in range(8):
            run = await test.start("example", ADA)
            await until(lambda run=run: test.database.read(has_begun, run))
            await asyncio.sleep(number * 0.01)
            await test.temporal.get_workflow_handle(run).cancel()

        async def all_cancelled():
            return {each.status for each in await test.runs()} == {"cancelled"}

        await asyncio.sleep(1)
        await until(all_cancelled, 20)


async def test_a_run_that_hears_of_a_cancel_from_its_own_call_closes_as_cancelled(serve, monkeypatch):
    async def cancelled_above(*_, **__):
        return wanted.CANCELLED

    monkeypatch.setattr(wanted, "refusal", cancelled_above)
    async with serve(payout(paid := [])) as test:
        handle = test.temporal.get_workflow_handle(await test.start("example", ADA, message={"text": "Pay."}))
        with pytest.raises(WorkflowFailureError):
            await outcome(handle)
        assert ((await handle.describe()).status.name, paid) == ("CANCELED", [])


def has_begun(connection, run):
    return records.get_run(connection, run).states


@workflow.defn(sandboxed=False)
class Welcome:
    @workflow.run
    async def run(self, text: str) -> str:
        return f"Welcome, {text}"


async def test_forgetting_reaches_the_workflows_that_a_run_called(serve):
    async with serve(pipeline({"welcome": Task(Welcome, sees=["input.text"], then=END)})) as test:
        await test.result(await test.start("example", ADA))

        async def listed():
            found = [each async for each in test.temporal.list_workflows(f"TaskQueue = '{test.settings.task_queue}'")]
            return found if len(found) == 3 else None

        executions = await until(listed)
        deleted = []
        service = test.temporal.workflow_service
        delete = service.delete_workflow_execution

        async def noting(request, **options):
            deleted.append(request.workflow_execution.run_id)
            return await delete(request, **options)

        with pytest.MonkeyPatch.context() as patch:  # Temporal takes up to two minutes to carry a deletion out.
            patch.setattr(service, "delete_workflow_execution", noting)
            assert await test.memory.forget("ada") == []
    assert sorted(deleted) == sorted(each.run_id for each in executions)


async def test_an_id_can_be_used_again_at_once_after_its_user_is_forgotten(serve):
    async with serve(payout([])) as test:
        run = await test.start("example", ADA, id=uuid4().hex)
        first = await test.settle(run)
        await test.memory.forget("ada")
        await test.start("example", ADA, id=run)
        assert (await test.settle(run)).key != first.key


async def test_a_worker_lets_go_of_a_conversation_that_ends_or_is_erased(serve):
    talk = History(user=["input.text", "reply.text"], assistant=["agent"])
    states = {"agent": Agent("Help.", output=str, history=talk, then="reply"), "reply": Wait(Message, then=END)}
    async with serve(pipeline(states), ScriptedModel(agent="Hello.")) as test:
        kept = test.plugin.services.pasts._known
        ended, erased = [await test.settle(await test.start("example", {"user": user})) for user in ("ada", "bo")]
        await test.cancel(ended.id)
        await until(lambda: list(kept) == [erased.key])
        await test.memory.forget("bo")
        await until(lambda: not kept)
