"""How many runs one worker keeps in flight with a model that takes 5 s: `python -m benchmarks.capacity`."""

import asyncio
import time
from statistics import median
from uuid import uuid4

import psutil

from batonpass import Application
from batonpass.telemetry import logs
from batonpass.testing import harness, temporal_server
from benchmarks.speed.measuring import cpu_seconds
from benchmarks.speed.ours import Forgetful, job

MODEL_SECONDS, AGENTS = 5, 4
IDEAL = MODEL_SECONDS * AGENTS
LOADS = {16: (16, 24), 1000: (100, 200, 300, 400, 500, 700)}  # By BATONPASS_CONCURRENCY.


async def slowly(_request):
    await asyncio.sleep(MODEL_SECONDS)
    return {"text": "ok"}


async def latencies(test, in_flight):
    """Runs arrive at the steady rate that keeps so many in flight. Those of the middle third are timed."""

    async def run(number):
        await asyncio.sleep(number * IDEAL / in_flight)
        started, given = time.perf_counter(), {"user": "ada", "text": "go"}
        await test.temporal.execute_workflow("job", given, id=uuid4().hex, task_queue=test.settings.task_queue)
        return time.perf_counter() - started

    running = asyncio.gather(*map(run, range(2 * in_flight)))
    await asyncio.sleep(IDEAL)
    before = cpu_seconds()
    await asyncio.sleep(IDEAL)
    cores = [(end - start) / IDEAL for start, end in zip(before, cpu_seconds(), strict=True)]
    return (await running)[in_flight * 2 // 3 : in_flight * 4 // 3], *cores


async def main():
    logs.configure("error")
    model = Forgetful({f"a{n}": slowly for n in range(AGENTS)})
    for concurrency, loads in LOADS.items():
        async with (
            temporal_server() as temporal,
            harness(Application([job()]), model, temporal=temporal, settings={"concurrency": concurrency}) as test,
        ):
            await test.memory.observe("ada", "style.tone", "plain")
            for in_flight in loads:
                seconds, worker, server = await latencies(test, in_flight)
                print(
                    f"concurrency {concurrency}, {in_flight} in flight: median {median(seconds):.1f} s, "
                    f"{median(seconds) / IDEAL - 1:.0%} over the model's own; worker {worker:.0%} of a core, "
                    f"server {server:.0%}; {psutil.Process().memory_info().rss / 1e6:.0f} MB",
                    flush=True,
                )
                if median(seconds) > 1.1 * IDEAL:
                    break


if __name__ == "__main__":
    asyncio.run(main())
