"""A worker whose model and tools replay recorded conversations. The model stops at a prompt that is not faithful."""

import asyncio
import os
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel
from temporalio import workflow

from batonpass import END, Agent, Application, History, Machine, Message, Pipeline, Settings, Tool, Wait, current_step
from batonpass.application import working
from batonpass.models.base import CallError
from batonpass.runtime.worker.plugin import Plugin
from batonpass.stack.discovery import connect
from batonpass.testing import ScriptedModel
from benchmarks.airline.live import TOO_EARLY
from benchmarks.airline.policy import WRITES
from benchmarks.airline.recordings import as_activity, as_reply, calls_in, load, tools_in

FOLDER, NOTES = Path(os.environ["AIRLINE"]), Path("notes")
IS_LIVE = "AIRLINE_LIVE" in os.environ
CONVERSATIONS = load(FOLDER)
RECORDED = [conversation["messages"] for conversation in CONVERSATIONS]


def joined(turns):
    """The parts of each burst as the one turn that was recorded, and without the replies that were stopped."""
    found = []
    for role, text, calls in turns:
        if role == "assistant" and text and TOO_EARLY.startswith(text):
            continue
        if role == "user" and found and found[-1][0] == "user":
            text = f"{found.pop()[1]} {text}"
        found.append((role, text, calls))
    return found


async def too_early():
    """An answer to part of a turn. It takes longer than the customer does to write the next part."""
    for word in TOO_EARLY.split():
        yield f"{word} "
        await asyncio.sleep(1)


def answer(request):
    number = next(int(turn.text.split()[-1]) for turn in request.turns if turn.text.startswith("input.number"))
    sent = [
        (turn.role, turn.text, [(c.tool, c.arguments) for c in turn.calls if turn.role == "assistant"])
        for turn in request.turns
        if not turn.text.startswith("input.number")
    ]
    recorded = RECORDED[number]
    if IS_LIVE:
        sent = joined(sent)
        role, text, _ = sent[-1]
        if role == "user" and len(sent) <= len(recorded) and recorded[len(sent) - 1]["content"].startswith(f"{text} "):
            return too_early()
    if sent != [(message["role"], message["content"] or "", calls_in(message)) for message in recorded[: len(sent)]]:
        return CallError("unfaithful", f"The prompt differs within its {len(sent)} turns.", transient=False)
    (NOTES / f"place-{number}").write_text(str(len(sent) + 1))
    if len(sent) == len(recorded):
        return "The recording ends here."
    return as_reply(recorded[len(sent)])


def tool(name, parameters):
    def result():
        number = current_step().user
        place = int((NOTES / f"place-{number}").read_text())
        return NOTES / f"write-{number}-{place}", RECORDED[int(number)][place]["content"]

    async def call(*_):
        mark, content = result()
        if name in WRITES:
            with mark.open("a") as file:
                file.write("x")
            await asyncio.sleep(0.3)  # So that kills land between a write and its record.
        return content

    async def look_up(*_):
        mark, content = result()
        return content if mark.exists() else None

    as_activity(call, name, parameters)
    as_activity(look_up, f"find_{name}", parameters)
    short = timedelta(seconds=5)
    return (
        Tool(call, lookup=look_up, timeout=short, attempts=9)
        if name in WRITES
        else Tool(call, effect="none", attempts=9)
    )


class Opening(BaseModel):
    number: int
    text: str


@workflow.defn(name="airline", sandboxed=False)
class Airline(Pipeline):
    machine = Machine(
        input=Opening,
        states={
            "agent": Agent(
                (FOLDER / "policy.md").read_text(),
                output=str,
                sees=["input.number"],
                history=History(user=["input.text", "reply.text"], assistant=["agent"]),
                tools=[tool(*found) for found in tools_in(CONVERSATIONS).items()],
                max_calls=40,
                attempts=9,
                prompt_tokens=100_000,
                stream=IS_LIVE,
                then="reply",
            ),
            "reply": Wait(Message, live=IS_LIVE, timeout=timedelta(days=3), on_timeout=END, then="agent"),
        },
    )


async def main():
    NOTES.mkdir(exist_ok=True)
    settings = Settings.load().model_copy(update={"model": "scripted"})
    async with working(
        await connect(settings), Plugin(Application([Airline]), settings, model=ScriptedModel(agent=answer)), 0
    ):
        print("worker ready", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
