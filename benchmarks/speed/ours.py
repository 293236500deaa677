"""The job in batonpass: each agent reads beliefs, passes a confidence gate and commits a checkpoint."""

import asyncio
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


def job(agents=4, local=False):
    names = [f"a{n}" for n in range(agents)]
    states = {
        name: Agent(
            "Go.", output=Text, sees=[before], reads=["style.*"], review=Review(below=0.5), local=local, then=after
        )
        for before, name, after in zip(["input", *names], names, [*names[1:], END], strict=False)
    }
    members = {"machine": Machine(input=Text, states=states), "__module__": __name__}
    globals()["Job"] = made = workflow.defn(name="job")(type("Job", (Pipeline,), members))
    return made


@asynccontextmanager
async def serving(temporal, agents=4, local=False, **settings):
    model, settings = Forgetful({f"a{n}": {"text": "ok"} for n in range(agents)}), {"concurrency": 100} | settings
    async with harness(Application([job(agents, local)]), model, temporal=temporal, settings=settings) as test:
        await test.memory.observe("ada", "style.tone", "plain")
        yield test


@asynccontextmanager
async def engine(temporal, _folder, waiting=0, **options):
    async with serving(temporal, **options) as test:

        async def start(text):
            queue = test.settings.task_queue
            return await temporal.start_workflow("job", {"user": "ada", "text": text}, id=uuid4().hex, task_queue=queue)

        async def run():
            handle = await start("go")
            assert (await handle.result())["status"] == "done"
            return handle

        for _ in range(waiting):
            await start("unsure")
        while waiting and len(await test.reviews(limit=waiting)) < waiting:
            await asyncio.sleep(5)
        yield run
