"""The delay of a first delta, and the cost of a long conversation's prompt: `python -m benchmarks.conversation`."""

import asyncio
import random
import statistics
import sys
import time
from datetime import timedelta

from batonpass import END, Agent, Client, History, Message, Settings, Wait
from batonpass.runtime.activities.agent import turn
from batonpass.telemetry import logs
from batonpass.testing import ScriptedModel, harness
from benchmarks.stalls import prose
from tests.support.pipelines import pipeline

MESSAGES = 500


async def follow(home, run):
    """In another process. Each reply begins with the time at which the model sent it."""
    async with Client.connect(Settings(home=home)) as client:
        async for event in client.events(run, deltas=True):
            if event.kind == "delta" and event.details["text"].startswith("@"):
                print(time.time() - float(event.details["text"][1:].split()[0]), flush=True)


async def main():
    logs.configure("warning")
    seconds, real = [], turn.prompt_for

    async def timed(*arguments):
        started = time.perf_counter()
        prompt = await real(*arguments)
        seconds.append(time.perf_counter() - started)
        return prompt

    async def reply(_request):
        await asyncio.sleep(random.uniform(0, 0.03))
        yield f"@{time.time()} "
        await asyncio.sleep(0.15)
        yield prose(40)

    turn.prompt_for, thread = timed, History(user=["input.text", "reply.text"], assistant=["agent"])
    states = {
        "agent": Agent("Help.", output=str, history=thread, stream=True, prompt_tokens=4000, then="reply"),
        "reply": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="agent"),
    }
    async with harness(pipeline(states), ScriptedModel(agent=reply)) as test:
        await test.settle(run := await test.start("example", {"user": "ada"}))
        command = sys.executable, "-m", "benchmarks.conversation", str(test.settings.home), run
        follower = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        await follower.stdout.readline()
        delays = []
        for _ in range(MESSAGES + 10):
            await test.send(run, {"text": prose(40)})
            delays.append(float(await follower.stdout.readline()))
        await test.cancel(run)
        await follower.wait()
    quantiles = statistics.quantiles(delays, n=20)
    print(f"first delta in another process: median {quantiles[9] * 1000:.0f} ms, p95 {quantiles[18] * 1000:.0f} ms")
    early, late = (statistics.median(seconds[at - 10 : at + 10]) * 1000 for at in (50, MESSAGES))
    print(f"building a prompt: {early:.2f} ms at message 50, {late:.2f} ms at {MESSAGES} ({late / early:.2f} times)")


if __name__ == "__main__":
    asyncio.run(follow(*sys.argv[1:]) if sys.argv[1:] else main())
