"""Each engine runs in a process of its own, on a new Temporal server with the same tuning."""

import asyncio
import gc
import importlib
import logging
import os
import subprocess
import sys
import tempfile
import time

import psutil

from batonpass import logs
from batonpass.testing import temporal_server
from benchmarks.figures import timed

AT_ONCE, WAITING = 50, 5000
ENGINES = {
    "bare Temporal": ("bare", "engine", {}),
    "batonpass": ("ours", "engine", {}),
    "Pydantic AI": ("pydantic_agents", "engine", {}),
    "batonpass, local": ("ours", "engine", {"local": True}),
    "DBOS": ("peers", "dbos", {}),
    "LangGraph": ("peers", "langgraph", {}),
    "batonpass, 50 agents": ("ours", "engine", {"agents": 50}),
}


async def throughput(run, count):
    started, left = time.perf_counter(), iter(range(count))

    async def one_after_another():
        for _ in left:
            await run()

    await asyncio.gather(*(one_after_another() for _ in range(AT_ONCE)))
    return count / (time.perf_counter() - started)


def megabytes():
    return f"{psutil.Process().memory_info().rss / 1e6:.0f} MB"


async def measure(name):
    module, function, options = ENGINES[name]
    engine, agents = getattr(importlib.import_module(f"benchmarks.speed.{module}"), function), options.get("agents", 4)
    with tempfile.TemporaryDirectory() as folder:
        async with temporal_server() as temporal, engine(temporal, folder, **options) as run:
            await throughput(run, 40 // agents + 1)
            gc.freeze()
            alone, rate = await timed([run] * (160 // agents)), await throughput(run, 800 // agents)
            events = (await handle.fetch_history()).events if (handle := await run()) else []
            history = f"{len(events)} events, {sum(event.ByteSize() for event in events):,} bytes"
            print(
                f"{name:<21} {rate:5.1f} runs/s, {rate * agents:3.0f} steps/s; alone {alone}; {history}; {megabytes()}",
                flush=True,
            )


async def with_runs_waiting():
    from benchmarks.speed import ours

    async with temporal_server() as temporal, ours.serving(temporal) as test:
        await throughput(ours.runner(test), 20)
        gc.freeze()
        before = await throughput(ours.runner(test), 200)

        async def wait():
            run = await test.start("job", {"user": "ada", "text": "unsure"})
            await test._recorded(run)

        await throughput(wait, WAITING)
        while len(await test.reviews(limit=WAITING)) < WAITING:
            await asyncio.sleep(2)
        await asyncio.sleep(10)
        print(
            f"with {WAITING:,} waiting: {await throughput(ours.runner(test), 200):.1f} "
            f"runs/s, from {before:.1f}; {megabytes()}",
            flush=True,
        )


if __name__ == "__main__":
    logs.configure()
    logging.getLogger("batonpass").setLevel(logging.ERROR)
    if sys.argv[1:]:
        asyncio.run(with_runs_waiting() if sys.argv[1] == "waiting" else measure(sys.argv[1]))
        os._exit(0)  # DBOS leaves threads behind.
    for chosen in (*ENGINES, "waiting"):
        subprocess.run([sys.executable, "-m", "benchmarks.speed", chosen], check=True)
