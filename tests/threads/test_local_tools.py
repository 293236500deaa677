"""A `local` tool runs inside its agent's activity, and leaves the same record as any other."""

import asyncio
import json
from datetime import timedelta

import pytest
from sqlalchemy import func, select
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.exceptions import ApplicationError

from batonpass import BACK, END, Agent, Budget, Call, History, Message, Parallel, Review, Tool, Wait, current_step
from batonpass.client.news import Reader, ToolCalled, Wrote
from batonpass.models.base import CallError, Reply
from batonpass.store import erasures, tables
from batonpass.store.threads import ThreadCall
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.chats import turns_of
from tests.support.operating import reset
from tests.support.pipelines import ADA, history, kinds, pipeline, replayer
from tests.support.stand_in import until
from tests.support.trying import replay

TALK = History(user=["input.text", "reply.text"], assistant=["agent"])
FIND = ToolCall("find", {"order": "A1"})


class Shop:
    """`find` waits while `open` is clear. The model calls it once for `order`, and then writes until it may end."""

    def __init__(self):
        self.found, self.open, self.may_end = [], asyncio.Event(), asyncio.Event()
        self.open.set()
        self.model = ScriptedModel(agent=self._reply)

        async def find(order: str) -> str:
            self.found.append(order)
            await self.open.wait()
            return f"{order} has shipped"

        self.find = find

    def _reply(self, request):
        last = request.turns[-1]
        if last.role == "tool":
            return self._slowly()
        return Reply("Let me look.", (FIND,), input_tokens=100) if last.text == "order" else f"re: {last.text}"

    async def _slowly(self):
        yield "It has "
        await self.may_end.wait()
        yield "shipped."

    def chat(self, *, local=True):
        tools = [Tool(self.find, effect="none", local=local)]
        agent = Agent("Help.", output=str, history=TALK, stream=True, tools=tools, then="reply")
        wait = Wait(Message, live=True, timeout=timedelta(days=1), on_timeout=END, then=BACK)
        return pipeline({"agent": agent, "reply": wait}, input=Message)

    async def start(self, test):
        return await test.start("example", ADA | {"text": "order"})

    async def is_writing(self, test, run):
        async with asyncio.timeout(30):
            await anext(event async for event in test.events(run, deltas=True) if "It has" in str(event.details))


@pytest.fixture
def shop():
    return Shop()


async def activities(test, run):
    scheduled = (event.activity_task_scheduled_event_attributes for event in await history(test, run))
    return [each.activity_type.name.removeprefix("batonpass.") for each in scheduled if each.activity_id]


async def progress_rows(test):
    return await test.database.read(lambda c: c.scalar(select(func.count()).select_from(tables.progress)))


def stock(item: str) -> str:
    if item == "unknown":
        raise ApplicationError("There is no such item.", non_retryable=True)
    return f"3 of {item}"


def price(item: str, customer: str) -> str:
    return f"{item} costs {customer} 10"


def buy(item: str) -> str:
    return "bought"


def in_stock(item: str, calls: list[Call]) -> str | None:
    return None if any(call.tool == "stock" and item in call.result for call in calls) else "Check the stock first."


def clerk(*, local, budget=None, **options):
    tools = [
        Tool(stock, effect="none", local=local, **options),
        Tool(price, effect="none", local=local, precondition=in_stock, bind={"customer": "input.text"}),
        buy,
    ]
    return pipeline({"agent": Agent("Sell.", output=str, tools=tools, then=END)}, budget=budget or Budget())


def call(tool, item="pen"):
    return ToolCall(tool, {"item": item})


async def test_local_tools_leave_the_same_prompts_and_events_with_fewer_activities(serve, tmp_path):
    script = [
        call("price"),
        (call("stock"), call("price"), call("stock"), ToolCall("price", {})),
        (call("buy"), call("stock", "ink")),
        call("stock", "unknown"),
        "Done.",
    ]
    seen = {}
    for local in (False, True):
        subject, model = clerk(local=local), ScriptedModel(agent=script)
        async with serve(subject, model) as test:
            result = await test.result(run := await test.start("example", ADA))
            seen[local] = model.requests, sorted(await kinds(test, run), key=str), result.usage["requests"]
            scheduled, events = await activities(test, run), await history(test, run)
            assert await progress_rows(test) == 0
            whole = await test.temporal.get_workflow_handle(run).fetch_history()
    assert seen[True] == seen[False]
    assert "Check the stock first." in model.requests[1].text
    assert "pen costs hello 10" in model.requests[2].text
    assert scheduled == ["turn", "call", "turn", "turn"]
    summaries = [json.loads(event.user_metadata.summary.data or '""') for event in events]
    assert "save calls to price (2 times), stock (2 times)" in summaries
    await replayer(["example"], tmp_path).replay_workflow(whole)


async def test_followers_see_a_call_while_it_runs_and_its_result_before_the_answer(serve, shop):
    shop.open.clear()
    async with serve(shop.chat(), shop.model) as test:
        run, reader, news = await shop.start(test), Reader(), []
        await until(lambda: shop.found)
        assert ("entered", "agent.find") in await kinds(test, run)
        async with asyncio.timeout(30):
            async for now in test.follow_thread(run, 0):
                if not shop.open.is_set():
                    assert (now.running, now.writing) == (["find"], [])
                    shop.open.set()
                elif now.writing:
                    assert now.running == []
                    shop.may_end.set()
                news += [item for item in reader.news(now) if isinstance(item, ToolCalled | ThreadCall | Wrote)]
                if now.is_users_turn:
                    break
    assert [type(item) for item in news] == [ToolCalled, ThreadCall, Wrote, Wrote]
    assert news[1].result == "A1 has shipped"


async def test_a_message_stops_the_following_request_and_the_next_has_the_result(serve, shop, settings, tmp_path):
    async with serve(shop.chat(), shop.model, settings={"database_url": settings.database_url}) as test:
        await shop.is_writing(test, run := await shop.start(test))
        await test.send(run, {"text": "thanks"})
        await test.settle(run)
        assert [m.text for m in await test.messages(run)] == ["order", "It has ", "thanks", "re: thanks"]
        assert (await kinds(test, run)).count(("committed", "agent.find")) == 1
        shown = await test.temporal.get_workflow_handle(run).query(
            "__temporal_workflow_metadata", result_type=WorkflowMetadata
        )
        assert "agent#1: find" in shown.current_details
        await test.cancel(run)
        assert (await test.result(run)).usage["requests"] == 3
        whole = await test.temporal.get_workflow_handle(run).fetch_history()
    assert shop.found == ["A1"]
    assert turns_of(shop.model.requests[-1]) == [
        ("user", "order"),
        ("assistant", "Let me look."),
        ("tool", "A1 has shipped"),
        ("assistant", "It has "),
        ("user", "thanks"),
    ]
    await replayer(["example"], tmp_path).replay_workflow(whole)


async def test_a_call_under_way_finishes_and_no_request_follows_it_without_the_message(serve, shop):
    shop.open.clear()
    async with serve(shop.chat(), shop.model) as test:
        run = await shop.start(test)
        await until(lambda: shop.found)
        await test.send(run, {"text": "thanks"})
        await until(lambda: has_message(test, run, "thanks"))
        shop.open.set()
        await test.settle(run)
        assert await progress_rows(test) == 0
    assert (shop.found, len(shop.model.requests)) == (["A1"], 2)
    assert turns_of(shop.model.requests[-1])[-2:] == [("tool", "A1 has shipped"), ("user", "thanks")]


async def has_message(test, run, text):
    return text in [message.text for message in await test.messages(run)]


async def test_a_cancel_counts_the_requests_so_far_and_no_more_are_made(serve, shop):
    shop.open.clear()
    async with serve(shop.chat(), shop.model) as test:
        run = await shop.start(test)
        await until(lambda: shop.found)
        await test.cancel(run)
        result = await test.result(run)
        shop.open.set()
        await asyncio.sleep(0.3)
        assert (result.status, result.usage["input_tokens"], len(shop.model.requests)) == ("cancelled", 100, 1)
        assert (await kinds(test, run))[-1] == ("ended", None)
        assert await progress_rows(test) == 0


async def test_an_erasure_during_a_call_leaves_nothing(serve, shop):
    shop.open.clear()
    async with serve(shop.chat(), shop.model) as test:
        await shop.start(test)
        await until(lambda: shop.found)
        await test.memory.forget("ada")
        shop.open.set()
        await asyncio.sleep(0.3)
        assert await test.database.read(erasures.export, "ada") == {}
    assert len(shop.model.requests) == 1


@pytest.mark.parametrize(("during", "calls", "requests"), [("the call", 2, 2), ("the request", 1, 3)])
async def test_a_lost_worker_repeats_only_what_was_under_way(deployment, shop, during, calls, requests):
    if during == "the call":
        shop.open.clear()
    async with deployment.worker(subject := shop.chat(), shop.model) as test:
        run = await shop.start(test)
        await (until(lambda: shop.found) if during == "the call" else shop.is_writing(test, run))
    shop.open.set()
    shop.may_end.set()
    async with deployment.worker(subject, shop.model) as test:
        await test.settle(run)
        assert [message.text for message in await test.messages(run)] == ["order", "It has shipped."]
        assert [kind for kind, state in await kinds(test, run) if state == "agent.find"] == ["entered", "committed"]
    assert (len(shop.found), len(shop.model.requests)) == (calls, requests)


async def test_a_terminated_run_goes_on_from_its_last_local_call(serve, shop):
    async with serve(shop.chat(), shop.model) as test:
        await shop.is_writing(test, run := await shop.start(test))
        await test.temporal.get_workflow_handle(run).terminate()
        await until(test.dead_letters)
        await test.retry(run)
        await until(lambda: len(shop.model.requests) == 3)
        shop.may_end.set()
        await test.settle(run)
        assert [kind for kind, state in await kinds(test, run) if state == "agent.find"] == ["entered", "committed"]
        await test.cancel(run)
        assert ((await test.result(run)).usage["requests"], shop.found) == (2, ["A1"])


async def test_a_call_that_has_ended_is_kept_while_a_slower_one_goes_on(deployment, shop):
    shop.open.clear()
    tools = [Tool(shop.find, effect="none", local=True), Tool(stock, effect="none", local=True)]
    subject = pipeline({"agent": Agent("Sell.", output=str, tools=tools, then=END)})
    model = ScriptedModel(agent=[(FIND, call("stock")), "Done."])

    async def stock_events():
        return [kind for kind, state in await kinds(test, run) if state == "agent.stock"]

    async def has_stock():
        return "committed" in await stock_events()

    async with deployment.worker(subject, model) as test:
        run = await test.start("example", ADA)
        await until(has_stock)
    shop.open.set()
    async with deployment.worker(subject, model) as test:
        await test.result(run)
        assert await stock_events() == ["entered", "committed"]
        assert (await activities(test, run), len(model.requests)) == (["turn", "call", "turn"], 2)


async def test_the_request_after_a_local_call_knows_of_a_rejection_meanwhile(serve, shop):
    tools = [Tool(shop.find, effect="none", local=True), Tool(buy, approve=Review())]
    agent = Agent("Help.", output=str, history=TALK, tools=tools, then="reply")
    wait = Wait(Message, live=True, timeout=timedelta(days=1), on_timeout=END, then=BACK)
    model = ScriptedModel(agent=[call("buy"), "It waits.", FIND, "It was refused."])
    shop.open.clear()
    async with serve(pipeline({"agent": agent, "reply": wait}), model) as test:
        await test.settle(run := await test.start("example", ADA))
        await test.send(run, {"text": "And my order?"})
        await until(lambda: shop.found)
        await test.decide((await test.reviews())[0].id, "reject", by="sam", note="No.")
        shop.open.set()
        await test.settle(run)
    assert ["no longer waits" in request.text for request in model.requests] == [False, False, False, True]


async def test_a_reset_to_after_progress_was_taken_does_not_mix_two_activities(serve, shop):
    shop.open.clear()
    async with serve(shop.chat(), shop.model) as test:
        run = await shop.start(test)
        await until(lambda: shop.found)
        for signal in ("stop", "hand_back"):  # The first takes its progress, and the second is a point to reset to.
            before = len(await history(test, run))
            await test.temporal.get_workflow_handle(run).signal(signal)
            await until(lambda before=before: has_task_since(test, run, before))
        await reset(test, run, -1)
        shop.open.set()
        shop.may_end.set()
        await test.settle(run)
        await test.send(run, {"text": "thanks"})
        await test.settle(run)
    assert turns_of(shop.model.requests[-1])[1:] == [
        ("assistant", "Let me look."),
        ("tool", "A1 has shipped"),
        ("user", "thanks"),
    ]


async def has_task_since(test, run, count):
    return any(e.HasField("workflow_task_completed_event_attributes") for e in (await history(test, run))[count:])


async def test_the_budget_stops_a_loop_of_local_calls(serve):
    model = ScriptedModel(agent=[Reply(calls=(call("stock", str(n)),), input_tokens=100) for n in range(9)])
    async with serve(clerk(local=True, budget=Budget(tokens=250)), model) as test:
        parked = await test.settle(await test.start("example", ADA))
    assert (parked.cause, len(model.requests)) == ("budget", 3)


async def test_branches_share_the_budget(serve):
    agent = Agent("Sell.", output=str, sees=["item"], tools=[Tool(stock, effect="none", local=True)])
    states = {"all": Parallel({"agent": agent}, each="input.items", limit=4, then=END)}
    model = ScriptedModel(agent=[Reply(calls=(call("stock", str(n)),), input_tokens=100) for n in range(40)])
    async with serve(pipeline(states, budget=Budget(tokens=800)), model) as test:
        run = await test.start("example", ADA | {"items": list("abcd")})
        assert (await test.settle(run)).cause == "budget"
    assert len(model.requests) <= 8 + 4


async def test_a_failed_request_is_retried_without_its_calls(serve):
    script = [call("stock"), CallError("model_unavailable", "Busy.", transient=True), "Done."]
    async with serve(clerk(local=True), model := ScriptedModel(agent=script)) as test:
        assert (await test.result(run := await test.start("example", ADA))).output == "Done."
        assert (await kinds(test, run)).count(("committed", "agent.stock")) == 1
    assert model.requests[1].turns == model.requests[2].turns


@pytest.mark.parametrize("options", [{"approve": Review()}, {"targets": ["item"]}], ids=["approve", "targets"])
async def test_a_local_call_still_waits_for_a_person(serve, options):
    async with serve(clerk(local=True, **options), ScriptedModel(agent=[call("stock", "zx-81"), "Done."])) as test:
        review = await test.review(run := await test.start("example", ADA))
        assert (review.kind, review.output) == ("action", {"item": "zx-81"})
        await test.decide(review.id, "approve", by="sam")
        assert (await test.result(run)).output == "Done."


async def test_an_effect_inside_a_local_tool_gets_an_activity_and_happens_once(serve):
    sent = []

    async def notify(item: str) -> str:
        await current_step().effect("mail", lambda: sent.append(item))
        return "told"

    agent = Agent("Sell.", output=str, tools=[Tool(notify, effect="none", local=True)], then=END)
    async with serve(pipeline({"agent": agent}), ScriptedModel(agent=[call("notify"), "Done."])) as test:
        await test.result(run := await test.start("example", ADA))
        assert (sent, await activities(test, run)) == (["pen"], ["turn", "call", "turn"])


async def test_a_replay_answers_local_calls_from_the_record(serve, shop):
    shop.may_end.set()
    async with serve(subject := shop.chat(), shop.model) as test:
        await test.settle(await shop.start(test))
        report = await replay(test, subject, shop.model)
    assert (report.turns, report.failed, sum(report.counts.values()), shop.found) == (1, {}, 0, ["A1"])
