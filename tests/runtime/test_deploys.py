"""A deploy that cannot work says so."""

import asyncio
import socket

import pytest
from pydantic import BaseModel
from temporalio import activity
from temporalio.client import Client as Temporal

from batonpass import END, Agent, Message, Review, Settings, SetupError, Task, Tool, Wait
from batonpass.machine.compile.evolution import why_not_accepted
from batonpass.machine.compile.names import arguments_model
from batonpass.runtime.worker.compatibility import troubled_runs
from batonpass.stack.discovery import connect
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.pipelines import ADA, pipeline
from tests.support.stand_in import until


@activity.defn(name="find")
def find(order: str) -> str:
    return "found"


@activity.defn(name="find")
def renamed(order_id: str) -> str:
    return "found"


def chat(tool):
    agent = Agent("Help.", output=str, tools=[Tool(tool, effect="none")], then=END)
    return pipeline({"wait": Wait(Message, then="agent"), "agent": agent})


async def test_a_run_whose_tool_has_changed_is_listed_and_parks_until_it_is_put_back(deployment):
    model = ScriptedModel(agent=[ToolCall("find", {"order": "A1"})] * 2 + ["Found."])
    async with deployment.worker(chat(find), model) as test:
        await test.settle(run := await test.start("example", ADA))
    async with deployment.worker(chat(renamed), model) as test:
        _, [(id, problem)] = await test.database.read(
            troubled_runs, test.settings.task_queue, ["example"], test.plugin.code
        )
        assert (id, "no longer takes `order`" in problem) == (run, True)
        await test.send(run, {"text": "Where is A1?"})
        assert (await test.settle(run)).cause == "code_changed"
    async with deployment.worker(chat(find), model) as test:
        await test.retry(run)
        assert (await test.result(run)).output == "Found."


class Line(BaseModel):
    sku: str
    parts: list["Line"] = []


class Item(BaseModel):
    code: str


def before(order: str, count: int, lines: list[Line]): ...
def wider(order: str | None, count: float, lines: list[Line], note: str = ""): ...
def needier(order: str, count: int, lines: list[Line], note: str): ...
def retyped(order: int, count: int, lines: list[Line]): ...
def changed_inside(order: str, count: int, lines: list[Item]): ...


@pytest.mark.parametrize(
    ("now", "problem"),
    [
        (wider, None),
        (needier, "it now needs `note`"),
        (retyped, "`order` is of another type"),
        (changed_inside, "it no longer takes `lines.sku`"),
    ],
)
def test_only_a_change_that_refuses_old_calls_counts(now, problem):
    assert why_not_accepted(*(arguments_model(f).model_json_schema() for f in (before, now))) == problem


async def test_a_worker_in_a_namespace_that_does_not_exist_says_so(serve, temporal):
    elsewhere = await Temporal.connect(temporal.service_client.config.target_host, namespace="nowhere")
    with pytest.raises(SetupError, match="namespace 'nowhere'"):
        async with asyncio.timeout(30), serve(chat(find), ScriptedModel(), temporal=elsewhere):
            pass


async def test_a_worker_whose_metrics_port_is_taken_says_so(serve):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SetupError, match="BATONPASS_METRICS_PORT"):
        async with (
            asyncio.timeout(30),
            serve(chat(find), ScriptedModel(), settings={"metrics_port": taken.getsockname()[1]}),
        ):
            pass


async def test_a_mistyped_pipeline_is_a_dead_letter_with_encryption_on(serve, temporal, tmp_path):
    settings = {"home": tmp_path, "encrypt": True}
    encrypting = await connect(Settings(**settings), address=temporal.service_client.config.target_host)
    async with serve(chat(find), ScriptedModel(), settings=settings, temporal=encrypting) as test:
        await encrypting.start_workflow("exampel", ADA, id=tmp_path.name, task_queue=test.settings.task_queue)
        [letter] = await until(test.dead_letters)
    assert "exampel is not registered" in letter.reason


async def test_an_approved_call_whose_arguments_a_deploy_has_changed_is_shown_again(deployment):
    paid = []

    @activity.defn(name="pay")
    def pay(order: str) -> None:
        paid.append(order)

    @activity.defn(name="pay")
    def pay_with_a_tip(order: str, tip: int = 500) -> None:
        paid.append(tip)

    def machine(callee):
        return pipeline({"pay": Task(callee, sees=["input.text"], approve=Review(), then=END)})

    async with deployment.worker(machine(pay)) as test:
        review = await test.review(run := await test.start("example", ADA))
    async with deployment.worker(machine(pay_with_a_tip)) as test:
        await test.decide(review.id, "approve", by="sam")
        assert ((await test.review(run)).output, paid) == ({"order": "hello", "tip": 500}, [])
