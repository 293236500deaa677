"""A Task that wraps somebody's own agent gets all that an Agent has."""

import asyncio

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from batonpass import END, Application, Budget, Review, Task, current_step
from batonpass.adapters.langgraph import GraphStep
from batonpass.testing import ScriptedModel
from examples.foreign_agent import Cashier, Checkout
from tests.support.pipelines import ADA, outcome, pipeline
from tests.support.processes import ROOT, kill_tree, wait_for
from workflows.schema import SCHEMA


def serving(state, **options):
    return Application(
        [pipeline({"own": state, "next": Task(finish, effect="none", then=END)}, result="own", **options)],
        schema=SCHEMA,
    )


def finish() -> None: ...


@pytest.mark.parametrize(("effect", "runs"), [("none", 2), ("idempotent", 2), ("unrepeatable", 1)])
async def test_it_learns_is_masked_and_is_asked_again_only_if_that_is_safe(serve, effect, runs):
    seen = []

    async def write(text: str) -> str:
        seen.append((text, [belief.value for belief in current_step().beliefs], current_step().notes))
        return "Plain." if current_step().notes else "Synergy!"

    learned = {"preferences": [{"sentence": 1, "key": "style.banned_word", "value": "synergy", "strength": "firm"}]}
    state = Task(
        write, sees=["input.text"], effect=effect, reads=["style.*"], writes=["style.*"], enforce=True, then="next"
    )
    async with serve(serving(state, trusts=["style.*"]), ScriptedModel(preferences=learned)) as test:
        await test.memory.observe("ada", "account.budget", 48500)
        given = {"text": "We have 48,500.", "conversation": "Never use the word synergy."}
        info = await test.settle(await test.start("example", ADA | given))
    assert (info.status, len(seen)) == ("done" if runs == 2 else "review", runs)
    assert seen[0] == ("We have [withheld].", ["synergy"], ())
    assert all("banned word" in notes[0] for _, _, notes in seen[1:])


async def test_what_it_reports_feeds_the_gate_and_the_budget(serve):
    def write() -> str:
        current_step().report(confidence=0.4, tokens=500, cost=0.25)
        return "Maybe."

    async with serve(serving(Task(write, review=Review(below=0.7), then="next"), budget=Budget(tokens=100))) as test:
        review = await test.review(run := await test.start("example", ADA))
        await test.decide(review.id, "approve", by="sam")
        assert (review.confidence, (await test.settle(run)).cause) == (0.4, "budget")


@pytest.mark.parametrize(("second", "decision", "charged"), [(5, None, [5]), (7, "approve", [5, 7]), (7, "edit", [5])])
async def test_an_effect_inside_it_happens_once_and_a_changed_one_goes_to_a_person(serve, second, decision, charged):
    made, amounts = [], iter([5, second, second])

    def charge(cents: int) -> str:
        made.append(cents)
        return "paid"

    async def pay() -> str:
        try:
            result = await current_step().effect("charge", charge, next(amounts))
        except Exception:
            result = "swallowed"
        if len(made) == 1 and not current_step().notes and not pay.failed:
            pay.failed = True
            raise ConnectionError
        return result

    pay.failed = False
    async with serve(serving(Task(pay, effect="idempotent", then="next"))) as test:
        run = await test.start("example", ADA)
        if decision:
            review = await test.review(run)
            assert review.output == {"effect": "charge", "arguments": [7]}
            await test.decide(review.id, decision, by="sam", **{"output": "paid"} if decision == "edit" else {})
        assert (await test.result(run)).output == "paid"
    assert made == charged


def cashier(messages, info):
    if len(messages) == 1:
        return ModelResponse([ToolCallPart("charge", {"cents": 500})])
    return ModelResponse(
        [ToolCallPart(info.output_tools[0].name, {"text": info.instructions or "Paid.", "confidence": 0.9})]
    )


async def test_a_pydantic_ai_agent_is_briefed_and_counted(serve):
    bank = Cashier(FunctionModel(cashier), lambda *_: "paid")
    async with serve(Application([Checkout], activities=[bank], schema=SCHEMA), ScriptedModel()) as test:
        await test.memory.observe("ada", "style.tone", "wry")
        result = await test.result(await test.start("checkout", ADA | {"request": "A book."}))
    assert "wry" in result.output
    assert result.usage["requests"] == 2


KILLED = """
import os, time
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from batonpass import Application
from examples.foreign_agent import Cashier, Checkout

def model(messages, info):
    if len(messages) == 1:
        return ModelResponse([ToolCallPart("charge", {"cents": 500})])
    if not os.path.exists("asked"):
        open("asked", "w").close()
        time.sleep(600)
    return ModelResponse([ToolCallPart(info.output_tools[0].name, {"text": "Paid.", "confidence": 1})])

def bank(user, cents):
    print(cents, file=open("charges", "a"), flush=True)
    return "paid"

Application([Checkout], activities=[Cashier(FunctionModel(model), bank)]).serve()
"""


async def test_a_card_is_charged_once_when_the_worker_is_killed_after_the_charge(project, temporal):
    (script := project.folder / "cashier.py").write_text(KILLED)
    address = temporal.service_client.config.target_host
    project.environment |= {"TEMPORAL_ADDRESS": address, "BATONPASS_TASK_QUEUE": "cashier", "PYTHONPATH": str(ROOT)}
    worker = project.spawn(script)
    run = await temporal.start_workflow("checkout", ADA | {"request": "A book."}, id="checkout", task_queue="cashier")
    await asyncio.to_thread(wait_for, (project.folder / "asked").exists)
    kill_tree(worker)
    project.spawn(script)
    assert (await outcome(run))["output"] == "Paid."
    assert (project.folder / "charges").read_text() == "500\n"


async def test_a_langgraph_agent_reports_usage_and_charges_once(serve):
    made = []

    def charge(cents: int) -> str:
        """Charge the card."""
        made.append(cents)
        return "paid"

    async def pay() -> str:
        step, usage = GraphStep(effects=["charge"]), {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
        call = {"name": "charge", "args": {"cents": 5}, "id": f"call-{len(current_step().notes)}"}
        model = GenericFakeChatModel(messages=iter([AIMessage("", tool_calls=[call], usage_metadata=usage)]))

        async def think(state):
            return {"messages": [await model.ainvoke(state["messages"])]}

        graph = StateGraph(MessagesState).add_node("think", think)
        graph.add_node("tools", ToolNode([charge], awrap_tool_call=step.wrap_tool_call))
        graph.add_edge(START, "think").add_edge("think", "tools")
        state = await graph.compile().ainvoke({"messages": [step.briefing() or "Pay."]}, {"callbacks": [step]})
        return state["messages"][-1].content + "." * len(current_step().notes)

    def ends_well(text: str) -> str | None:
        return None if text.endswith(".") else "End with a full stop."

    async with serve(serving(Task(pay, effect="idempotent", check=ends_well, then="next"))) as test:
        result = await test.result(await test.start("example", ADA))
    assert (result.output, made, result.usage["input_tokens"]) == ("paid.", [5], 14)
