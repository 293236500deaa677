"""One engine, in a process of its own, on a new Temporal server. It runs a round for each line that it is sent."""

import asyncio
import gc
import importlib
import json
import os
import sys
import tempfile
import time

import psutil

from batonpass.telemetry import logs
from batonpass.testing import temporal_server
from benchmarks.speed.customer import MESSAGES

AT_ONCE = 50
TALKING = ", conversation"
ENGINES = {
    "bare Temporal": ("bare", "engine", {}),
    "batonpass": ("ours", "engine", {}),
    "Pydantic AI": ("pydantic_agents", "engine", {}),
    "batonpass, local": ("ours", "engine", {"local": True}),
    "DBOS": ("peers", "dbos", {}),
    "LangGraph": ("peers", "langgraph", {}),
    "batonpass, 50 agents": ("ours", "engine", {"agents": 50}),
    "batonpass, 5,000 waiting": ("ours", "engine", {"waiting": 5000}),
    f"bare Temporal{TALKING}": ("bare", "conversation", {}),
    f"batonpass{TALKING}": ("our_conversation", "engine", {}),
    f"Pydantic AI{TALKING}": ("pydantic_agents", "conversation", {}),
    f"batonpass, local{TALKING}": ("our_conversation", "engine", {"local": True}),
}


async def throughput(run, count):
    started, left = time.perf_counter(), iter(range(count))

    async def one_after_another():
        for _ in left:
            await run()

    await asyncio.gather(*(one_after_another() for _ in range(AT_ONCE)))
    return count / (time.perf_counter() - started)


def cpu_seconds():
    """Of this process, which holds the worker and the client, and of Temporal's server."""
    servers = [child for child in psutil.Process().children(recursive=True) if child.name().startswith("temporal")]
    return time.process_time(), sum(sum(server.cpu_times()[:2]) for server in servers)


async def one_round(run, agents, talking):
    alone = []
    if talking:
        await run(alone)
    else:
        alone = [1 / await throughput(run, 1) for _ in range(40 // agents or 1)]
    count, before = 600 // agents, cpu_seconds()
    rate = await throughput(run, count)
    worker, server = ((end - start) / count for start, end in zip(before, cpu_seconds(), strict=True))
    events = (await handle.fetch_history()).events if (handle := await run()) else []
    size, memory = sum(event.ByteSize() for event in events), psutil.Process().memory_info().rss / 1e6
    figures = {"rate": rate, "steps": rate * agents, "alone": alone, "worker": worker, "server": server}
    return figures | {"events": len(events), "size": size, "memory": memory}


async def serve(name):
    module, function, options = ENGINES[name]
    engine, agents = getattr(importlib.import_module(f"benchmarks.speed.{module}"), function), options.get("agents", 4)
    agents = 4 * MESSAGES if name.endswith(TALKING) else agents
    with tempfile.TemporaryDirectory() as folder:
        async with temporal_server() as temporal, engine(temporal, folder, **options) as run:
            await throughput(run, 40 // agents + 1)
            gc.freeze()
            print("{}", flush=True)
            while await asyncio.to_thread(sys.stdin.readline):
                print(json.dumps(await one_round(run, agents, name.endswith(TALKING))), flush=True)


if __name__ == "__main__":
    logs.configure("error")
    asyncio.run(serve(sys.argv[1]))
    os._exit(0)  # DBOS leaves threads behind.
