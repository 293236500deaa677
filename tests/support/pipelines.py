"""Small pipelines made inside tests."""

import asyncio

from pydantic import BaseModel
from temporalio import workflow
from temporalio.worker import Replayer

from batonpass import END, Agent, Application, Machine, Pipeline, Settings


class Ask(BaseModel):
    text: str = "hello"
    team: str | None = None
    items: list[str] = []
    conversation: str | None = None


class Answer(BaseModel):
    text: str


ADA = {"user": "ada"}
OK = {"text": "ok"}


def pipeline(states, input=Ask, name="example", **options):
    """Temporal's sandbox looks a workflow's class up by name, so the class is put in this module."""
    class_name = f"Example{len(globals())}"
    members = {"machine": Machine(input=input, states=states, **options), "__module__": __name__}
    globals()[class_name] = workflow.defn(name=name)(type(class_name, (Pipeline,), members))
    return globals()[class_name]


def replayer(names, home):
    """It has other pipelines under those names, since a replay must depend on nothing else of them."""
    rewritten = [pipeline({"other": Agent("New.", output=Answer, then=END)}, name=name) for name in names]
    return Replayer(workflows=[], plugins=[Application(rewritten).plugin(Settings(home=home))])


async def kinds(test, run):
    return [(event.kind, event.state) async for event in test.events(run, follow=False)]


async def history(test, run):
    return (await test.temporal.get_workflow_handle(run).fetch_history()).events


async def signal(test, run, name, *payloads):
    await test.temporal.get_workflow_handle(run).signal(name, args=payloads)


async def outcome(handle):
    """Temporal's own result, which a parked run would never give."""
    async with asyncio.timeout(30):
        return await handle.result()
