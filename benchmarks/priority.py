"""A live chat beside a batch of 1,000 runs, behind one provider's limit: `python -m benchmarks.priority`."""

import argparse
import asyncio
import random
import time
from datetime import timedelta

from temporalio import workflow

from batonpass import BACK, END, Agent, Application, History, Machine, Message, Pipeline, Tool, Wait
from benchmarks.figures import percentiles
from benchmarks.overload import ANSWER, LIMIT, One, with_workers
from benchmarks.speed.customer import find_order
from tests.support.model_server import ModelServer, Raw

BATCH, SMALL_BATCH = 1000, 10
CALL_SECONDS = 2.0
_LOOK_UP = {"id": "call_1", "type": "function", "function": {"name": "find_order", "arguments": '{"number": "A1"}'}}


@workflow.defn(name="chat")
class Chat(Pipeline):
    machine = Machine(
        input=Message,
        states={
            "agent": Agent(
                "Help.",
                output=str,
                history=History(user=["input.text", "reply.text"], assistant=["agent"]),
                tools=[Tool(find_order, effect="none", local=True)],
                stream=True,
                then="reply",
            ),
            "reply": Wait(Message, live=True, timeout=timedelta(days=1), on_timeout=END, then=BACK),
        },
    )


def serve():
    Application([One, Chat]).serve()


def answer(asked):
    """The batch's calls all take as long, so slots tend to come free in waves, with long gaps for a chat."""
    if "tools" not in asked.body:
        time.sleep(CALL_SECONDS)
        return ANSWER
    time.sleep(CALL_SECONDS / 4)
    if asked.body["messages"][-1]["content"] == "Where is it?":
        return Raw(tool_calls=[_LOOK_UP], finish_reason="tool_calls")
    return Raw(text="It is on its way.")


async def first_words(client, count, chance):
    """The seconds to the first word of each reply. Every other one needs a look-up, and so two requests."""
    run, seconds = await client.start("chat", {"user": "cy", "text": "Hello."}), []
    events = client.events(run, deltas=True)

    async def next_event(kind, state):
        async for event in events:
            if (event.kind, event.state) == (kind, state):
                return

    for number in range(count):
        await next_event("entered", "reply")
        await asyncio.sleep(chance.uniform(2.1, 2.1 + CALL_SECONDS))  # By then its last slot has gone to the batch.
        sent = time.perf_counter()
        await client.send(run, {"text": "Where is it?" if number % 2 else "Thanks."})
        await next_event("delta", "agent")
        seconds.append(time.perf_counter() - sent)
    await events.aclose()
    return seconds


async def chats(client, messages):
    """Returns the times of replies with one request, and of those with two."""
    seconds = await first_words(client, messages, random.Random(1))
    return seconds[::2], seconds[1::2]


async def main(options):
    async with with_workers(ModelServer(answer), options.workers, "benchmarks.priority") as client:
        idle = await chats(client, options.messages // 2)
        await asyncio.gather(*(client.start("one", {"user": "ann"}) for _ in range(BATCH)))
        busy = await chats(client, options.messages)
        left = len(await client.runs(status="running", limit=BATCH))
        started = time.perf_counter()
        for run in await asyncio.gather(*(client.start("one", {"user": "bob"}) for _ in range(SMALL_BATCH))):
            await client.result(run)
        seconds = time.perf_counter() - started
    print(f"A batch's call takes {CALL_SECONDS:g} s, {LIMIT} at a time; {left} runs were still queued at the end")
    for what, alone, beside in zip(("one request", "two requests"), idle, busy, strict=True):
        print(f"First word after {what}: idle {percentiles(alone)}; beside the batch {percentiles(beside)}")
    print(f"Another user's {SMALL_BATCH} runs then took {seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--messages", type=int, default=40)
    asyncio.run(main(parser.parse_args()))
