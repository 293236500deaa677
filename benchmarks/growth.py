"""Whether a message or an item costs more in a run ten times the size: `python -m benchmarks.growth`."""

import asyncio
import gc
import time
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from statistics import median
from uuid import uuid4

from sqlalchemy import event

from batonpass import END, Agent, History, Message, Parallel, Task, Wait
from batonpass.integrations.mirroring.relay import Relay
from batonpass.telemetry import logs
from batonpass.testing import harness
from benchmarks.figures import ratio
from benchmarks.speed.customer import ANSWER
from benchmarks.speed.ours import Forgetful
from tests.support.pipelines import pipeline

MESSAGES, ITEMS, ROUNDS, EACH_ROUND = 60, 100, 5, 10


class Idle:
    """A mirror that takes every event."""

    name = "idle"

    def wants(self, _run, _event):
        return True

    async def deliver(self, _delivery):
        pass


class Meter:
    def __init__(self, test):
        self.written = 0
        event.listen(test.plugin.memory.database.engine, "before_cursor_execute", self._count)

    def _count(self, _connection, _cursor, statement, parameters, *_):
        self.written += 0 if statement.startswith(("SELECT", "WITH")) else len(str(parameters))

    async def each(self, work, count):
        cpu, written = time.process_time(), self.written
        await work
        return Counter(cpu=1000 * (time.process_time() - cpu) / count, bytes=(self.written - written) / count)


def report(what, usual, tenfold):
    for figure, unit in (("cpu", "ms of CPU"), ("bytes", "bytes written")):
        small, large = ([one[figure] for one in rounds] for rounds in (usual, tenfold))
        times = ratio([b / a for a, b in zip(small, large, strict=True)])
        print(f"{what}: {median(small):,.1f} and {median(large):,.1f} {unit}, {times[0]} times {times[1]}", flush=True)


async def messages():
    answered = asyncio.Queue()
    thread = History(user=["input.text", "reply.text"], assistant=["agent"])
    states = {
        "agent": Agent("Help.", output=str, history=thread, prompt_tokens=2000, then="reply"),
        "reply": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="agent"),
    }
    async with harness(pipeline(states), Forgetful(agent=lambda _: answered.put_nowait(1) or ANSWER)) as test:
        meter, mirroring = Meter(test), asyncio.create_task(Relay(test.memory, Idle()).run())

        async def talk(run, count):
            for _ in range(count):
                message = {"text": "Where are my lamps, please?", "id": uuid4().hex}
                await test.temporal.get_workflow_handle(run).signal("message", message)
                await answered.get()
            await asyncio.sleep(0.5)

        runs, rounds = [], ([], [])
        for size in (MESSAGES, 10 * MESSAGES):
            runs.append(await test.start("example", {"user": "ada"}))
            await answered.get()
            await talk(runs[-1], size - ROUNDS * EACH_ROUND // 2)
        gc.freeze()
        for _ in range(ROUNDS):
            for run, found in zip(runs, rounds, strict=True):
                found.append(await meter.each(talk(run, EACH_ROUND), EACH_ROUND))
        mirroring.cancel()
        with suppress(asyncio.CancelledError):
            await mirroring
    report(f"a message, around the {MESSAGES}th and the {10 * MESSAGES}th", *rounds)


async def shout(item: str) -> str:
    return item.upper()


async def items():
    each = Parallel({"one": Task(shout, sees=["item"], effect="none")}, each="input.items", then=END)
    async with harness(pipeline({"all": each})) as test:
        meter, rounds = Meter(test), ([], [])

        async def run(size):
            given, queue = {"user": "ada", "items": [f"item {n}" for n in range(size)]}, test.settings.task_queue
            result = await test.temporal.execute_workflow("example", given, id=uuid4().hex, task_queue=queue)
            assert result["status"] == "done"

        await run(10)
        gc.freeze()
        for _ in range(ROUNDS):
            for size, found in zip((ITEMS, 10 * ITEMS), rounds, strict=True):
                found.append(await meter.each(run(size), size))
    report(f"an item, of {ITEMS} and of {10 * ITEMS:,}", *rounds)


if __name__ == "__main__":
    logs.configure("error")
    asyncio.run(messages())
    asyncio.run(items())
