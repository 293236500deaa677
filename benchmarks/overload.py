"""Many runs at once on two workers: with the main model down, and behind a concurrency limit."""

import asyncio
import tempfile
import threading
import time
from collections import Counter
from contextlib import asynccontextmanager
from datetime import timedelta

from pydantic import BaseModel
from temporalio import workflow

from batonpass import END, Agent, Application, Client, Machine, Pipeline, Settings
from batonpass.stack.discovery import connect
from tests.support.model_server import ModelServer, Raw
from tests.support.processes import ROOT, Project

ANSWER = {"text": "ok", "confidence": 1}
LIMIT = 8


class Text(BaseModel):
    text: str = ""


@workflow.defn(name="one")
class One(Pipeline):
    machine = Machine(
        input=Text, states={"writer": Agent("Write.", output=Text, timeout=timedelta(seconds=5), then=END)}
    )


def serve():
    Application([One]).serve()


@asynccontextmanager
async def with_workers(server, count=2, module="benchmarks.overload", **environment):
    """Each runs the `serve` of a module."""
    environment |= server.environment | {"BATONPASS_CONCURRENCY": str(LIMIT), "PYTHONPATH": str(ROOT)}
    with tempfile.TemporaryDirectory() as folder, server, Project(folder, environment) as project:
        project.up("--no-worker")
        for _ in range(count):
            project.spawn("-c", f"from {module} import serve; serve()", ready="worker ready")
        settings = Settings(home=project.home)
        temporal = await connect(settings, address=f"127.0.0.1:{project.port}")
        async with Client.connect(settings, temporal=temporal) as client:
            yield client


async def run_all(client, count):
    started = time.monotonic()
    runs = await asyncio.gather(*(client.start("one", {"user": "ada"}) for _ in range(count)))
    while len(found := await client.runs(limit=count)) < count or any(run.status == "running" for run in found):
        await asyncio.sleep(0.5)
    seconds = time.monotonic() - started
    retried = 0
    for run in runs:
        retried += sum([event.kind == "retrying" async for event in client.events(run, follow=False)])
    return dict(Counter(run.status for run in found)), retried, seconds


async def model_down():
    def answer(asked):
        time.sleep(0.3 if asked.model == "main" else 0)
        return Raw(503) if asked.model == "main" else ANSWER

    server, defaults = ModelServer(answer), Settings()
    async with with_workers(server, BATONPASS_FALLBACK_MODEL="openai-chat:spare") as client:
        statuses, _, seconds = await run_all(client, 200)
    probes = int(seconds // defaults.breaker_seconds)
    sent = sum(asked.model == "main" for asked in server.asked)
    allowed = f"{LIMIT} + {defaults.breaker_threshold} + {probes} probes"
    print(f"main model down: {statuses} in {seconds:.0f} s; it was sent {sent} requests (allowed: {allowed})")


async def queueing():
    inside, most, lock = 0, 0, threading.Lock()

    def answer(_):
        nonlocal inside, most
        with lock:
            inside += 1
            most = max(most, inside)
        time.sleep(0.5)
        with lock:
            inside -= 1
        return ANSWER

    async with with_workers(ModelServer(answer)) as client:
        statuses, retried, seconds = await run_all(client, 1000)
    print(
        f"1,000 at once: {statuses} in {seconds:.0f} s; {retried} attempts failed; at most {most} of {LIMIT} at a time"
    )


if __name__ == "__main__":
    asyncio.run(model_down())
    asyncio.run(queueing())
