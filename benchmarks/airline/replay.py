"""`batonpass replay` on an airline's recorded conversations: `python -m benchmarks.airline.replay FOLDER`."""

import argparse
import asyncio
import gc
import time
import tracemalloc
from datetime import timedelta
from pathlib import Path
from random import Random

import psutil
import structlog
from pydantic import BaseModel

from batonpass import END, Agent, Application, History, Message, Tool, Wait, current_step
from batonpass.insight.rehearsal.stage import open_stage
from batonpass.insight.replay import page
from batonpass.insight.replay.estimate import estimate
from batonpass.insight.replay.replaying import Replay
from batonpass.insight.replay.report import ReplayReport
from batonpass.insight.replay.selection import Selection
from batonpass.models.base import CallError, Reply, ToolCall
from batonpass.protocol.values import canonical
from batonpass.testing import ScriptedModel, harness
from benchmarks.airline.policy import WRITES
from benchmarks.airline.recordings import as_activity, as_reply, calls_in, load, tools_in
from tests.support.pipelines import pipeline

CHANGED = 20
_ABOUT = "input.number"


class Opening(BaseModel):
    number: int
    text: str


class Recorded(ScriptedModel):
    """It answers as the recording does, except at `changes`, and fails at a prompt that is not the recording's."""

    def __init__(self, conversations, changes=None, suffix=""):
        super().__init__()
        self.conversations, self.changes, self.suffix = conversations, changes or {}, suffix
        self.places = {}

    def place_of(self, number, request):
        """Among the conversation's messages, that of the answer."""
        turns = [(turn.role, turn.text) for turn in request.turns if not turn.text.startswith(_ABOUT)]
        if turns != [(m["role"], m["content"] or "") for m in self.conversations[number]["messages"][: len(turns)]]:
            raise CallError("unfaithful", f"The prompt differs within its {len(turns)} turns.", transient=False)
        return len(turns)

    async def ask(self, request):
        number = next(int(turn.text.split()[-1]) for turn in request.turns if turn.text.startswith(_ABOUT))
        recorded, place = self.conversations[number]["messages"], self.place_of(number, request)
        self.places[number] = place + 1
        reply = as_reply(recorded[place]) if place < len(recorded) else Reply("The recording ends here.")
        calls = reply.calls
        if changed := self.changes.get((number, place)):
            calls = (ToolCall(calls[0].tool, changed, calls[0].id),)
        return Reply(
            reply.text + ("" if calls else self.suffix),
            calls,
            input_tokens=len(request.text) // 4,
            output_tokens=len(reply.text) // 4,
        )


def application(folder, model, called, prompt_tokens=100_000):
    def tool(name, parameters):
        async def call(*_):
            called.append(name)
            number = int(current_step().user.partition("-")[0])
            return model.conversations[number]["messages"][model.places[number]]["content"]

        return Tool(as_activity(call, name, parameters), effect="unrepeatable" if name in WRITES else "none")

    agent = Agent(
        (folder / "policy.md").read_text(),
        output=str,
        sees=["input.number"],
        history=History(user=["input.text", "reply.text"], assistant=["agent"]),
        tools=[tool(*found) for found in tools_in(model.conversations).items()],
        max_calls=40,
        prompt_tokens=prompt_tokens,
        then="reply",
    )
    states = {"agent": agent, "reply": Wait(Message, timeout=timedelta(days=3), on_timeout=END, then="agent")}
    return Application([pipeline(states, input=Opening, name="airline")])


async def store(test, conversations, copy):
    places = asyncio.Semaphore(8)

    async def talk(number, conversation):
        texts = [message["content"] for message in conversation["messages"] if message["role"] == "user"]
        async with places:
            await test.chat(
                "airline", texts, user=f"{number}-{copy}", id=f"chat-{number}-{copy}", input={"number": number}
            )

    await asyncio.gather(*(talk(*each) for each in enumerate(conversations)))


def draw_changes(conversations, random):
    """Returns the new arguments by conversation and place, and the effects that a report should have."""
    writes = [
        (number, place, *calls_in(message)[0])
        for number, conversation in enumerate(conversations)
        for place, message in enumerate(conversation["messages"])
        if calls_in(message) and calls_in(message)[0][0] in WRITES
    ]
    changes, expected = {}, []
    for number, place, tool, arguments in random.sample(writes, CHANGED):
        name = random.choice(sorted(arguments))
        changes[number, place] = arguments | {name: changed(arguments[name])}
        expected.append(canonical([f"chat-{number}-0", tool, arguments, changes[number, place]]))
    return changes, sorted(expected)


def changed(value):
    if isinstance(value, list):
        return value[:-1]
    return value + 1 if isinstance(value, int | float) else f"{value}X"


async def replay(test, app, model, **selection):
    """Returns the report and the seconds that it took, with the estimate."""
    report, selected, began = ReplayReport("airline"), Selection("airline", **selection), time.perf_counter()
    async with open_stage(app, test.settings, "airline", stand_in=model) as stage:
        await estimate(stage, selected, 1)
        await Replay(stage, selected, report, lambda: None).run()
    return report, time.perf_counter() - began


async def main(options):
    conversations, called = load(options.folder), []
    app = application(options.folder, original := Recorded(conversations), called)
    async with harness(app, original, settings={"index": False}) as test:
        await store(test, conversations, 0)
        called.clear()
        report, seconds = await replay(test, app, Recorded(conversations))
        print(f"As recorded: {report.runs} runs, {report.turns} turns, {report.spent.requests} requests,", end=" ")
        print(f"{sum(report.counts.values())} differences, {len(report.failed)} failures")
        print(
            f"{1000 * seconds / report.turns:.1f} ms a turn, {1000 * seconds / report.spent.requests:.1f} ms a request"
        )
        for seed in range(options.draws):
            changes, expected = draw_changes(conversations, Random(seed))
            report, _ = await replay(test, app, Recorded(conversations, changes))
            effects = sorted(canonical([e.run, e.tool, e.was, e.now]) for e in report.changes["effects"])
            others = sum(report.counts.values()) - len(effects) + len(report.failed)
            print(f"Draw {seed}: {len(effects)} effects, exactly those changed: {effects == expected}; {others} others")
        print(f"Tools called in all replays: {len(called)}")
        if options.html:
            options.html.write_text(page.render(report))
        for copy in range(1, options.copies):
            await store(test, conversations, copy)
        tracemalloc.start()
        for runs in sorted({50, len(conversations), len(conversations) * options.copies}):
            gc.collect()
            tracemalloc.reset_peak()
            report, _ = await replay(test, app, Recorded(conversations, suffix=" Thanks."), limit=runs)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            print(f"{runs} runs with every answer changed: {peak:.1f} MB at the peak; process {rss():.0f} MB")


def rss():
    return psutil.Process().memory_info().rss / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draws", type=int, default=5, help=f"of {CHANGED} writes to change")
    parser.add_argument("--copies", type=int, default=4, help="of the conversations, for measuring memory")
    parser.add_argument("--html", type=Path, help="where to write the last draw's report")
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    asyncio.run(main(parser.parse_args()))
