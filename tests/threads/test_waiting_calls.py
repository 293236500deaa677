"""An approval waits beside a live chat, and the user can still change their mind."""

import asyncio
from datetime import timedelta

import pytest

from batonpass import END, Agent, Call, Default, History, Message, RefusedError, Review, Tool, Wait
from batonpass.machine.engine import checkpoints, waiting
from batonpass.models.base import CallError
from tests.support.chats import cancel, said
from tests.support.operating import reset, workflow_tasks
from tests.support.pipelines import pipeline


async def test_the_chat_goes_on_and_the_outcome_wakes_the_agent(desk, shop, clerk, write, run):
    async with desk("refund 250", {"history_events": 40}) as test:
        review = await test.review(run)
        assert (review.to, review.output) == ("finance", {"customer": "ada", "amount": 250})
        await write(test, "refund 250")
        assert [other.id for other in await test.reviews()] == [review.id]
        assert (await test.advance(run, timedelta(days=30))).open
        _, calls = await test.chat("example", [], id=run)
        assert [call.ok for call in calls] == [False, False]
        with pytest.raises(RefusedError, match="customer"):
            await test.decide(review.id, "edit", by="sam", output={"customer": "bo", "amount": 200})
        await test.decide(review.id, "edit", by="sam", output={"amount": 200})
        thread, calls = await test.chat("example", [], id=run)
        assert calls == [Call("billing", "refund", {"customer": "ada", "amount": 200}, True, "refunded 200")]
        assert [message.role for message in thread] == ["user", "assistant", "user", "assistant", "assistant"]
        assert "refunded 200" in thread[-1].text
        assert not (await test.advance(run, timedelta(days=3))).open
    assert shop.paid == [("ada", 200)]
    assert all("ada" not in request.text and "customer" not in str(request.tools) for request in clerk.model.requests)


async def test_an_approval_that_races_a_withdrawal_loses_even_after_a_reset(desk, shop, clerk, run):
    async with desk("refund 250") as test:
        review = await test.review(run)
        await test.send(run, {"text": "cancel"})
        await clerk.is_writing.wait()
        await test.decide(review.id, "approve", by="sam")
        at_approval = len(await workflow_tasks(test, run)) - 1
        clerk.go_on.set()
        assert (await test.settle(run)).status == "waiting"
        assert "is withdrawn" in (await said(test, run))[-1][1]
        assert len(await said(test, run)) == 4
        clerk.model.replies["billing"] = "I will leave it."
        await reset(test, run, at_approval, send_again=True)
        await test.settle(run)
    assert "withdrawn" in clerk.model.requests[-1].text
    assert shop.paid == []


async def test_a_call_that_has_begun_cannot_be_withdrawn(desk, shop, clerk, run):
    shop.paying = asyncio.Event()
    clerk.go_on.set()
    async with desk("refund 250") as test:
        await test.decide((await test.review(run)).id, "approve", by="sam")
        await test.send(run, {"text": "cancel"})
        while len(await said(test, run)) < 4:
            await asyncio.sleep(0.05)
        shop.paying.set()
        await test.settle(run)
        *_, (_, too_late), (_, paid) = await said(test, run)
    assert "too late" in too_late
    assert "refunded 250" in paid


async def test_after_a_reset_a_call_that_was_made_is_not_said_to_be_withdrawn(desk, shop, clerk, write, run):
    clerk.go_on.set()
    async with desk("refund 250") as test:
        review = await test.review(run)
        await write(test, "hello")
        while_waiting = len(await workflow_tasks(test, run)) - 1
        await test.decide(review.id, "approve", by="sam")
        await test.settle(run)
        await reset(test, run, while_waiting)
        await write(test, "cancel")
        assert "too late" in (await said(test, run))[-1][1]


async def test_with_two_waiting_the_agent_must_say_which_and_another_agent_may(desk, shop, clerk, write, run):
    clerk.go_on.set()
    async with desk("refund 250") as test:
        await test.settle(run)
        for text in ("refund 300", "front", "cancel"):
            await write(test, text)
        assert "refund-1, refund-2" in (await said(test, run))[-1][1]
        await write(test, "cancel refund-1")
        assert (await said(test, run))[-1][0] == "front"
        [left] = await test.reviews()
        assert left.output["amount"] == 300
        await test.withdraw(run, left.id, by="sam")
        assert (await test.settle(run)).status == "waiting"
        assert "withdrawn" in (await said(test, run))[-1][1]
        with pytest.raises(RefusedError):
            await test.decide(left.id, "approve", by="sam")
    assert shop.paid == []


def only_once(calls: list[Call]) -> str | None:
    return "There has been a refund." if any(call.tool == "refund" and call.ok for call in calls) else None


async def test_guards_run_again_before_an_approved_call(desk, shop, write, run):
    async with desk("refund 250", precondition=only_once) as test:
        review = await test.review(run)
        await write(test, "refund 20")
        await test.decide(review.id, "approve", by="sam")
        await test.settle(run)
        assert "There has been a refund." in (await said(test, run))[-1][1]
    assert shop.paid == [("ada", 20)]


async def test_a_rejection_may_lead_to_staff_and_its_note_is_marked_as_internal(desk, clerk, write, run):
    async with desk("refund 250", approve=Review(rejected="people")) as test:
        await test.decide((await test.review(run)).id, "reject", by="sam", note="Suspected fraud")
        assert (await test.review(run)).kind == "thread"
        await test.hand_back(run, by="sam")
        await write(test, "well?")
    assert "internal and not for the user: Suspected fraud" in clerk.model.requests[-1].text


async def test_a_call_whose_deadline_parks_it_holds_nothing_up(desk, shop, write, run):
    async with desk("refund 250", approve=Review(deadline=timedelta(hours=1))) as test:
        assert (await test.advance(run, timedelta(hours=2))).cause == "review_deadline"
        await write(test, "hello")
        assert (await said(test, run))[-1] == ("billing", "re: hello")
        await test.retry(run)
        await test.decide((await test.review(run)).id, "approve", by="sam")
        assert (await test.settle(run)).status == "waiting"
    assert shop.paid == [("ada", 250)]


async def test_a_waiting_call_outlives_a_termination_and_ends_with_a_cancel(desk, shop, run):
    async with desk("refund 250") as test:
        review = await test.review(run)
        await test.temporal.get_workflow_handle(run).terminate()
        await test.retry((await test.dead_letters())[0].key)
        assert (await test.review(run)).id == review.id
        await test.cancel(run)
        await test.result(run)
        assert await test.reviews() == []
        assert "withdrawn" in [event.kind async for event in test.events(run)]
    assert shop.paid == []


@pytest.mark.parametrize("how", ["stopped", "refused", "failed", "default"])
async def test_a_call_goes_back_to_its_reviewer_if_the_users_last_message_got_no_answer(desk, shop, clerk, run, how):
    def reply(request):
        if how == "stopped" or request.turns[-1].text != "cancel":
            return clerk(request)
        return CallError("model_refused" if how == "refused" else "key_refused", "No.", transient=False)

    clerk.model.replies["billing"] = reply
    on_failure = {"failed": "reply", "default": Default("Sorry.")}.get(how, "park")
    approve = Review(deadline=timedelta(hours=1), on_deadline="approve")
    async with desk("refund 250", on_failure=on_failure, approve=approve) as test:
        first = await test.review(run)
        await test.send(run, {"text": "cancel"})
        await test.decide(first.id, "approve", by="sam")
        if how == "stopped":
            await clerk.is_writing.wait()
            await test.stop(run)
        second = await test.review(run)
        assert (second.reason, [message.text for message in second.unread]) == (waiting.UNANSWERED, ["cancel"])
        assert (await test.advance(run, timedelta(hours=2))).cause == "review_deadline"
        assert (shop.paid, len(clerk.model.requests)) == ([], 4)
        await test.retry(run)
        await test.decide((await test.review(run)).id, "approve", by="sam")
        await test.settle(run)
    assert shop.paid == [("ada", 250)]


async def test_a_result_that_the_provider_refuses_is_left_out_and_the_user_still_hears(desk, clerk, run, write):
    refusal = CallError("model_refused", "No.", transient=False)
    clerk.model.replies["billing"] = lambda request: refusal if "refunded 250" in request.text else clerk(request)
    async with desk("refund 250") as test:
        await test.decide((await test.review(run)).id, "approve", by="sam")
        await test.settle(run)
        await write(test, "thanks")
        *_, (_, outcome), _, (_, answer) = await said(test, run)
    assert ("has been made" in outcome, answer) == (True, "re: thanks")


async def test_a_rerun_leaves_a_waiting_call_with_the_first_run_and_its_agent_is_told(desk, shop, clerk, write, run):
    async with desk("refund 250") as test:
        first = await test.review(run)
        await write(test, "well?")
        again = await test.rerun(run, "billing", live=True)
        assert (await test.settle(again)).status == "waiting"
        assert checkpoints.LEFT_BEHIND in clerk.model.requests[-1].text
        await test.cancel(again)
        await test.result(again)
        await test.decide(first.id, "approve", by="sam")
        await test.settle(run)
    assert shop.paid == [("ada", 250)]


def test_an_agent_that_only_reads_the_thread_cannot_withdraw():
    talk = History(user=["input.text", "reply.text"], assistant=["agent", "other"])
    states = {
        "triage": Agent("Sort it.", output=str, history=talk, then="agent"),
        "agent": Agent(
            "Help.", output=str, history=talk, tools=[Tool(cancel, approve=Review())], handoffs=["other"], then="reply"
        ),
        "other": Agent("Help.", output=str, history=talk, then="reply"),
        "reply": Wait(Message, live=True, timeout=timedelta(days=1), on_timeout=END, then="triage"),
    }
    steps = pipeline(states).machine.plan.steps
    assert [steps[name].prompting.withdraws for name in ("triage", "agent", "other")] == [False, True, True]
