"""Reading what models really write."""

import json

import pytest
from pydantic import BaseModel, Field

from batonpass import END, Agent, InputError, Review, Tool
from batonpass.models import schemas
from batonpass.models.answers import read_json
from batonpass.models.base import Reply
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.pipelines import ADA, OK, Answer, pipeline

TRICKY = {"text": "Close with </think> or ```json {}```."}


@pytest.mark.parametrize("answer", [OK, TRICKY])
@pytest.mark.parametrize(
    "form",
    [
        "%s",
        "```json\n%s\n```",
        "Here is {the} answer:\n```json\n%s\n```\nAnything {else}?",
        "```\n%s",
        "They want {a} thing.</think>\n%s",
        "<think>Maybe ```{}```?</think>Sure:\n```JSON\n%s\n```",
        "Sure! %s Hope that helps.",
    ],
)
def test_json_is_found_among_prose_and_reasoning(form, answer):
    assert read_json(form % json.dumps(answer)) == answer


@pytest.mark.parametrize(
    "text",
    [
        "```" + "\n" * 100_000 + "{",
        '{"a": {"b": 1}, "c": "cut',
        '```json\n{"a": "```{}```", "c": "cut',
        '{"a": 1} {"a": 2}',
        "{" * 100_000,
        "",
    ],
    ids=lambda text: text[:12],
)
def test_no_part_of_a_broken_answer_passes_for_the_whole(text):
    with pytest.raises(InputError, match="not JSON"):
        read_json(text)


class Line(BaseModel):
    count: int = 1
    note: str | None = "none"


class Order(BaseModel):
    lines: list[Line] = []
    by_name: dict[str, Line | None] = {}


def test_null_stands_for_a_default_at_any_depth_unless_null_is_a_value():
    schema, nulls = Order.model_json_schema(), {"count": None, "note": None}
    assert schemas.all_required(schema)["$defs"]["Line"]["required"] == ["count", "note"]
    read = schemas.with_defaults({"lines": [nulls], "by_name": {"a": nulls, "b": None}}, schema)
    assert read == {"lines": [{"note": None}], "by_name": {"a": {"note": None}, "b": None}}


class Rated(BaseModel):
    confidence: int = Field(ge=1, le=5)


@pytest.mark.parametrize(("own", "ours", "status"), [(1, None, "review"), (1, 0.2, "review"), (5, 0.9, "done")])
async def test_an_outputs_own_confidence_is_not_the_models(serve, own, ours, status):
    model = ScriptedModel(rater={"confidence": own, "confidence_in_answer": ours})
    async with serve(
        pipeline({"rater": Agent("Rate.", output=Rated, review=Review(below=0.7), then=END)}), model
    ) as test:
        assert (await test.settle(await test.start("example", ADA))).status == status
    assert model.requests[0].schema["required"] == ["confidence", "confidence_in_answer"]


def count(item: str = "all") -> str:
    return f"many of {item}"


async def test_ids_are_made_unique_and_null_is_no_arguments(serve):
    calls = ToolCall("count", {"item": "tea"}, "x"), ToolCall("count", {"item": "jam"}, "x"), ToolCall("count", "null")
    model = ScriptedModel(clerk=[Reply(text="One moment.", calls=calls), ToolCall("count", None, "x"), OK])
    clerk = Agent("Count.", output=Answer, tools=[Tool(count, effect="none")], then=END)
    async with serve(pipeline({"clerk": clerk}), model) as test:
        await test.result(await test.start("example", ADA))
    results = {turn.calls[0].id: turn.text.strip('"') for turn in model.requests[-1].turns if turn.role == "tool"}
    assert list(results.values()) == ["many of tea", "many of jam", "many of all", "many of all"]
    assert model.requests[-1].turns[1].text == "One moment."
