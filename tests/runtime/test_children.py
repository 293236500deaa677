"""Pipelines inside pipelines."""

import asyncio

import pytest
from pydantic import BaseModel, SecretStr
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from batonpass import END, Agent, Application, Budget, MachineError, Parallel, Review, Task
from batonpass.machine.compile.graph import mermaid
from batonpass.testing import ScriptedModel, ToolCall
from examples.research import Research
from tests.runtime.test_values import Strict
from tests.support.pipelines import ADA, OK, Answer, history, outcome, pipeline, signal


def child(**options):
    return pipeline({"inner": Agent("Inner.", output=Answer, then=END, **options)}, name="child")


def parent(of, **options):
    return pipeline({"outer": Task(of, sees=["input"], then=END)}, **options)


async def the_child(test):
    [found] = await test.runs(pipeline="child")
    return found


async def test_a_childs_review_and_usage_are_its_parents_and_nothing_starts_it_twice(serve, settings):
    given, model = {"history_events": 25, "database_url": settings.database_url}, ScriptedModel(inner=OK)
    async with serve(parent(child(review=Review())), model, settings=given) as test:
        review = await test.review(run := await test.start("example", ADA))
        assert ((await test.get_run(run)).status, (await the_child(test)).parent, review.user) == ("review", run, "ada")
        for _ in range(5):
            await signal(test, run, "junk")
            await test.settle(run)
        await test.decide(review.id, "approve", by="sam")
        result = await test.result(run)
    assert (result.output, result.usage["requests"], len(model.requests)) == (OK, 1, 1)


async def test_a_reset_of_the_parent_finds_its_child(serve):
    async with serve(parent(child()), model := ScriptedModel(inner=OK)) as test:
        await test.result(run := await test.start("example", ADA))
        await outcome(test.temporal.get_workflow_handle(run))
        first = next(
            e for e in await history(test, run) if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
        )
        where = {
            "workflow_execution": WorkflowExecution(workflow_id=run),
            "workflow_task_finish_event_id": first.event_id,
        }
        request = ResetWorkflowExecutionRequest(namespace="default", request_id="reset", reason="test", **where)
        await test.temporal.workflow_service.reset_workflow_execution(request, retry=True)
        assert (await outcome(test.temporal.get_workflow_handle(run)))["output"] == OK
    assert len(model.requests) == 1


@pytest.mark.parametrize("retried", ["parent", "child"])
async def test_a_child_that_parks_shows_on_its_parent_and_a_retry_of_either_resumes_it(serve, retried):
    async with serve(parent(child(attempts=1)), ScriptedModel(inner=[ConnectionError("down"), OK])) as test:
        info = await test.settle(run := await test.start("example", ADA))
        assert (info.status, info.cause) == ("parked", "model_unavailable")
        await test.retry(run if retried == "parent" else (await the_child(test)).id)
        assert (await test.result(run)).output == OK


async def test_cancelling_carries_down_and_a_rejected_child_fails_its_task(serve):
    async with serve(parent(child(review=Review(rejected="rejected"))), ScriptedModel(inner=OK)) as test:
        review = await test.review(run := await test.start("example", ADA))
        await test.cancel(run)
        async with asyncio.timeout(20):
            assert (await test.result(review.run)).status == "cancelled"
        await test.decide(
            (await test.review(run := await test.start("example", ADA))).id, "reject", by="sam", note="No."
        )
        assert (await test.settle(run)).cause == "child_failed"


async def test_a_child_has_only_what_is_left_of_its_parents_budget(serve):
    states = {"inner": Agent("One.", output=Answer, then="more"), "more": Agent("Two.", output=Answer, then=END)}
    async with serve(parent(pipeline(states, name="child"), budget=Budget(tokens=5)), ScriptedModel(inner=OK)) as test:
        assert (await test.settle(await test.start("example", ADA))).cause == "budget"


async def test_a_child_can_be_a_tool(serve):
    calling = pipeline({"agent": Agent("Ask.", output=Answer, tools=[child()], then=END)})
    model = ScriptedModel(agent=[ToolCall("child", {"text": "Why?"}), OK], inner={"text": "Because."})
    async with serve(calling, model) as test:
        await test.result(await test.start("example", ADA))
    assert "Why?" in model.prompts("inner")[0]
    assert "Because." in model.prompts("agent")[1]
    assert "runs child" in mermaid(calling.machine.plan)


class Sealed(BaseModel):
    user: str
    secret: SecretStr
    strict: Strict


async def test_a_value_crosses_into_a_child_and_back_unchanged(serve):
    def echo(given: Sealed) -> Sealed:
        return given

    def opened(given: Sealed) -> list[str]:
        return [given.user, given.secret.get_secret_value()]

    inner = pipeline({"echo": Task(echo, sees=["input"], then=END)}, input=Sealed, name="child")
    states = {"outer": Task(inner, sees=["input"], then="open"), "open": Task(opened, sees=["outer"], then=END)}
    async with serve(pipeline(states, input=Sealed)) as test:
        run = await test.start("example", ADA | {"secret": "hush", "strict": {"count": 2}})
        assert (await test.result(run)).output == ["ada", "hush"]


def test_a_child_whose_input_does_not_fit_is_refused():
    with pytest.raises(MachineError, match="wants Ask"):
        pipeline({"all": Parallel({"one": Task(child(), sees=["item"])}, each="input.items", then=END)})


async def test_the_research_examples_second_round_adds_to_its_first(serve):
    def reader(request):
        return {"text": "Found: " + next(word for word in ("alpha", "beta", "gamma") if word in request.text)}

    model = ScriptedModel(
        planner=[{"questions": [{"question": word} for word in words]} for words in (["alpha", "beta"], ["gamma"])],
        reader=reader,
        critic={"verdict": "gaps"},
        report={"text": "A report.", "sources": ["notes#1"]},
    )
    async with serve(Application([Research]), model, settings={"index": False}) as test:
        await test.memory.add_document(None, "notes", "What was found about letters.")
        assert (await test.result(await test.start("research", ADA | {"topic": "Letters"}))).output["sources"] == [
            "notes#1"
        ]
    assert "Found" not in model.prompts("planner")[0]
    assert all(f"Found: {word}" in model.prompts("report")[0] for word in ("alpha", "beta", "gamma"))
