"""What origins add to a call, in a long thread and after a large result: `python -m benchmarks.origins`."""

import asyncio
import itertools
import json
import time
from datetime import timedelta

from batonpass import END, Agent, History, Message, Tool, Wait
from batonpass.runtime.activities.calls import origins
from batonpass.runtime.activities.past import Past
from batonpass.telemetry import logs
from batonpass.testing import ScriptedModel, ToolCall, harness
from benchmarks.figures import percentiles
from benchmarks.stalls import prose
from tests.support.pipelines import ADA, pipeline

MESSAGES, MEASURED = 500, 100
_NUMBERS = itertools.count()


async def find_order(id: str) -> dict[str, str]:
    """Finds an order."""
    return {"id": id, "email": f"client{next(_NUMBERS)}@example.com", "note": prose(40)}


async def export(megabytes: int) -> str:
    """Lists customers."""
    rows = range(megabytes * 10**6 // 100)
    return json.dumps([{"email": f"client{row}@example.com", "note": "x" * 45} for row in rows])


async def send(to: str) -> str:
    """Sends mail."""
    return "sent"


def clerk(request):
    """Each message makes two calls. The target is in the latest result, which is the last place that is looked in."""
    last = request.turns[-1]
    if last.role == "user":
        return ToolCall("find_order", {"id": "A1"})
    if last.calls[0].tool == "find_order":
        return ToolCall("send", {"to": json.loads(last.text)["email"]})
    return prose(40)


async def in_a_long_thread(seconds):
    thread = History(user=["input.text", "reply.text"], assistant=["agent"])
    tools = [Tool(find_order, effect="none"), send]
    agent = Agent("Help.", output=str, history=thread, tools=tools, prompt_tokens=4000, then="reply")
    waiting = Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="agent")
    model = ScriptedModel(agent=clerk)
    async with harness(pipeline({"agent": agent, "reply": waiting}), model) as test:
        run = await test.start("example", ADA)
        for _ in range(MESSAGES + MEASURED):
            assert (await test.settle(run)).status == "waiting"
            await test.send(run, {"text": prose(40)})
            model.requests.clear()
        await test.settle(run)
    print(f"after the customer's first {MEASURED} messages: {percentiles(seconds[:MEASURED])}")
    print(f"after {MESSAGES} or more: {percentiles(seconds[MESSAGES:])}")


async def longest_stall(stalls):
    while True:
        before = time.perf_counter()
        await asyncio.sleep(0.001)
        stalls.append((before, time.perf_counter() - before))


async def after_a_large_result(seconds, starts):
    agent = Agent("Help.", output=str, tools=[Tool(export, effect="none"), send], then=END)
    for megabytes in (1, 4, 12):
        calls, stalls = (
            [ToolCall("export", {"megabytes": megabytes}), ToolCall("send", {"to": "client7@example.com"})],
            [],
        )
        async with harness(pipeline({"agent": agent}), ScriptedModel(agent=[*calls, "Done."])) as test:
            watching = asyncio.create_task(longest_stall(stalls))
            assert (await test.result(await test.start("example", ADA))).status == "done"
            watching.cancel()
        stall = max(length for at, length in stalls if starts[-1] <= at <= starts[-1] + seconds[-1])
        print(f"after {megabytes} MB of JSON: {seconds[-1]:.2f} s; the event loop waited at most {stall * 1000:.0f} ms")


async def main():
    logs.configure("warning")
    seconds, starts, indexing = [], [], []
    real_trace, real_index = origins.trace, Past.index_origins

    async def timed_index(*arguments):
        started = time.perf_counter()
        await real_index(*arguments)
        indexing.append(time.perf_counter() - started)

    async def timed_trace(*arguments):
        """With all the indexing that was done for it since the last call."""
        started, earlier = time.perf_counter(), sum(indexing)
        trace = await real_trace(*arguments)
        if trace.origins:
            starts.append(started)
            seconds.append(time.perf_counter() - started + earlier)
            indexing.clear()
        return trace

    origins.trace, Past.index_origins = timed_trace, timed_index
    await in_a_long_thread(seconds)
    await after_a_large_result(seconds, starts)


if __name__ == "__main__":
    asyncio.run(main())
