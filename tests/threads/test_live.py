"""A live chat: a new message or a stop ends the reply, and the model is told only what the user saw."""

import asyncio
import threading
from datetime import timedelta

import pytest
from pydantic import BaseModel

from batonpass import BACK, END, Agent, Application, Budget, History, Message, Review, Task, Wait
from batonpass.machine.engine import turns
from batonpass.models.base import CallError
from batonpass.store import erasures
from batonpass.testing import ScriptedModel
from tests.support.chats import chat, first_delta, said, turns_of
from tests.support.model_server import Raw
from tests.support.pipelines import ADA, pipeline, replayer, signal
from tests.support.stand_in import until
from workflows.schema import SCHEMA

TALK = History(user=["input.text", "reply.text"], assistant=["agent"])
LIVE = Wait(Message, live=True, timeout=timedelta(days=1), on_timeout=END, then=BACK)


async def test_a_message_cancels_the_request_and_what_was_sent_stays(desk, clerk, settings, write, tmp_path, run):
    async with desk("slowly", {"database_url": settings.database_url}) as test:
        await first_delta(test, run)
        await write(test, "no, this")
        await asyncio.wait_for(clerk.was_cancelled.wait(), 10)
        thread = await test.messages(run)
        assert [(m.role, m.text, m.stopped) for m in thread] == [
            ("user", "slowly", False),
            ("assistant", "One two ", True),
            ("user", "no, this", False),
            ("assistant", "re: no, this", False),
        ]
        assert turns_of(clerk.model.requests[-1]) == [(m.role, m.text) for m in thread[:3]]
        await test.advance(run, timedelta(days=3))
        assert (await test.result(run)).usage["requests"] == 2
        await test.feedback(run, thread[-1].id, good=False, note="Curt.")
        assert (await test.messages(run))[-1].feedback.note == "Curt."
        await test.memory.forget("ada")
        assert await test.database.read(erasures.export, "ada") == {}


async def test_stop_keeps_what_was_sent_and_with_nothing_to_stop_does_nothing(desk, clerk, write, tmp_path, run):
    async with desk("slowly") as test:
        await first_delta(test, run)
        await test.stop(run)
        assert (await test.settle(run)).states == ["reply"]
        await test.stop(run)
        await write(test, "hello")
        assert [text for _, text in await said(test, run)] == ["slowly", "One two ", "hello", "re: hello"]
        assert (await test.status(run))["refused"] == []
        events = [event async for event in test.events(run, follow=False, deltas=True)]
        streamed = [
            event.details.get("text", event.kind) for event in events if event.kind in ("delta", "reset", "stopped")
        ]
        assert streamed == ["One two ", "stopped", "re: hello"]
        history = await test.temporal.get_workflow_handle(run).fetch_history()
    await replayer(["example"], tmp_path).replay_workflow(history)


async def test_a_cancel_keeps_what_was_sent(desk, clerk, run):
    async with desk("slowly") as test:
        await first_delta(test, run)
        await test.cancel(run)
        await test.result(run)
        assert await said(test, run) == [("ada", "slowly"), ("front", "One two ")]


async def test_a_burst_that_a_task_holds_up_is_taken_at_once_and_gets_one_answer(serve):
    release, screened = asyncio.Event(), []

    async def screen(text: str, everything: list[str]) -> str:
        screened.append((text, everything))
        await release.wait()
        return "fine"

    states = {
        "agent": Agent("Help.", output=str, history=TALK, then="reply"),
        "reply": Wait(Message, live=True, timeout=timedelta(days=1), on_timeout=END, then="screen"),
        "screen": Task(screen, sees=["reply.text", "reply[*].text"], effect="none", then="agent"),
    }
    async with serve(pipeline(states), model := ScriptedModel(agent="Yes.")) as test:
        await test.settle(run := await test.start("example", ADA))
        await test.send(run, {"text": "a"})
        while not screened:
            await asyncio.sleep(0.02)
        for text in "bc":
            await test.send(run, {"text": text})
        while len(await test.messages(run)) < 5:
            await asyncio.sleep(0.02)
        release.set()
        await test.settle(run)
    assert screened == [("a", ["a"]), ("c", ["a", "b", "c"])]
    assert [[turn.text for turn in request.turns] for request in model.requests[1:]] == [["hello", "Yes.", *"abc"]]


async def test_a_call_that_was_made_finishes_and_the_next_request_has_its_result(desk, shop, clerk, run):
    shop.paying = asyncio.Event()
    async with desk("refund 20") as test:
        while not shop.paid:
            await asyncio.sleep(0.02)
        await test.send(run, {"text": "thanks"})
        while len(await test.messages(run)) < 2:
            await asyncio.sleep(0.02)
        shop.paying.set()
        await test.settle(run)
        assert await said(test, run) == [("ada", "refund 20"), ("ada", "thanks"), ("billing", "re: thanks")]
    assert turns_of(clerk.model.requests[-1])[-2:] == [("tool", "refunded 20"), ("user", "thanks")]
    assert shop.paid == [("ada", 20)]


async def test_a_message_does_not_cancel_a_review_and_the_reviewer_is_shown_it(serve):
    states = {"agent": Agent("Help.", output=str, history=TALK, review=Review(), then="reply"), "reply": LIVE}
    async with serve(pipeline(states), model := ScriptedModel(agent=["Draft.", "Better."])) as test:
        first = await test.review(run := await test.start("example", ADA))
        await test.send(run, {"text": "wait"})
        review = await test.review(run)
        assert (review.id, [message.text for message in review.unread]) == (first.id, ["wait"])
        await test.decide(review.id, "reject", by="sam", note="Read the last message.")
        assert (await test.review(run)).unread == []
    assert "wait" in model.requests[-1].text
    assert "Read the last message." in model.requests[-1].text


async def test_a_flood_is_slowed_down_and_then_parks_with_every_message_kept(desk, clerk, run):
    async with desk("slowly", machine={"budget": Budget(steps=12)}) as test:
        await first_delta(test, run)
        sent = 1
        while (await test.get_run(run)).status != "parked":
            await test.send(run, {"text": f"slowly {sent}"})
            sent += 1
            await asyncio.sleep(0.1)
        await test.settle(run)
        thread = await test.messages(run)
    in_the_flood = clerk.model.requests[1:]  # The opening message has an allowance of its own.
    assert len(in_the_flood) <= 6 < sent  # Each costs two steps: the Wait's and the agent's.
    assert sum(message.role == "user" for message in thread) == sent
    assert [message.text for message in thread if message.author == "system"] == [turns.PARKED]


async def test_a_parked_chat_keeps_messages_and_staff_can_take_over(desk, clerk, write, run):
    clerk.model.replies["front"] = [CallError("key_refused", "Secret.", transient=False), clerk]
    async with desk("hello") as test:
        await test.settle(run)
        assert (await write(test, "anyone?")).status == "parked"
        await test.take_over(run, by="sam")
        await test.say(run, "Here.", by="sam")
        await test.hand_back(run, by="sam")
        assert (await test.settle(run)).status == "waiting"
        await write(test, "thanks")
        thread = await said(test, run)
    assert thread[1:] == [
        ("system", turns.PARKED),
        ("ada", "anyone?"),
        ("sam", "Here."),
        ("ada", "thanks"),
        ("front", "re: thanks"),
    ]


@pytest.mark.parametrize("on_failure", ["park", "skip"])
async def test_a_message_that_the_provider_refuses_is_left_out_and_the_chat_goes_on(serve, on_failure):
    def reply(request):
        return CallError("model_refused", "filter", transient=False) if "BAD" in request.text else "Fine."

    async with serve(chat(on_failure=on_failure), ScriptedModel(agent=reply)) as test:
        thread, _ = await test.chat("example", ["hi", "BAD", "and now?"], user="ada")
    refusal = [turns.REFUSALS["model_refused"]] if on_failure == "park" else []
    assert [message.text for message in thread] == ["hi", "Fine.", "BAD", *refusal, "and now?", "Fine."]


async def test_a_message_stops_a_fallback_model_and_the_main_one_is_asked_next(serve, model_server, write, run):
    def answer(asked):
        if "never mind" in asked.text:
            return Raw(text="Fine.")
        if asked.model == "main":
            return Raw(503)
        is_over.wait(30)
        return Raw(text="Too late.")

    model_server.answer, is_over = answer, threading.Event()
    agent = Agent("Help.", output=str, history=TALK, stream=True, attempts=1, then="reply")
    models = {"model": "openai-chat:main", "fallback_model": "openai-chat:spare"}
    async with serve(pipeline({"agent": agent, "reply": LIVE}), settings=models) as test:
        await test.start("example", ADA, id=run)
        await until(lambda: len(model_server.asked) >= 2)
        await write(test, "never mind")
        thread = await test.messages(run)
        is_over.set()
    assert [message.text for message in thread] == ["hello", "never mind", "Fine."]
    assert [asked.model for asked in model_server.asked] == ["main", "spare", "main"]


async def test_a_draft_that_breaks_a_requirement_is_not_said_by_being_stopped(serve, clerk, write, run):
    agent = Agent("Help.", output=str, history=TALK, stream=True, reads=["*"], enforce=True, then="reply")
    application = Application([pipeline({"agent": agent, "reply": LIVE})], schema=SCHEMA)
    async with serve(application, model := ScriptedModel(agent=clerk)) as test:
        await test.memory.set("ada", "style.banned_word", "two")
        await test.start("example", {"user": "ada", "text": "slowly"}, id=run)
        await asyncio.wait_for(clerk.is_writing.wait(), 30)
        await write(test, "hello")
        thread = await test.messages(run)
        deltas = [e.details["text"] async for e in test.events(run, follow=False, deltas=True) if e.kind == "delta"]
    assert [message.text for message in thread] == ["slowly", "hello", "re: hello"]
    assert deltas == ["re: hello"]
    assert "One two" not in model.requests[-1].text


async def test_every_message_of_a_burst_is_learned_from_once(deployment):
    agent = Agent("Help.", output=str, history=TALK, writes=["other"], learns=["reply.text?"], then="reply")
    application = Application([pipeline({"agent": agent, "reply": LIVE})])
    model = ScriptedModel(agent="Noted.", preferences={"preferences": []})
    async with deployment.worker(application, model) as test:
        await test.settle(run := await test.start("example", ADA))
    async with deployment.client() as client:
        for text in ("I always want short answers.", "I never eat fish.", "I prefer the train."):
            await client.send(run, {"text": text})
    async with deployment.worker(application, model) as test:
        await test.settle(run)
        await test.send(run, {"text": "I like tea."})
        await test.settle(run)
    read = " ".join(prompt.partition("Sentences:")[2] for prompt in model.prompts("preferences"))
    assert [read.count(word) for word in ("short answers", "eat fish", "the train", "like tea")] == [1] * 4


class Callback(BaseModel):
    text: str


async def test_a_wait_outside_the_thread_gets_none_of_an_end_users_words(serve, run):
    states = {
        "agent": Agent("Help.", output=str, history=TALK, then="bank"),
        "bank": Wait(Callback, then="reply"),
        "reply": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="agent"),
    }
    async with serve(pipeline(states), ScriptedModel(agent="Pay.")) as test:
        await test.chat("example", ["hi", "I have paid"], id=run)
        assert (await test.settle(run)).states == ["bank"]
        await signal(test, run, "message", {"text": "receipt 7"})
        await test.settle(run)
        assert [text for _, text in await said(test, run)] == ["hi", "Pay.", "I have paid", "Pay."]
