"""The longest stall of a worker's event loop under heavy text: `python -m benchmarks.stalls`."""

import asyncio
import gc
import random
import time
from dataclasses import asdict

from batonpass import END, Agent, Application, Key
from batonpass.memory.beliefs.derivation import Observation
from batonpass.store import observations
from batonpass.telemetry import logs
from batonpass.testing import ScriptedModel, harness
from tests.support.pipelines import OK, Answer, pipeline

chance = random.Random(1)
WORDS = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(3, 9))) for _ in range(5000)]


def prose(words):
    return " ".join(chance.choices(WORDS, k=words))


def observed(key, values):
    return [
        asdict(Observation(str(n), key, value, "stated", 0.8, False, time.time())) for n, value in enumerate(values)
    ]


CASES = {
    "1 MB of input, 300 sensitive values": (
        observed("secret", [prose(3) for _ in range(300)]),
        {"text": prose(150_000)},
    ),
    "5,000 free preferences": (observed("other", [f"I like {prose(5)}." for _ in range(5000)]), {}),
    "a conversation of 1 MB": ([], {"conversation": "\n".join(f"User: {prose(60)}." for _ in range(2500))}),
}


async def longest_stall(work):
    task, longest = asyncio.create_task(work), 0
    while not task.done():
        before = time.perf_counter()
        await asyncio.sleep(0.005)
        longest = max(longest, time.perf_counter() - before - 0.005)
    assert task.result().status == "done"
    return longest


async def main():
    logs.configure("warning")
    states = {"agent": Agent("Answer.", output=Answer, reads=["*"], writes=["other"], enforce=True, then=END)}
    application = Application([pipeline(states)], schema={"secret": Key(str, many=True, sensitive=True)})
    async with harness(application, ScriptedModel(agent=OK, preferences={"preferences": []})) as test:
        await test.memory.embedder.embed(["Loading a model is not what is measured."])
        gc.freeze()
        for user, (rows, given) in CASES.items():
            await test.database.write(observations.add, user, rows)
            run, started = await test.start("example", {"user": user} | given), time.monotonic()
            stall = await longest_stall(test.result(run))
            print(f"{user:<40} longest stall {stall:.2f} s, done in {time.monotonic() - started:.1f} s")


if __name__ == "__main__":
    asyncio.run(main())
