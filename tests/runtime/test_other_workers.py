"""Other workers' activities, ordinary workflows, and pipelines as their children."""

from datetime import timedelta
from uuid import uuid4

from pydantic import BaseModel
from temporalio import activity, workflow
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from batonpass import END, Agent, Remote, Review, Task, Tool
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.pipelines import ADA, OK, Answer, pipeline

PLAIN_WORKER = """
import asyncio, sys
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

@activity.defn
async def shout(text, times=1):
    if text == "fail":
        raise RuntimeError("halfway")
    return {"text": (text["text"] if isinstance(text, dict) else text).upper() * times}

async def main():
    assert "batonpass" not in sys.modules
    await Worker(await Client.connect(sys.argv[1]), task_queue="elsewhere", activities=[shout]).run()

asyncio.run(main())
"""
SHOUT = Remote("shout", returns=Answer, takes=Answer, task_queue="elsewhere")


class Shouting(BaseModel):
    text: str
    times: int = 2


async def test_a_plain_worker_serves_a_remote_under_approval_and_the_ledger(serve, project, temporal):
    project.spawn("-c", PLAIN_WORKER, temporal.service_client.config.target_host)
    states = {
        "task": Task(SHOUT, sees=["input.text", "input.times"], approve=Review(), then="agent"),
        "agent": Agent("Go.", output=Answer, sees=["task"], tools=[Tool(SHOUT, effect="none")], then=END),
    }
    model = ScriptedModel(agent=[ToolCall("shout", {"text": "b"}), OK])
    async with serve(pipeline(states, input=Shouting), model) as test:
        await test.decide(
            (await test.review(run := await test.start("example", ADA | {"text": "a"}))).id, "approve", by="sam"
        )
        await test.result(run)
        await test.decide(
            (await test.review(run := await test.start("example", ADA | {"text": "fail"}))).id, "approve", by="sam"
        )
        assert (await test.review(run)).kind == "effect"
    assert [turn.text for turn in model.requests[1].turns] == ['task: {"text":"AA"}', "", '{"text":"B"}']


async def test_a_remote_tool_gets_what_is_bound_whatever_the_model_says(serve, temporal):
    @activity.defn
    async def orders(asked: dict) -> str:
        return f"{asked['times']} of {asked['text']}"

    remote = Remote("orders", takes=Shouting, task_queue=(queue := f"orders-{uuid4().hex}"))
    agent = Agent("Go.", output=Answer, tools=[Tool(remote, effect="none", bind={"text": "user"})], then=END)
    model = ScriptedModel(agent=[ToolCall("orders", {"text": "bo", "times": 3}), OK])
    async with (
        serve(pipeline({"agent": agent}), model) as test,
        Worker(temporal, task_queue=queue, activities=[orders]),
    ):
        await test.result(await test.start("example", ADA))
    assert list(model.requests[0].tools[0].parameters["properties"]) == ["times"]
    assert model.requests[1].turns[-1].text == "3 of ada"


async def test_a_task_queue_that_nobody_serves_is_named(serve):
    nowhere = Task(Remote("x", task_queue="nowhere"), timeout=timedelta(seconds=1), then=END)
    async with serve(pipeline({"task": nowhere})) as test:
        info = await test.settle(await test.start("example", ADA))
    assert (info.cause, "'nowhere'" in info.reason) == ("no_worker", True)


@workflow.defn(sandboxed=False)
class Doubling:
    @workflow.run
    async def run(self, text: str) -> str:
        return text * 2 if workflow.info().parent else "no parent"


async def test_an_ordinary_workflow_can_be_a_child(serve):
    async with serve(pipeline({"task": Task(Doubling, sees=["input.text"], then=END)})) as test:
        assert (await test.result(await test.start("example", ADA))).output == "hellohello"


@workflow.defn(sandboxed=False)
class Outer:
    @workflow.run
    async def run(self, queue: str) -> int:
        return len((await workflow.execute_child_workflow("example", ADA, task_queue=queue))["output"]["text"])


async def test_an_ordinary_parent_gets_the_real_output(serve, temporal):
    length = 500_000
    model = ScriptedModel(agent={"text": "语" * length})
    async with (
        serve(pipeline({"agent": Agent("Go.", output=Answer, then=END)}), model) as test,
        Worker(temporal, task_queue="outer", workflows=[Outer], workflow_runner=UnsandboxedWorkflowRunner()),
    ):
        assert (
            await temporal.execute_workflow(Outer.run, test.settings.task_queue, id="outer", task_queue="outer")
            == length
        )
