"""The reference server `everything`, through an agent: `python -m benchmarks.mcp_servers`.

First each of its tools is called. Then 200 users come at once. The server keeps a switch for each session, and each
user flips it three times around a slow call, so that a session which was shared or lost would show in the answers.
"""

import asyncio
import time
from contextlib import suppress

import psutil

from batonpass import Mcp, Tool
from batonpass.testing import ScriptedModel, ToolCall, harness, temporal_server
from tests.support.mcp_servers import EVERYTHING, agent, calling, reference_server, results_in

USERS = 200
FLIP, SLOW = "toggle-simulated-logging", "trigger-long-running-operation"
CALLS = [ToolCall(FLIP, {}), ToolCall(SLOW, {"duration": 1, "steps": 2}), ToolCall(FLIP, {}), ToolCall(FLIP, {})]
EXPECTED = "Started Long Stopped Started"


async def every_tool(temporal, server):
    model = calling(*EVERYTHING.items())
    async with harness(agent(Tool(server, targets=[]), max_calls=20), model, temporal=temporal) as test:
        await test.result(await test.start("example", {"user": "ada"}))
    assert {tool.name for tool in model.requests[0].tools} == EVERYTHING.keys()
    for turn in model.requests[-1].turns:
        if turn.role == "tool":
            files = [f" + {file.media_type} of {len(file.content):,} bytes" for file in turn.attachments]
            print(f"{turn.calls[0].tool}: {' '.join(turn.text.split())[:400]}{''.join(files)}")


def flipping(request):
    results = results_in(request)
    if len(results) < len(CALLS):
        return CALLS[len(results)]
    return {"text": " ".join(result.split()[0] for result in results)}


def servers():
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any("server-everything" in word for word in child.cmdline()):
                found.append(child.memory_info().rss)
    return found


async def many_users(temporal, server):
    samples = []

    async def watch():
        while True:
            samples.append(servers())
            await asyncio.sleep(0.05)

    async with harness(agent(server), ScriptedModel(agent=flipping), temporal=temporal) as test:
        watching, started = asyncio.create_task(watch()), time.monotonic()
        runs = [await test.start("example", {"user": f"user-{number}"}) for number in range(USERS)]
        results = [await test.temporal.get_workflow_handle(run).result() for run in runs]
        seconds = time.monotonic() - started
        watching.cancel()
    right = sum(result["output"]["text"] == EXPECTED and not result["degraded"] for result in results)
    print(f"\n{right} of {USERS} users had a session of their own and no call cut off, in {seconds:.0f} s.")
    print(f"At most {max(map(len, samples))} processes, with {max(map(sum, samples)) / 1e6:,.0f} MB.", end=" ")
    print(f"{len(servers())} are left.")


async def main():
    server = Mcp("everything", command=await reference_server("everything"))
    async with temporal_server() as temporal:
        await every_tool(temporal, server)
        await many_users(temporal, server)


if __name__ == "__main__":
    asyncio.run(main())
