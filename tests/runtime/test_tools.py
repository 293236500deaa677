"""Agents that call activities."""

import json
from typing import Annotated

import pytest
from annotated_types import Le
from pydantic import Field, conint
from typing_extensions import Doc

from batonpass import END, Agent, Application, MachineError, Review, Task, Tool
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.model_server import Raw
from tests.support.pipelines import ADA, OK, Answer, history, pipeline


class Shop:
    def __init__(self):
        self.calls = []

    async def stock(self, item: str) -> int:
        """How many of an item there are."""
        self.calls.append(("stock", item))
        if item == "broken":
            raise OSError("the warehouse is down")
        return 41

    async def refund(self, amount: int) -> str:
        self.calls.append(("refund", amount))
        return f"refunded {amount}"


def shopping(shop, **options):
    tools = [Tool(Shop.stock, effect="none", attempts=1), Tool(Shop.refund, approve=Review())]
    return Application(
        [pipeline({"clerk": Agent("Help.", output=Answer, tools=tools, then=END, **options)})], activities=[shop]
    )


STOCK = ToolCall("stock", {"item": "tea"})


def refund(amount):
    return ToolCall("refund", {"amount": amount})


async def test_a_retry_of_the_model_call_does_not_repeat_the_tool(serve):
    shop, model = Shop(), ScriptedModel(clerk=[STOCK, ConnectionError("down"), "garbage", OK])
    async with serve(shopping(shop), model) as test:
        run = await test.start("example", ADA)
        assert (await test.result(run)).output == OK
        assert b'"clerk.stock"' in [event.user_metadata.summary.data for event in await history(test, run)]
    assert shop.calls == [("stock", "tea")]
    assert "41" in model.prompts("clerk")[-1]


async def test_a_call_that_cannot_be_made_is_answered_with_the_reason(serve):
    wrong = (
        ToolCall("stok", {}),
        ToolCall("stock", {"item": 1}),
        ToolCall("stock", "{"),
        ToolCall("stock", {"item": "broken"}),
    )
    shop, model = Shop(), ScriptedModel(clerk=[wrong, OK])
    async with serve(shopping(shop), model) as test:
        assert (await test.result(await test.start("example", ADA))).degraded == ["clerk.stock"]
    assert shop.calls == [("stock", "broken")]
    for reason in ("Did you mean 'stock'", "item: Input should be", "not JSON", "the warehouse is down"):
        assert reason in model.prompts("clerk")[1]


async def test_approvals_are_decided_one_by_one_and_never_asked_twice(serve):
    asked = [(refund(10), refund(20), refund(30)), (refund(20), refund(30)), OK]
    shop, model = Shop(), ScriptedModel(clerk=asked)
    async with serve(shopping(shop), model) as test:
        run = await test.start("example", ADA)
        while len(await test.reviews()) < 3:
            await test.settle(run)
        reviews = {review.output["amount"]: review.id for review in await test.reviews()}
        await test.decide(reviews[10], "approve", by="sam")
        await test.decide(reviews[20], "reject", by="sam", note="Not owed.")
        await test.settle(run)
        assert shop.calls == [("refund", 10)]
        await test.decide(reviews[30], "edit", by="sam", output={"amount": 25})
        assert (await test.result(run)).status == "done"
    assert shop.calls == [("refund", 10), ("refund", 25)]
    assert model.prompts("clerk")[-1].count("Not owed.") == model.prompts("clerk")[-1].count("refunded 25") == 2


async def test_a_tool_loop_is_bounded(serve):
    shop, model = Shop(), ScriptedModel(clerk=STOCK)
    async with serve(shopping(shop, max_calls=3), model) as test:
        assert (await test.settle(await test.start("example", ADA))).cause == "invalid_output"
    assert len(shop.calls) == 3
    assert model.requests[-1].tools == ()


async def test_tools_work_over_a_providers_protocol(serve, model_server):
    call = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": json.dumps({"item": "tea"})}}
    model_server.answer = lambda asked: OK if "41" in asked.text else Raw(tool_calls=[call], finish_reason="tool_calls")
    async with serve(shopping(Shop()), settings={"model": "openai-chat:main"}) as test:
        assert (await test.result(await test.start("example", ADA))).output == OK
    assert model_server.asked[0].body["tools"][0]["function"]["description"] == "How many of an item there are."
    assert model_server.asked[1].body["messages"][-1] == {"role": "tool", "tool_call_id": "c1", "content": "41"}


async def test_a_rehearsal_calls_no_tool_that_has_an_effect(serve):
    shop = Shop()
    async with serve(shopping(shop), ScriptedModel(clerk=[OK, (STOCK, refund(5)), OK])) as test:
        await test.result(run := await test.start("example", ADA))
        assert (await test.result(await test.rerun(run, "clerk"))).status == "done"
    assert shop.calls == [("stock", "tea")]


async def reboot() -> str:
    return "rebooted"


async def test_rejecting_a_tool_with_no_parameters_goes_back_to_its_agent(serve):
    clerk = Agent("Help.", output=Answer, tools=[Tool(reboot, approve=Review())], then=END)
    async with serve(pipeline({"clerk": clerk}), model := ScriptedModel(clerk=[ToolCall("reboot", {}), OK])) as test:
        review = await test.review(run := await test.start("example", ADA))
        await test.decide(review.id, "reject", by="sam", note="Not by day.")
        assert (await test.result(run)).output == OK
        assert "Not by day." in model.prompts("clerk")[-1]


def as_a_default(nights: int = Field(2, le=7, description="How long")) -> int:
    return nights


def annotated(nights: Annotated[int, Field(le=7, description="How long")] = 2) -> int:
    return nights


def all_in_one(nights: Annotated[int, Field(default=2, le=7, description="How long")]) -> int:
    return nights


def with_a_factory(nights: Annotated[int, Le(7), "How long"] = Field(default_factory=lambda: 2)) -> int:
    return nights


def with_a_doc(*, nights: Annotated[conint(le=7), Doc("How long")] = 2) -> int:
    return nights


def with_an_alias(nights: int = Field(2, le=7, description="How long", alias="n")) -> int:
    return nights


@pytest.mark.parametrize("book", [as_a_default, annotated, all_in_one, with_a_factory, with_a_doc, with_an_alias])
async def test_each_usual_way_to_describe_and_limit_a_parameter_works(serve, book):
    calls = tuple(ToolCall(book.__name__, given) for given in ({"nights": 9}, {}, {"nights": 7}))
    states = {
        "clerk": Agent("Book.", output=Answer, tools=[Tool(book, effect="none")], then="book"),
        "book": Task(book, effect="none", then=END),
    }
    async with serve(pipeline(states), model := ScriptedModel(clerk=[calls, OK])) as test:
        assert (await test.result(await test.start("example", ADA))).output == 2
    over, left_out, at_the_limit = (turn.text for turn in model.requests[1].turns if turn.role == "tool")
    assert "nights: Input should be less than or equal to 7" in over
    assert (left_out, at_the_limit) == ("2", "7")
    [tool] = model.requests[0].tools
    assert tool.parameters["properties"]["nights"].items() >= {"description": "How long", "maximum": 7}.items()


async def test_a_described_parameter_with_no_default_is_required(serve):
    def book(nights: int = Field(description="How long")) -> int: ...

    with pytest.raises(MachineError, match="does not take the 0 argument"):
        pipeline({"book": Task(book, then=END)})
    model = ScriptedModel(clerk=[ToolCall("book", {}), OK])
    async with serve(pipeline({"clerk": Agent("Book.", output=Answer, tools=[book], then=END)}), model) as test:
        await test.result(await test.start("example", ADA))
    assert "nights: Field required" in model.requests[1].turns[-1].text
