"""Wrong and oversized values: nothing hangs, and the reason is named."""

import json
from uuid import uuid4

import pytest
from temporalio.client import WorkflowFailureError

from batonpass import END, Agent, InputError, Review, Task
from batonpass.testing import ScriptedModel
from tests.support.content import BRIEF, script
from tests.support.pipelines import ADA, OK, Answer, Ask, history, outcome, pipeline


def length(answer: Answer) -> int:
    return len(answer.text)


def echo(input: Ask) -> dict:
    return {"$stored": input.text}


WRITING = pipeline({"writer": Agent("Write.", output=Answer, reasks=2, then=END)})


@pytest.mark.parametrize(
    ("payloads", "reason"),
    [
        ([], "got 0 payloads"),
        (["a brief"], "got str"),
        ([BRIEF, BRIEF], "got 2 payloads"),
        (["batonpass.resume", {}], "got 2 payloads"),
        ([{"user": "ada"}], "brief: Field required"),
        ([BRIEF | {"brief": 7}], "brief: Input should be a valid string"),
        ([BRIEF | {"brief": "  "}], "brief: String should match"),
        ([{"brief": "x"}], "user: is missing"),
        ([BRIEF | {"user": "x" * 3000}], "user: must be at most 200"),
        ([BRIEF | {"conversaton": "x"}], "Did you mean 'conversation'"),
        ([BRIEF | {"brief": "a\0b"}], "brief holds a NUL"),
        ([BRIEF | {"brief": json.loads("[" * 500 + "]" * 500)}], "nested deeper than the limit of 64"),
    ],
)
async def test_wrong_input_fails_the_run_and_names_the_field(content, payloads, reason):
    async with content(script()) as test:
        queue = test.settings.task_queue
        handle = await test.temporal.start_workflow("content", args=payloads, id=uuid4().hex, task_queue=queue)
        with pytest.raises(WorkflowFailureError) as failure:
            await outcome(handle)
        assert reason in str(failure.value.cause)
        assert (await test.result(handle.id)).status == "failed"


async def test_a_wrong_output_is_asked_for_again_with_the_reason(serve):
    model = ScriptedModel(writer=["Sure! Here it is", {"text": 7}, '```json\n{"text": "ok"}\n```'])
    async with serve(WRITING, model) as test:
        assert (await test.result(await test.start("example", ADA))).output == OK
    _, second, third = model.prompts("writer")
    assert "not JSON" in second
    assert "text: Input should be a valid string" in third


@pytest.mark.parametrize(
    "answer", ["[]", '{"text": "\\ud800"}', "[" * 100_000, '{"text": "' + "x" * 17_000_000 + '"}'], ids=range(4)
)
async def test_asking_again_is_bounded(serve, answer):
    async with serve(WRITING, model := ScriptedModel(writer=answer)) as test:
        run = await test.settle(await test.start("example", ADA))
    assert (run.status, run.cause, len(model.requests)) == ("parked", "invalid_output", 3)


async def test_large_values_go_by_reference_and_arrive_whole(serve):
    large = {"text": "é" * 3_000_000}
    states = {
        "writer": Agent("Write.", output=Answer, review=Review(), then="count"),
        "count": Task(length, sees=["writer"], effect="none", then=END),
    }
    async with serve(pipeline(states, result="writer"), model := ScriptedModel(writer=large)) as test:
        run = await test.start("example", ADA | {"text": "y" * 1_000_000})
        review = await test.review(run)
        assert review.output == large
        await test.decide(review.id, "approve", by="sam")
        assert (await test.result(run)).output == large
        outputs = [event.details["output"] async for event in test.events(run) if event.kind == "committed"]
        assert sum(event.ByteSize() for event in (await history(test, run))[1:]) < 50_000
    assert outputs[1] == 3_000_000
    assert "yyyy" in model.prompts("writer")[0]


async def test_a_value_that_looks_like_a_reference_stays_itself(serve):
    async with serve(pipeline({"echo": Task(echo, sees=["input"], effect="none", then=END)})) as test:
        assert (await test.result(await test.start("example", ADA))).output == {"$stored": "hello"}


async def test_input_past_temporals_limit_is_refused_with_the_limit(serve):
    async with serve(WRITING, ScriptedModel()) as test:
        with pytest.raises(InputError, match="limit is 1,900,000"):
            await test.start("example", ADA | {"text": "x" * 2_000_000})
