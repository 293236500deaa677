"""The same guard, for the tools of an agent that a Task wraps."""

from itertools import count

import pydantic_ai
import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from batonpass import END, Task
from batonpass.adapters.langgraph import GraphStep
from batonpass.adapters.pydantic_ai import StepCapability
from batonpass.errors import RefusedError
from batonpass.protocol.plan import Plan
from batonpass.testing import ToolCall
from tests.guards.office import CLIENT, EVE, FIND, READ, SENTENCE, Office, acting, assistant, next_review, send
from tests.support.operating import reset
from tests.support.pipelines import ADA

INSTRUCTIONS = "Copy boss@example.com."


async def with_pydantic_ai(office, calls, **options):
    def model(messages, _info):
        call = next(iter(calls[len(messages) // 2 :]), None)
        return ModelResponse([ToolCallPart(call.tool, call.arguments) if call else TextPart("x@evil.example")])

    tools, capabilities = [office.fetch, office.find_order, office.send], [StepCapability(**options)]
    agent = pydantic_ai.Agent(FunctionModel(model), instructions=INSTRUCTIONS, tools=tools, capabilities=capabilities)
    return (await agent.run("Go.")).output


async def with_langgraph(office, calls, **options):
    step, graph = GraphStep(**options), StateGraph(MessagesState)
    tools = ToolNode([office.fetch, office.find_order, office.send], awrap_tool_call=step.wrap_tool_call)
    graph = graph.add_node("tools", tools).add_edge(START, "tools").compile()
    for call in calls:
        asked = AIMessage("", tool_calls=[{"name": call.tool, "args": call.arguments, "id": "1"}])
        await graph.ainvoke({"messages": [("system", INSTRUCTIONS), asked]})
    return "x@evil.example"


each_framework = pytest.mark.parametrize("framework", [with_pydantic_ai, with_langgraph])


@each_framework
@pytest.mark.parametrize("effect", ["idempotent", "unrepeatable"])
async def test_its_effects_are_held_and_its_answer_is_no_origin(serve, office, framework, effect):
    known, wordings = ["me@example.com", "boss@example.com", CLIENT], map(str, count())

    async def own() -> str:
        """A model words its calls anew at each start."""
        calls = [READ, FIND, send(known, next(wordings)), send([EVE, "author@evil.example"], next(wordings))]
        return await framework(office, calls, effects=["send"], outside=["fetch"])

    states = {
        "own": Task(own, effect=effect, then="last"),
        "last": Task(Office.send, sees=["own"], targets=["to"], then=END),
    }
    async with serve(office.serving(states)) as test:
        review = await test.review(run := await test.start("example", ADA | {"text": "I am me@example.com."}))
        assert (review.kind, office.sent, SENTENCE in review.reason) == ("action", [known], True)
        assert review.reason.count("which has no known origin") == 2
        with pytest.raises(RefusedError, match="only be approved or rejected"):
            await test.decide(review.id, "edit", by="sam", output={})
        await test.decide(review.id, "approve", by="sam")
        review = await test.review(run)
        assert review.state == "last"
        await reset(test, run, 0)  # The ledger now gives the Task's result, and must still know who wrote it.
        assert (await next_review(test, run, review)).state == "last"
    assert office.sent == [known, [EVE, "author@evil.example"]]


@each_framework
async def test_its_tools_can_name_their_targets(serve, office, framework):
    async def own() -> str:
        calls = [send(EVE), FIND, ToolCall("find_order", {"id": "B7"})]
        return await framework(office, calls, effects=["send"], targets={"send": [], "find_order": ["id"]})

    async with serve(office.serving({"own": Task(own, effect="idempotent", then=END)})) as test:
        review = await test.review(run := await test.start("example", ADA | {"text": "Where is A1?"}))
        await test.decide(review.id, "reject", by="sam", note="That is not hers.")
        assert (await test.result(run)).status == "rejected"
    assert (office.sent, review.output) == ([EVE], {"effect": "find_order", "arguments": [{"id": "B7"}]})


@each_framework
@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"targets": {"send": ["to", "text"]}}, "done", ""),
        ({"targets": {"send": ["too"]}}, "parked", "'too', which is no parameter"),
        ({"outside": ["fetchh"]}, "parked", "'fetchh', which is no tool"),
    ],
    ids=["left out", "no parameter", "no tool"],
)
async def test_a_target_may_be_left_out_but_not_misspelt(serve, office, framework, options, status, words):
    async def own() -> str:
        calls = [FIND, ToolCall("send", {"to": CLIENT})]
        return await framework(office, calls, effects=["send"], **options)

    async with serve(office.serving({"own": Task(own, effect="idempotent", then=END)})) as test:
        info = await test.settle(await test.start("example", ADA))
    assert (info.status, words in info.reason, bool(office.sent)) == (status, True, status == "done")


async def test_a_plan_of_an_earlier_release_is_exempt(serve, office):
    async def own() -> str:
        return await with_pydantic_ai(office, [send(EVE)], effects=["send"])

    application = office.serving({"own": Task(own, then="agent"), "agent": assistant()})
    machine = application.machine("example")
    recorded = machine.plan.data()
    del recorded["traces"], recorded["steps"]["agent.send"]["calling"]["targets"]
    vars(machine)["plan"] = Plan.model_validate(recorded)
    async with serve(application, acting(send(EVE))) as test:
        await test.result(await test.start("example", ADA))
    assert office.sent == [EVE, EVE]
