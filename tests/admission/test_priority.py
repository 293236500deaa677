"""A live chat's calls go first, and users take turns."""

import asyncio
from datetime import timedelta

from batonpass import END, Agent, Application, History, Message, Task, Wait
from batonpass.admission import lingering
from batonpass.admission.limiter import NotAdmittedError
from batonpass.admission.lines import Requester
from batonpass.testing import ScriptedModel
from tests.support.pipelines import ADA, OK, Answer, history, pipeline
from tests.support.stand_in import until

CHAT, ANN, BOB = Requester("cy", is_live=True), Requester("ann"), Requester("bob")


async def call(limiter, caller, served, seconds=0.01, **options):
    async with limiter.enter("p:model", "p", caller=caller, **options):
        served.append(caller)
        await asyncio.sleep(seconds)


async def test_a_chat_goes_first_and_users_take_turns(worker):
    served = []
    async with worker(concurrency=1) as one:
        await asyncio.gather(*(call(one, caller, served) for caller in [ANN] * 4 + [BOB] * 2))
        assert served == [ANN, BOB, ANN, BOB, ANN, ANN]
        batch = asyncio.gather(*(call(one, ANN, served, 0.2) for _ in range(2)))
        await until(lambda: len(served) == 7)
        for _ in range(2):  # Its second request finds the slot still free.
            await call(one, CHAT, served)
            await asyncio.sleep(0.05)
    await batch
    assert served[6:] == [ANN, CHAT, CHAT, ANN]


async def test_a_chat_takes_the_next_turn_of_a_rate(worker):
    served = []
    async with worker(per_minute=100) as one:
        batch = asyncio.gather(*(call(one, ANN, served) for _ in range(2)))
        await until(lambda: served)
        await call(one, CHAT, served)
        await batch
    assert served == [ANN, CHAT, ANN]


async def test_a_chat_goes_ahead_of_another_workers_batch(worker):
    served = []
    async with worker(concurrency=1) as one, worker(concurrency=1) as other:
        batch = asyncio.gather(*(call(one, ANN, served, seconds) for seconds in (1, 0, 0, 0)))
        await until(lambda: served)
        await call(other, CHAT, served)
        await batch
    assert served == [ANN, CHAT, ANN, ANN, ANN]


async def test_the_slot_that_is_kept_for_a_chat_serves_it_in_another_worker(worker, monkeypatch):
    monkeypatch.setattr(lingering, "_SECONDS", 600)
    served = []
    async with worker(concurrency=1) as one, worker(concurrency=1) as other, asyncio.timeout(30):
        first = asyncio.create_task(call(one, CHAT, served))
        batch = asyncio.create_task(call(one, ANN, served))
        await first
        await call(other, CHAT, served)
        await batch
    assert served == [CHAT, CHAT, ANN]


async def test_a_long_batch_sends_neither_a_chat_nor_another_user_away(worker):
    served = []
    async with worker(concurrency=1) as one:
        await call(one, ANN, served, 0.6)
        batch = [asyncio.create_task(call(one, ANN, served, 0.3, patient=False)) for _ in range(100)]
        await until(lambda: len(served) == 2)
        others = asyncio.gather(*(call(one, caller, served, patient=False) for caller in (BOB, CHAT)))
        await until(lambda: CHAT in served)
    await others
    results = await asyncio.gather(*batch, return_exceptions=True)
    assert sum(isinstance(result, NotAdmittedError) for result in results) > 90
    assert served[2:5] == [CHAT, ANN, BOB]


async def test_temporal_is_told_who_is_waiting_even_for_a_chats_child(serve):
    child = pipeline({"inner": Agent("Look.", output=Answer, then=END)}, name="batch")
    talk = History(user=["input.text", "reply.text"], assistant=["agent"])
    states = {
        "look": Task(child, sees=["input"], then="agent"),
        "agent": Agent("Help.", output=str, history=talk, then="reply"),
        "reply": Wait(Message, live=True, timeout=timedelta(days=1), on_timeout=END, then="agent"),
    }
    async with serve(Application([pipeline(states), child]), ScriptedModel(inner=OK, agent="Yes.")) as test:
        await test.settle(await test.start("example", ADA))
        await test.settle(await test.start("batch", {"user": "bob"}))
        keys = {}
        for run in await test.runs():
            started, *events = await history(test, run.id)
            scheduled = [event.activity_task_scheduled_event_attributes for event in events]
            tasks = [started.workflow_execution_started_event_attributes, *filter(lambda a: a.activity_id, scheduled)]
            keys[run.user, run.pipeline] = {(task.priority.priority_key, task.priority.fairness_key) for task in tasks}
    [(first, adas)], [(usual, bobs)] = keys["ada", "example"] | keys["ada", "batch"], keys["bob", "batch"]
    assert (first, usual) == (1, 0)
    assert len({adas, bobs, "", "ada", "bob"}) == 5
