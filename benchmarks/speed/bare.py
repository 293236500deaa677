"""Temporal alone, with activities that do nothing: the limit."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial
from uuid import uuid4

from temporalio import activity, workflow
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from benchmarks.speed import customer


@activity.defn
async def step(text: str) -> str:
    return "ok"


@workflow.defn
class Bare:
    @workflow.run
    async def run(self, text: str) -> str:
        for _ in range(4):
            text = await workflow.execute_activity(step, text, start_to_close_timeout=timedelta(minutes=1))
        return text


@activity.defn
async def model(message: str, has_results: bool) -> str:
    customer.model_asked(message, has_results)
    return customer.ANSWER if has_results else ""


@activity.defn
async def tool(number: str) -> dict:
    return await customer.find_order(number)


class Listening:
    def __init__(self):
        self.inbox = asyncio.Queue()

    @workflow.signal
    def message(self, text: str) -> None:
        self.inbox.put_nowait(text)


@workflow.defn
class BareConversation(Listening):
    @workflow.run
    async def run(self, text: str) -> None:
        self.inbox.put_nowait(text)
        call = partial(workflow.execute_activity, start_to_close_timeout=timedelta(minutes=1))
        for _ in range(customer.MESSAGES):
            text = await self.inbox.get()
            await call(model, args=[text, False])
            await asyncio.gather(*(call(tool, number) for number in customer.ORDERS))
            await call(model, args=[text, True])


@asynccontextmanager
async def on_temporal(temporal, job, **options):
    def start(name, text):
        return temporal.start_workflow(job.run, text, id=name, task_queue=job.__name__)

    async def run():
        handle = await start(uuid4().hex, "go")
        await handle.result()
        return handle

    converse = partial(customer.converse, start, lambda handle, text: handle.signal("message", text))
    sandbox = SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("benchmarks"))
    async with Worker(temporal, task_queue=job.__name__, workflows=[job], workflow_runner=sandbox, **options):
        yield converse if issubclass(job, Listening) else run


def engine(temporal, _folder):
    return on_temporal(temporal, Bare, activities=[step])


def conversation(temporal, _folder):
    return on_temporal(temporal, BareConversation, activities=[model, tool])
