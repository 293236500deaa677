"""Whatever is within the documented limits runs, however it adds up."""

import re

import pytest
from hypothesis import HealthCheck, example, given, settings, strategies as st
from pydantic import BaseModel

from batonpass import END, Agent, Parallel, Review, Task, Tool
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.pipelines import ADA, OK, Answer, history, pipeline


class Order(BaseModel):
    items: list[int]
    unit: str
    size: int


def make(order: Order) -> str:
    return order.unit * order.size


def measure(parts: list[Answer]) -> int:
    return sum(len(part.text) for part in parts)


@settings(max_examples=2, suppress_health_check=list(HealthCheck))
@given(
    sources=st.integers(1, 12),
    unit=st.sampled_from(["a", "语", "🙂", '"']),
    size=st.integers(1, 16_000),
    instructions=st.integers(1, 300_000),
    items=st.integers(1, 60),
    answer=st.integers(1, 40_000),
    history_events=st.sampled_from([40, 4000]),
)
@example(sources=6, unit="a", size=15_000, instructions=90_000, items=50, answer=1, history_events=4000)
@example(sources=1, unit="a", size=1, instructions=1, items=17, answer=1_000_000, history_events=4000)
async def test_any_fan_out_within_the_limits_is_done(
    serve, sources, unit, size, instructions, items, answer, history_events
):
    names = [f"source{n}" for n in range(sources)]
    states = {
        name: Task(make, sees=["input"], effect="none", then=then)
        for name, then in zip(names, [*names[1:], "all"], strict=True)
    }
    branch = Agent("x" * instructions, output=Answer, sees=["item", *names], prompt_tokens=10**6)
    states["all"] = Parallel({"one": branch}, each="input.items", limit=50, then="total")
    states["total"] = Task(measure, sees=["all"], effect="none", then=END)
    model = ScriptedModel(one={"text": unit * answer})
    async with serve(pipeline(states, input=Order), model, settings={"history_events": history_events}) as test:
        run = await test.start("example", ADA | {"items": list(range(items)), "unit": unit, "size": size})
        assert (await test.result(run)).output == items * answer


async def test_a_long_note_reaches_every_branch_of_a_wide_parallel(serve):
    states = {
        "all": Parallel({"one": Agent("Go.", output=Answer, sees=["item"])}, each="input.items", limit=50, then="last"),
        "last": Agent("End.", output=Answer, review=Review(rejected="all"), then=END),
    }
    async with serve(
        pipeline(states), model := ScriptedModel(one=OK, last=OK), settings={"history_events": 300}
    ) as test:
        run = await test.start("example", {"user": "🙂" * 200, "items": ["x"] * 50})
        await test.decide((await test.review(run)).id, "reject", by="sam", note="语" * 10_000)
        await test.decide((await test.review(run)).id, "approve", by="sam")
        assert (await test.result(run)).status == "done"
        assert max(event.ByteSize() for event in await history(test, run)) < 1_000_000
    assert sum("语" * 10_000 in prompt for prompt in model.prompts("one")) == 50


@pytest.mark.parametrize("length", [100, 120_000])
async def test_only_a_result_that_was_cut_can_be_read_on(serve, length):
    def fetch() -> str:
        return "word " * (length // 5) + "the end"

    def reader(request):
        if len(request.turns) == 1:
            return ToolCall("fetch", {})
        more = re.search(r"read_result\(call=(\d+), start=(\d+)\)", request.turns[-1].text)
        return ToolCall("read_result", {"call": int(more[1]), "start": int(more[2])}) if more else OK

    states = {"reader": Agent("Read.", output=Answer, tools=[Tool(fetch, effect="none")], then=END)}
    async with serve(pipeline(states), model := ScriptedModel(reader=reader)) as test:
        assert (await test.result(await test.start("example", ADA))).status == "done"
    assert model.requests[-1].turns[-1].text.endswith("the end")
    offered = [[tool.name for tool in request.tools] for request in model.requests]
    assert offered[:2] == [["fetch"], ["fetch", "read_result"] if length > 100 else ["fetch"]]
