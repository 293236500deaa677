"""The job in batonpass: each agent reads beliefs, passes a confidence gate and commits a checkpoint."""

from contextlib import asynccontextmanager
from uuid import uuid4

from pydantic import BaseModel
from temporalio import workflow

from batonpass import END, Agent, Application, Machine, Pipeline, Review
from batonpass.testing import ScriptedModel, harness


class Text(BaseModel):
    text: str


class Forgetful(ScriptedModel):
    async def ask(self, request):
        self.requests.clear()
        return await super().ask(request) if "unsure" not in request.text else await UNSURE.ask(request)


UNSURE = ScriptedModel(a0={"text": "ok", "confidence": 0})


@asynccontextmanager
async def serving(temporal, agents=4, local=False):
    names = [f"a{n}" for n in range(agents)]
    states = {
        name: Agent(
            "Go.", output=Text, sees=[before], reads=["style.*"], review=Review(below=0.5), local=local, then=after
        )
        for before, name, after in zip(["input", *names], names, [*names[1:], END], strict=False)
    }
    members = {"machine": Machine(input=Text, states=states), "__module__": __name__}
    globals()["Job"] = job = workflow.defn(name="job")(type("Job", (Pipeline,), members))
    model = Forgetful({name: {"text": "ok"} for name in names})
    async with harness(Application([job]), model, temporal=temporal, settings={"concurrency": 100}) as test:
        await test.memory.observe("ada", "style.tone", "plain")
        yield test


def runner(test):
    async def run():
        handle = await test.temporal.start_workflow(
            "job", {"user": "ada", "text": "go"}, id=uuid4().hex, task_queue=test.settings.task_queue
        )
        assert (await handle.result())["status"] == "done"
        return handle

    return run


@asynccontextmanager
async def engine(temporal, _folder, **options):
    async with serving(temporal, **options) as test:
        yield runner(test)
