"""`upgrade`: open runs move to today's plan."""

import asyncio
from datetime import timedelta

import pytest
from sqlalchemy import select
from temporalio import activity

from batonpass import END, Agent, Application, History, Message, Review, Route, Task, Tool, Wait
from batonpass.client import upgrading
from batonpass.machine.engine import transitions
from batonpass.machine.engine.run import Run
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.outcomes import Produced
from batonpass.protocol.plan import ADMINS
from batonpass.protocol.visits import OpenReview
from batonpass.runtime.activities.code import Code
from batonpass.runtime.activities.fitting import UnfitError, require_fit
from batonpass.store import records, tables
from batonpass.store.blobs import BlobStore
from batonpass.testing import ScriptedModel
from tests.support.chats import Clerk, Shop, said
from tests.support.console import console_for
from tests.support.operating import reset
from tests.support.pipelines import ADA, OK, Answer, Ask, kinds, pipeline
from tests.support.trying import replay


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(upgrading, "PATIENCE", 1)


async def upgraded(test, run):
    await test.upgrade(run)
    await test.settle(run)
    return [kind for kind, _ in await kinds(test, run)].count("upgraded")


async def test_a_chat_keeps_its_thread_its_waiting_call_its_ledger_and_its_audience(deployment):
    shop, clerk = Shop(), Clerk()
    async with deployment.worker(shop.application(), clerk.model) as test:
        run = (await test.chat("example", ["refund 50", "refund 500"], user="ada")).run
        thread, review = await said(test, run), await test.review(run)
        audience = await test.database.read(lambda c: c.scalar(select(tables.runs.c.audience)))
    today = shop.application(settings={"temperature": 0}, machine={"audience": ["finance", "support", "legal"]})
    async with deployment.worker(today, clerk.model) as test:
        assert await upgraded(test, run) == 1
        assert (await said(test, run), await test.review(run)) == (thread, review)
        assert await test.database.read(lambda c: c.scalar(select(tables.runs.c.audience))) == audience
        assert await upgraded(test, run) == 1
        assert ("up_to_date", None) in await kinds(test, run)
        await test.decide(review.id, "approve", by="sam")
        await test.settle(run)
        assert clerk.model.requests[-1].settings == {"temperature": 0}
        assert "refund 50" in clerk.model.requests[-1].text
        assert shop.paid == [("ada", 50), ("ada", 500)]

        first = (await test.database.read(records.stored_run, (await test.get_run(run)).key)).executions[0]
        await reset(test, run, 1, first, send_again=False)
        await test.chat("example", ["hello"], id=run)
        plan = await test.database.read(records.plan_of, (await test.get_run(run)).key)
        assert clerk.model.requests[-1].settings == plan.steps["billing"].prompting.settings == {}
        assert shop.paid == [("ada", 50), ("ada", 500)]


class Bank:
    def __init__(self):
        self.calls, self.began, self.go_on = 0, asyncio.Event(), asyncio.Event()

    async def pay(self) -> str:
        self.calls += 1
        self.began.set()
        await self.go_on.wait()
        raise OSError("The line broke.")

    def application(self, instructions):
        states = {
            "wait": Wait(Message, then="pay"),
            "pay": Task(Bank.pay, then="writer"),
            "writer": Agent(instructions, output=Answer, then=END),
        }
        return Application([pipeline(states)], activities=[self])


async def test_a_run_moves_only_once_its_step_has_ended_and_its_doubt_is_settled(deployment):
    bank, model = Bank(), ScriptedModel(writer=OK)
    async with deployment.worker(bank.application("Old."), model) as test:
        await test.settle(run := await test.start("example", ADA))
    async with deployment.worker(bank.application("New."), model) as test:
        await test.send(run, {"text": "go"})
        await bank.began.wait()
        assert (await test.upgrade(run)).status == "pending"
        bank.go_on.set()
        review = await test.review(run)
        assert (review.kind, ("upgraded", None) in await kinds(test, run)) == ("effect", False)
        await test.decide(review.id, "edit", by="sam", output="paid")
        assert (await test.result(run)).status == "done"
        assert (bank.calls, model.requests[0].system[:4]) == (1, "New.")
        assert (await test.upgrade(run)).status == "ended"


async def test_a_run_that_does_not_fit_stays_and_a_shorter_timeout_starts_afresh(deployment):
    def waiting(name, days):
        return pipeline({name: Wait(Message, timeout=timedelta(days=days), on_timeout=END, then=END)})

    async with deployment.worker(waiting("reply", 9)) as test:
        await test.advance(run := await test.start("example", ADA), timedelta(days=5))
    async with deployment.worker(waiting("answer", 9)) as test:
        assert await upgraded(test, run) == 0
        assert (await test.status(run))["refused"][0]["reason"] == "today's pipeline has no step 'reply'"
    async with deployment.worker(waiting("reply", 2)) as test:
        assert await upgraded(test, run) == 1
        assert (await test.advance(run, timedelta(days=1.5))).status == "waiting"
        assert (await test.advance(run, timedelta(days=1))).status == "done"


@activity.defn(name="book")
def book(room: str) -> str:
    return "booked"


@activity.defn(name="book")
def rent(room: str, nights: int = 1) -> str:
    return "booked"


class Tiered(Ask):
    tier: str = "free"


class Routed(Answer):
    ok: bool = True


def hotel(tool=book, input=Ask, sees=(), before=None, assistant="host", then="reply", effect="unrepeatable", **options):
    history = History(user=["input.text", "reply.text"], assistant=[f"{assistant}.text"])
    tools = [Tool(tool, effect=effect, approve=Review(**options))]
    host = Agent("Host.", output=Routed, sees=list(sees), history=history, tools=tools, then=then)
    reply = Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="host")
    return pipeline((before or {}) | {"host": host, "reply": reply}, input=input).machine


FIRST = {"first": Agent("First.", output=Answer, then="host")}


@pytest.mark.parametrize(
    ("today", "reason"),
    [
        (lambda: hotel(input=Tiered), None),
        (lambda: hotel(before=FIRST), None),
        (lambda: hotel(deadline=timedelta(hours=3)), None),
        (lambda: hotel(deadline=timedelta(minutes=1), on_deadline="approve"), "past today's deadline"),
        (lambda: hotel(input=Tiered, sees=["input.tier"]), "does not have `input.tier`"),
        (lambda: hotel(before=FIRST, sees=["first"]), "needs the output of first"),
        (lambda: hotel(before=FIRST, assistant="first"), "has messages from `host.text`"),
        (lambda: hotel(tool=rent), "would be made with other arguments"),
        (lambda: hotel(effect="idempotent"), "another kind of call"),
        (lambda: hotel(then=Route("ok", true="reply", false=END)), "chooses its route in another way"),
    ],
)
async def test_what_fits(today, reason):
    then, now = hotel(), today()
    checkpoint = Checkpoint(format=3, key="key", pipeline="example", user="ada", began=0, input=Ask().model_dump())
    run = Run(then.plan, checkpoint, clock=float, seed=int)
    transitions.enter(run, "host")
    run.main.attempt.proposal = Produced(kind="output", output=Routed(text="Hi.").model_dump())
    call = transitions.spawn(run, run.main, "host.book", 1)
    call.call.arguments = {"room": "12"}
    call.review = OpenReview(id="review", kind="action", reason="", opened=0)
    checking = require_fit(Code([now.catalogue]), BlobStore(None, "ada", 0), then.plan, now.plan, checkpoint, 3600)
    if reason is None:
        await checking
        return
    with pytest.raises(UnfitError, match=reason):
        await checking


async def test_an_upgraded_run_still_shows_and_replays_its_past_and_asks_nobody_outside_its_audience(deployment):
    def writing(first, to):
        states = {
            first: Agent("Draft.", output=Answer, review=Review(to="support"), then="wait"),
            "wait": Wait(Message, then="final"),
            "final": Agent("Finish.", output=Answer, sees=["wait"], review=Review(to=to), then=END),
        }
        return pipeline(states)

    model = ScriptedModel(draft=OK, final=OK)
    async with deployment.worker(writing("draft", "support"), model) as test:
        review = await test.review(run := await test.start("example", ADA))
        await test.decide(review.id, "approve", by="sam")
    async with deployment.worker(today := writing("outline", "legal"), model) as test, console_for(test) as console:
        assert await upgraded(test, run) == 1, await test.status(run)
        await test.send(run, {"text": "Go on."})
        assert (await test.review(run)).to == ADMINS
        sam = await console.person("sam", groups=["support"])
        assert [(await sam.get(path)).status_code for path in (f"/reviews/{review.id}", f"/runs/{run}")] == [200, 200]
        assert list((await replay(test, today, model)).skipped) == ["today's pipeline has no step 'draft'"]
        assert (await replay(test, writing("draft", "support"), model)).turns == 2


def charge() -> None: ...


@pytest.mark.parametrize(("order", "reason"), [(1, "would come to it again"), (-1, "would now miss it")])
async def test_an_effect_that_has_changed_places_with_the_run_does_not_fit(order, reason):
    before = pipeline({"charge": Task(charge, then="wait"), "wait": Wait(Message, then=END)})
    after = pipeline({"wait": Wait(Message, then="charge"), "charge": Task(charge, then=END)})
    then, now = [before.machine.plan, after.machine.plan][::order]
    run = Run(then, Checkpoint(format=3, key="key", pipeline="example", user="ada", began=0), clock=float, seed=int)
    for state in dict.fromkeys([then.start, "wait"]):
        transitions.enter(run, state)
    with pytest.raises(UnfitError, match=reason):
        await require_fit(Code([]), BlobStore(None, "ada", 0), then, now, run.checkpoint, 0)
