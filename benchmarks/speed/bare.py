"""Temporal alone, with four activities that do nothing: the limit."""

from contextlib import asynccontextmanager
from datetime import timedelta
from uuid import uuid4

from temporalio import activity, workflow
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions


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


@asynccontextmanager
async def on_temporal(temporal, job, **options):
    async def run():
        handle = await temporal.start_workflow(job.run, "go", id=uuid4().hex, task_queue=job.__name__)
        await handle.result()
        return handle

    sandbox = SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("benchmarks"))
    async with Worker(temporal, task_queue=job.__name__, workflows=[job], workflow_runner=sandbox, **options):
        yield run


def engine(temporal, _folder):
    return on_temporal(temporal, Bare, activities=[step])
