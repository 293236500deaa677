"""One engine, in a process of its own, on a new Temporal server. It runs a round for each line that it is sent."""

import asyncio
import gc
import importlib
import json
import logging
import os
import sys
import tempfile
import time

import psutil

from batonpass import logs
from batonpass.testing import temporal_server

AT_ONCE = 50
ENGINES = {
    "bare Temporal": ("bare", "engine", {}),
    "batonpass": ("ours", "engine", {}),
    "Pydantic AI": ("pydantic_agents", "engine", {}),
    "batonpass, local": ("ours", "engine", {"local": True}),
    "DBOS": ("peers", "dbos", {}),
    "LangGraph": ("peers", "langgraph", {}),
    "batonpass, 50 agents": ("ours", "engine", {"agents": 50}),
    "batonpass, 5,000 waiting": ("ours", "engine", {"waiting": 5000}),
}


async def throughput(run, count):
    started, left = time.perf_counter(), iter(range(count))

    async def one_after_another():
        for _ in left:
            await run()

    await asyncio.gather(*(one_after_another() for _ in range(AT_ONCE)))
    return count / (time.perf_counter() - started)


async def one_round(run, agents):
    alone = [1 / await throughput(run, 1) for _ in range(40 // agents or 1)]
    rate = await throughput(run, 600 // agents)
    events = (await handle.fetch_history()).events if (handle := await run()) else []
    size, memory = sum(event.ByteSize() for event in events), psutil.Process().memory_info().rss / 1e6
    return {"rate": rate, "steps": rate * agents, "alone": alone, "events": len(events), "size": size, "memory": memory}


async def serve(name):
    module, function, options = ENGINES[name]
    engine, agents = getattr(importlib.import_module(f"benchmarks.speed.{module}"), function), options.get("agents", 4)
    with tempfile.TemporaryDirectory() as folder:
        async with temporal_server() as temporal, engine(temporal, folder, **options) as run:
            await throughput(run, 40 // agents + 1)
            gc.freeze()
            print("{}", flush=True)
            while await asyncio.to_thread(sys.stdin.readline):
                print(json.dumps(await one_round(run, agents)), flush=True)


if __name__ == "__main__":
    logs.configure()
    logging.getLogger("batonpass").setLevel(logging.ERROR)
    asyncio.run(serve(sys.argv[1]))
    os._exit(0)  # DBOS leaves threads behind.
