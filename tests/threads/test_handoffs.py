"""The thread passes between agents and people."""

from datetime import timedelta
from typing import Literal

import pytest
from pydantic import BaseModel

from batonpass import (
    BACK,
    END,
    Agent,
    Classify,
    History,
    InputError,
    Loop,
    MachineError,
    Message,
    Review,
    Route,
    Staff,
    Task,
    Tool,
    Wait,
)
from batonpass.machine.engine import signals, starting, timers
from batonpass.machine.engine.run import Run
from batonpass.protocol.checkpoint import Checkpoint, Unread
from batonpass.protocol.formats import FORMAT
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.chats import Shop, chat, first_delta, look_up, said
from tests.support.pipelines import ADA, kinds, pipeline, signal


async def test_each_agent_sees_what_the_others_and_staff_said_and_did(desk, clerk, write, run):
    async with desk("hello") as test:
        await test.settle(run)
        for text in ("refund 20", "people", "anyone?"):
            await write(test, text)
        [held] = await test.reviews(to="support")
        assert [message.text for message in held.unread] == ["anyone?"]
        asked = len(clerk.model.requests)
        await test.say(run, "Sam here.", by="sam")
        await write(test, "front")
        assert len(clerk.model.requests) == asked
        await test.hand_back(run, by="sam")
        await test.settle(run)
        assert (await said(test, run))[-3:] == [("sam", "Sam here."), ("ada", "front"), ("front", "re: front")]
        assert await test.reviews() == []
    last = clerk.model.requests[-1]
    assert not any(turn.calls for turn in last.turns)
    assert all(part in last.text for part in ("re: hello", '"result":"refunded 20"', "anyone?", "Sam here."))


async def test_a_takeover_stops_the_reply_and_an_unanswered_message_goes_back_to_the_agent(desk, clerk, run):
    async with desk("slowly") as test:
        await first_delta(test, run)
        await test.take_over(run, by="sam")
        assert (await test.advance(run, timedelta(days=10))).open
        assert [message.stopped for message in await test.messages(run)] == [False, True]
        await test.decide((await test.review(run)).id, "approve", by="sam")
        await test.settle(run)
        assert (await said(test, run))[-1][0] == "front"
        assert len(await said(test, run)) == 3


async def test_under_staff_an_outcome_is_shown_to_them_and_wakes_nobody(desk, shop, clerk, run):
    async with desk("refund 250") as test:
        review = await test.review(run)
        await test.take_over(run, by="sam")
        await test.decide(review.id, "approve", by="fay")
        assert "refund-1 has been made" in (await test.review(run)).reason
        asked = len(clerk.model.requests)
        await test.hand_back(run, by="sam")
        assert (await test.settle(run)).status == "waiting"
    assert (shop.paid, len(clerk.model.requests)) == ([("ada", 250)], asked)


async def test_staff_can_take_over_a_chat_that_is_not_live(serve, run):
    async with serve(chat(), model := ScriptedModel(agent="Yes.")) as test:
        await test.chat("example", ["hi"], id=run, user="ada")
        await test.take_over(run, by="sam")
        await test.chat("example", ["one", "two"], id=run)
        await test.say(run, "Both done.", by="sam", id="s1")
        await test.say(run, "Both done.", by="sam", id="s1")
        await test.chat("example", ["three"], id=run)
        await test.hand_back(run, by="sam")
        thread, _ = await test.chat("example", [], id=run)
    assert [message.text for message in thread] == ["hi", "Yes.", "one", "two", "Both done.", "three", "Yes."]
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("on_deadline", "status"), [("park", "parked"), ("approve", "waiting"), ("reject", "rejected")]
)
async def test_staff_are_reminded_and_the_thread_gives_up_on_them(desk, on_deadline, status, run):
    hour = timedelta(hours=1)
    options = {"remind": hour, "escalate": 2 * hour, "escalate_to": "leads", "deadline": 3 * hour}
    async with desk("people", staff=Staff(to="support", then="reply", on_deadline=on_deadline, **options)) as test:
        await test.advance(run, 2.5 * hour)
        assert (await test.review(run)).to == "leads"
        assert (await test.advance(run, hour)).status == status
        assert ("review_reminded", "people") in await kinds(test, run)
        if status == "parked":
            await test.say(run, "Sorry for the wait.", by="sam")
            assert (await test.settle(run)).status == "review"
            assert (await test.advance(run, 3.5 * hour)).status == "waiting"


async def test_a_takeover_has_the_deadline_of_the_staff_state_and_ids_of_its_own(desk, run):
    staff = Staff(to="support", then="reply", deadline=timedelta(hours=1), on_deadline="approve")
    async with desk("hello", staff=staff) as test:
        await test.settle(run)
        await test.take_over(run, by="sam")
        await test.say(run, "One moment.", by="sam", id="2")
        await test.send(run, {"text": "anyone?", "id": "2"})
        assert (await test.review(run)).to == "support"
        await test.advance(run, timedelta(hours=2))
        assert (await said(test, run))[-2:] == [("ada", "anyone?"), ("front", "re: anyone?")]


async def test_back_passes_over_an_agent_that_only_asks_whether_the_user_is_still_there(serve):
    talk = History(user=["input.text", "reply.text"], assistant=["agent", "nudge"])
    reply = wait(live=True, then=BACK, on_timeout=Loop("nudge", times=1, otherwise=END))
    states = {"agent": agent(history=talk), "nudge": agent(history=talk), "reply": reply}
    async with serve(pipeline(states), ScriptedModel(agent="Yes.", nudge="Still there?")) as test:
        run = (await test.chat("example", ["hi"])).run
        await test.advance(run, timedelta(days=1))
        thread, _ = await test.chat("example", ["I am"], id=run)
    assert [message.author for message in thread] == ["tester", "agent", "nudge", "tester", "agent"]


def test_an_agent_holds_the_thread_whatever_the_route_to_it_is_called():
    talk = History(user=["input.text", "reply.text"], assistant=["agent", "network"])
    triage = Classify(["timeout", "other"], then=Route("label", timeout="network", other="agent"))
    states = {"triage": triage, "agent": agent(history=talk), "network": agent(history=talk), "reply": wait(then=BACK)}
    assert pipeline(states).machine.plan.steps["network"].prompting.holds_thread


async def test_what_staff_send_wrongly_is_refused_with_its_cause(desk, run):
    async with desk("hello") as test:
        await test.settle(run)
        with pytest.raises(InputError, match="text"):
            await test.say(run, " ", by="sam")
        await signal(test, run, "take_over")
        await signal(test, run, "say", {"text": "Hi"})
        await test.hand_back(run, by="sam")
        await test.withdraw(run, by="sam")
        await test.settle(run)
        reasons = [refusal["reason"] for refusal in (await test.status(run))["refused"]]
    assert [word in reason for word, reason in zip(("JSON", "by", "not hold", "no call"), reasons, strict=True)] == [
        True
    ] * 4


async def test_a_sixth_handoff_with_nothing_said_fails_the_step(desk, clerk, run):
    clerk.model.replies = {"front": ToolCall("hand_to_billing", {}), "billing": ToolCall("hand_to_front", {})}
    async with desk("hello") as test:
        assert (await test.settle(run)).cause == "handoff_loop"
    assert len(clerk.model.requests) == 6


class Routed(BaseModel):
    text: str
    to: Literal["a", "b", "user"]


async def test_agents_that_route_to_each_other_make_only_a_few_requests(serve):
    talk = History(user=["input.text", "reply.text"], assistant=["a.text", "b.text"])
    agent = Agent("Route.", output=Routed, history=talk, then=Route("to", a="a", b="b", user="reply"))
    states = {"a": agent, "b": agent, "reply": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="a")}
    model = ScriptedModel(a={"text": "Not mine.", "to": "b"}, b={"text": "", "to": "a"})
    async with serve(pipeline(states), model) as test:
        assert (await test.settle(await test.start("example", ADA))).cause == "handoff_loop"
    assert len(model.requests) < 10


TALK = History(user=["input.text", "reply.text"], assistant=["agent"])


def wait(**options):
    return Wait(Message, **{"timeout": timedelta(days=1), "on_timeout": END, "then": "agent"} | options)


def agent(**options):
    return Agent("Help.", **{"output": str, "history": TALK, "then": "reply"} | options)


def withdraw(amount: int) -> str: ...


@pytest.mark.parametrize(
    ("states", "problem"),
    [
        ({"agent": agent(handoffs=["reply"]), "reply": wait()}, "only Staff, or an Agent with a History"),
        ({"agent": agent(handoffs=["b"]), "b": agent(history=None), "reply": wait()}, "with a History"),
        ({"agent": agent(handoffs=["replay"]), "reply": wait()}, "no such state"),
        ({"agent": agent(handoffs=["agent"]), "reply": wait()}, "itself"),
        ({"reply": wait(then=BACK, on_timeout="agent"), "agent": agent(then=END)}, "before any agent"),
        ({"agent": agent(then=BACK), "reply": wait()}, "only a Wait"),
        ({"agent": agent(), "reply": wait(live=True, then="more"), "more": wait(live=True)}, "at most one"),
        ({"agent": agent(), "reply": wait(then="more"), "more": wait(live=True)}, "`user` side"),
        ({"people": Staff(then=END)}, "need a thread"),
        (
            {
                "agent": agent(),
                "reply": wait(live=True, then="log"),
                "log": Task(look_up, sees=["agent"], then="agent"),
            },
            r"may be stopped.*'agent\?'",
        ),
        ({"agent": agent(tools=[Tool(withdraw, approve=Review())]), "reply": wait(live=True)}, "Rename your own"),
        ({"agent": agent(tools=[Tool(look_up, bind={"oder": "user"})]), "reply": wait()}, "Did you mean 'order'"),
        ({"agent": agent(tools=[Tool(withdraw, bind={"amount": "user"})]), "reply": wait()}, "wants int"),
    ],
)
def test_what_cannot_work_is_refused_at_definition(states, problem):
    with pytest.raises(MachineError, match=problem):
        pipeline(states)


def test_staff_who_answer_while_the_wait_is_taking_a_message_leave_the_messages_in_order():
    plan = Shop().application().machine("example").plan
    checkpoint = Checkpoint(format=FORMAT, key="k", pipeline="example", user="ada", began=0, input={"text": "Hello."})
    run = Run(plan, checkpoint, clock=float, seed=int)
    starting.start_at(run, "reply", [])
    for text in ("one", "two"):
        signals.receive(run, text, Unread(value={"text": text}, fits=["reply"], validated=True))
    signals.act_in_thread(run, "say", ({"text": "Yes.", "by": "sam", "take_over": True},))
    run.changes = []
    timers.ready(run, set())
    assert [entry.output["text"] for entry in run.entries if entry.state == "reply"] == ["one", "two"]
    assert run.main.phase == "wait"
