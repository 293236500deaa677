"""What an agent sees reaches its model whole, or somebody is told."""

from datetime import timedelta

import pytest
from pydantic import BaseModel

from batonpass import END, Agent, File, History, Message, Review, Task, Tool, Wait
from batonpass.memory.working import tokens
from batonpass.models.base import CallError
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.pipelines import ADA, OK, Answer, pipeline

CLAUSE = "The penalty is two million."
FILLER = "The parties agree to the usual terms. " * 2000
CONTRACT = FILLER + CLAUSE + FILLER


class Upload(BaseModel):
    file: File


def judging(output=Answer, **options):
    return pipeline({"lawyer": Agent("Find the penalty.", output=output, sees=["input.text"], then=END, **options)})


def with_a_context_of(limit, *replies):
    left = list(replies)

    def reply(request):
        if tokens(request.text) > limit:
            return CallError("request_too_large", "The prompt is too long.", transient=False)
        return left.pop(0)

    return ScriptedModel(lawyer=reply)


def fetch() -> str:
    return "Case law. " * 50_000


async def test_a_long_input_reaches_the_model_whole_and_a_long_result_is_still_cut(serve):
    model = ScriptedModel(lawyer=[ToolCall("fetch", {}), OK])
    async with serve(judging(tools=[Tool(fetch, effect="none")]), model) as test:
        result = await test.result(await test.start("example", ADA | {"text": CONTRACT}))
    assert (result.status, result.degraded) == ("done", [])
    assert [CONTRACT in request.text for request in model.requests] == [True, True]
    assert 10_000 < tokens(model.requests[1].turns[-1].text) < 16_000


async def test_a_result_gives_way_to_an_input_that_the_model_can_take(serve):
    model = with_a_context_of(50_000, ToolCall("fetch", {}), OK)
    async with serve(judging(tools=[Tool(fetch, effect="none")]), model) as test:
        result = await test.result(await test.start("example", ADA | {"text": CONTRACT}))
    assert (result.degraded, len(model.requests)) == ([], 3)
    assert CONTRACT in model.requests[-1].text


async def test_a_childs_cut_is_listed_by_its_parent(serve):
    lawyer = Agent("Find the penalty.", output=Answer, prompt_tokens=4000, then=END)
    child = pipeline({"lawyer": lawyer}, name="child")
    async with serve(pipeline({"check": Task(child, sees=["input"], then=END)}), ScriptedModel(lawyer=OK)) as test:
        assert (await test.result(await test.start("example", ADA | {"text": CONTRACT}))).degraded == ["check"]


@pytest.mark.parametrize(
    "options", [{}, {"history": History(user=["input"], assistant=["lawyer"])}], ids=["seen", "in a message"]
)
async def test_a_long_file_reaches_the_model_whole(serve, options):
    reading = pipeline({"lawyer": Agent("Find the penalty.", output=Answer, then=END, **options)}, input=Upload)
    async with serve(reading, model := ScriptedModel(lawyer=OK)) as test:
        await test.result(await test.start("example", ADA | {"file": File.of("contract.txt", CONTRACT.encode())}))
    assert CLAUSE in model.prompts("lawyer")[0]


@pytest.mark.parametrize("settings", [{}, {"model": "local"}], ids=["refused by its provider", "known to be small"])
async def test_an_output_from_part_of_the_input_waits_for_a_person_who_is_told(serve, settings):
    review = Review(below=0.5, deadline=timedelta(days=1), on_deadline="approve")
    async with serve(judging(review=review), model := with_a_context_of(8000, OK), settings=settings) as test:
        run = await test.start("example", ADA | {"text": CONTRACT})
        assert "could not take all of its input: input.text lost its middle" in (await test.review(run)).reason
        assert (await test.advance(run, timedelta(days=1))).cause == "review_deadline"
        await test.retry(run)
        await test.decide((await test.review(run)).id, "approve", by="sam")
        assert (await test.result(run)).degraded == ["lawyer"]
    assert len(model.requests) == (1 if settings else 4)


async def test_an_agent_that_saw_part_of_its_input_neither_acts_nor_streams(serve):
    signed = []

    def sign() -> None:
        signed.append(True)

    model = with_a_context_of(30_000, ToolCall("sign", {}), "No penalty clause.")
    async with serve(judging(str, tools=[sign], stream=True), model) as test:
        assert (await test.review(await test.start("example", ADA | {"text": CONTRACT}))).kind == "output"
    assert signed == []
    assert model.requests[-1].on_text is None


async def test_with_a_budget_of_its_own_the_cut_is_listed(serve):
    async with serve(judging(prompt_tokens=4000), model := ScriptedModel(lawyer=OK)) as test:
        result = await test.result(run := await test.start("example", ADA | {"text": CONTRACT}))
        [how] = [event.details["how"] async for event in test.events(run) if event.kind == "degraded"]
    assert (result.status, result.degraded) == ("done", ["lawyer"])
    assert "input.text lost its middle" in how
    assert tokens(model.requests[0].text) <= 4000


def chat(**options):
    thread = History(user=["input.text", "reply.text"], assistant=["front", "agent"])
    return pipeline(
        {
            "front": Agent("Greet.", output=str, history=thread, then="agent", **options),
            "agent": Agent("Help.", output=str, history=thread, then="reply", **options),
            "reply": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="front"),
        }
    )


def message_of(size):
    return "Blue chairs. " * int(size * 3.5 / 13)


@pytest.mark.parametrize("size", [3173, 3950])
async def test_a_message_that_is_accepted_reaches_each_agent_whole(serve, size):
    model, text = ScriptedModel(front="Welcome. " * 300, agent="Noted."), message_of(size)
    async with serve(chat(prompt_tokens=4000), model) as test:
        await test.settle(await test.start("example", ADA | {"text": text}, message={"text": text.upper()}))
    assert [text in request.text for request in model.requests[:2]] == [True, True]
    assert [text.upper() in request.text for request in model.requests[2:]] == [True, True]
    assert max(tokens(request.text) for request in model.requests) <= 4000


@pytest.mark.parametrize(
    ("options", "settings", "size"),
    [({"prompt_tokens": 4000}, {}, 4000), ({}, {}, 33_000), ({}, {"model": "local"}, 7000)],
)
async def test_a_message_that_cannot_be_sent_whole_is_refused_even_if_it_is_the_first(serve, options, settings, size):
    model, text = ScriptedModel(front="Welcome.", agent="Noted."), message_of(size)
    async with serve(chat(**options), model, settings=settings) as test:
        first = await test.result(await test.start("example", ADA | {"text": text}))
        await test.settle(later := await test.start("example", ADA, message={"text": text}))
        [refusal] = (await test.status(later))["refused"]
    assert first.status == "failed"
    assert all("the message is too long: about" in reason for reason in (first.reason, refusal["reason"]))
    assert not any("chairs" in request.text for request in model.requests)
