"""One wait holds up no other work."""

import asyncio

import pytest
from temporalio import workflow

from batonpass import END, Agent, Application, Parallel, Review, Task, Tool
from batonpass.machine.engine import slots
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.pipelines import ADA, pipeline
from tests.support.stand_in import until


def each(branch, limit, name="example"):
    return pipeline({"all": Parallel({"one": branch}, each="input.items", limit=limit, then=END)}, name=name)


def items(count):
    return ADA | {"items": [str(number) for number in range(count)]}


class Counting:
    def __init__(self):
        self.now = self.most = 0

    async def work(self, item: str) -> str:
        self.now += 1
        self.most = max(self.most, self.now)
        await asyncio.sleep(0.05)
        self.now -= 1
        return item


async def test_branches_under_review_hold_no_slot_and_many_decisions_at_once_all_apply(serve):
    counting = Counting()
    machine = each(Task(Counting.work, sees=["item"], approve=Review()), limit=2)
    async with serve(Application([machine], activities=[counting])) as test:
        await test.settle(run := await test.start("example", items(30)))
        reviews = await test.reviews()
        assert len(reviews) == 30
        others = [type(test)(test.settings, test.database, test.temporal) for _ in reviews]
        await asyncio.gather(
            *(client.decide(r.id, "approve", by="sam") for client, r in zip(others, reviews, strict=True))
        )
        assert (await test.result(run)).output == items(30)["items"]
    assert counting.most <= 2


def act(item: str) -> str:
    return item


@pytest.mark.parametrize("waiter", ["tool", "child"])
async def test_a_branch_whose_tool_or_child_waits_for_a_person_holds_no_slot(serve, waiter):
    child = pipeline({"act": Task(act, sees=["input.text"], approve=Review(), then=END)}, name="child")
    branch = (
        Agent("Go.", output=str, tools=[Tool(act, approve=Review())])
        if waiter == "tool"
        else Task(child, sees=["input"])
    )
    async with serve(each(branch, limit=1), ScriptedModel(one=ToolCall("act", {"item": "a"}))) as test:
        await test.start("example", items(3))

        async def all_wait():
            return len(await test.reviews()) == 3

        assert await until(all_wait, 30)


async def test_no_branch_starts_while_many_are_parked(serve, monkeypatch):
    monkeypatch.setattr(slots, "MAX_PARKED", 3)
    tried, is_down = [], True

    def send(item: str) -> str:
        tried.append(item)
        if is_down:
            raise ConnectionError
        return item

    async with serve(each(Task(send, sees=["item"], effect="none", attempts=1), limit=1)) as test:
        run = await test.start("example", items(6))
        assert (await test.settle(run)).status == "parked"
        assert tried == ["0", "1", "2"]
        is_down = False
        await test.retry(run)
        assert (await test.result(run)).output == items(6)["items"]


@workflow.defn(sandboxed=False)
class Signature:
    @workflow.run
    async def run(self, item: str) -> str:
        await workflow.wait_condition(lambda: item != "0")
        return item


@pytest.mark.parametrize("kind", ["function", "workflow"])
async def test_a_long_call_does_not_stop_the_other_branches_when_the_history_is_long(serve, kind):
    async def sign(item: str) -> str:
        while item == "0":
            await asyncio.sleep(0.1)
        return item

    branch = Task(sign if kind == "function" else Signature, sees=["item"], effect="none")
    async with serve(each(branch, limit=3), settings={"history_events": 40}) as test:
        run = await test.start("example", items(12))

        async def the_rest_are_done():
            return sum([event.kind == "committed" async for event in test.events(run, follow=False)]) == 11

        assert await until(the_rest_are_done, 40)
        await test.cancel(run)


async def test_calls_that_wait_for_a_limit_hold_no_activity_slot(serve):
    sent = []

    def send(item: str) -> str:
        sent.append(item)
        return item

    mailing = each(Task(send, sees=["item"], service="mail"), limit=20, name="mailing")
    other = pipeline({"agent": Agent("Go.", output=str, then=END)})
    settings, options = {"limits": {"mail": {"per_minute": 1}}}, {"max_concurrent_activities": 5}
    application = Application([mailing, other])
    async with serve(application, ScriptedModel(agent="Hello."), settings=settings, worker_options=options) as test:
        await test.start("mailing", items(20))
        await until(lambda: sent)
        assert (await test.result(await test.start("example", ADA))).output == "Hello."
        assert len(sent) == 1
