"""Records histories for `test_replay`: `python -m tests.support.record_histories NAME` adds a release's.

A released history is never recorded again. If it stops replaying, the engine's change must
branch on a recorded field.
"""

import asyncio
import json
import sys
from base64 import b64decode, b64encode
from datetime import timedelta
from pathlib import Path
from tempfile import mkdtemp

from temporalio.client import Client

from batonpass import (
    BACK,
    END,
    Agent,
    Application,
    Default,
    History,
    Loop,
    Message,
    Parallel,
    Remote,
    Review,
    Staff,
    Task,
    Tool,
    Wait,
)
from batonpass.testing import ScriptedModel, ToolCall, harness, temporal_server
from tests.support.content import BRIEF, DRAFT, REPLIES, UNSURE, script
from tests.support.operating import Deployment
from tests.support.pipelines import ADA, OK, Answer, pipeline, signal
from worker import app

FOLDER = Path(__file__).parents[1] / "histories"
SECOND = timedelta(seconds=1)


def shout(text: str) -> str:
    return text.upper()


def whisper(text: str) -> str:
    return text.lower()


async def reviewed(temporal):
    reviewer = [{"notes": "More.", "verdict": "revise"}, REPLIES["reviewer"]]
    model = script(writer=[UNSURE, UNSURE, DRAFT], reviewer=reviewer, strategist=["garbage", REPLIES["strategist"]])
    async with harness(app, model, temporal=temporal, fakes={"publish": DRAFT | {"path": "post.md"}}) as test:
        run = await test.start(
            "content", BRIEF | {"interview": True, "conversation": "I prefer a plain tone."}, id="reviewed"
        )
        await test.settle(run)
        await test.send(run, {"text": "PostgreSQL"})
        await test.decide((await test.review(run)).id, "reject", by="sam", note="Shorter.")
        await signal(test, run, "reveiw")
        await signal(
            test, run, "review", {"id": (await test.review(run)).id, "decision": "edit", "output": DRAFT, "by": "sam"}
        )
        await test.result(run)


async def parked_then_cancelled(temporal):
    model = script(researcher=[ConnectionError("down")] * 3 + [REPLIES["researcher"]], writer=UNSURE)
    async with harness(app, model, temporal=temporal) as test:
        await test.settle(run := await test.start("content", BRIEF, id="parked_then_cancelled"))
        await test.retry(run)
        await test.review(run)
        await test.cancel(run)
        await test.result(run)


async def gated_and_judged(temporal):
    verdicts = [{"requirement_1": {"verdict": verdict}} for verdict in ("broken", "met")]
    learned = {"preferences": [{"sentence": 1, "key": "other", "strength": "firm"}]}
    model = ScriptedModel(preferences=learned, requirements=verdicts, answer={"text": "Yes.", "next": "close"})
    async with harness(app, model, temporal=temporal) as test:
        run = await test.start("support", ADA | {"message": "I only read short answers."}, id="gated_and_judged")
        await test.decide((await test.review(run)).id, "edit", by="sam", output={"label": "question"})
        await test.decide((await test.review(run)).id, "approve", by="sam")
        await test.settle(run)


async def every_kind(temporal):
    states = {
        "clerk": Agent("Go.", output=Answer, tools=[Tool(shout, approve=Review(remind=SECOND))], then="many"),
        "many": Parallel({"one": Task(shout, sees=["item"])}, each="input.items", limit=2, then="nap"),
        "nap": Wait(timeout=SECOND, then="last"),
        "last": Agent("Go.", output=Answer, attempts=1, on_failure=Default(OK), then=END),
    }
    model = ScriptedModel(clerk=[ToolCall("shout", {"text": "a"}), OK], last=ConnectionError("down"))
    async with harness(pipeline(states), model, temporal=temporal, settings={"history_events": 55}) as test:
        review = await test.review(run := await test.start("example", ADA | {"items": list("abc")}, id="every_kind"))
        async for event in test.events(run):
            if event.kind == "review_reminded":
                await test.decide(review.id, "approve", by="sam")


def only_short(text: str) -> str | None:
    return "Too long." if len(text) > 5 else None


async def conversation(temporal):
    tools = [Tool(shout, precondition=only_short, approve=Review()), Tool(whisper, effect="none", local=True)]
    history, twice = History(user=["reply.text"], assistant=["agent"]), Loop("reply", times=1, otherwise=END)
    states = {
        "reply": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="agent"),
        "agent": Agent("Go.", output=str, history=history, tools=tools, stream=True, check=only_short, then=twice),
    }
    calls = [ToolCall("shout", {"text": "far too long"}), ToolCall("shout", {"text": "a"})]
    model = ScriptedModel(agent=[*calls, "Far too long.", "Yes.", ToolCall("whisper", {"text": "B"}), "No."])
    async with harness(pipeline(states), model, temporal=temporal, settings={"history_events": 80}) as test:
        run = await test.start("example", ADA, id="conversation", message={"text": "One"})
        review = await test.review(run)
        await test.send(run, {"text": "Two"})
        await test.decide(review.id, "approve", by="sam")
        await test.result(run)


async def delegating(temporal):
    child = pipeline({"inner": Agent("Go.", output=Answer, review=Review(), then=END)}, name="inner")
    remote = Task(
        Remote("absent", task_queue="nobody"), sees=[], timeout=SECOND, attempts=1, on_failure="skip", then=END
    )
    parent = pipeline({"child": Task(child, sees=["input"], then="remote"), "remote": remote})
    async with harness(Application([parent, child]), ScriptedModel(inner=OK), temporal=temporal) as test:
        run = await test.start("example", ADA, id="delegating")
        await test.decide((await test.review(run)).id, "approve", by="sam")
        await test.result(run)


async def overlapping(temporal):
    """Messages are checked while commits are made."""
    states = {"hear": Wait(Message, then=Loop("hear", times=7, otherwise=END))}
    async with harness(pipeline(states), temporal=temporal) as test:
        run = await test.start("example", ADA, id="overlapping")
        await asyncio.gather(*(test.send(run, {"text": str(number)}) for number in range(8)))
        await test.result(run)


async def live_chat(temporal):
    """A call is withdrawn and another approved, with a handoff, a local tool, staff and an upgrade between them."""
    history = History(user=["input.text", "reply.text"], assistant=["front", "back"])
    tools = [Tool(shout, approve=Review()), Tool(whisper, effect="none", local=True)]
    states = {
        "front": Agent("Go.", output=str, history=history, stream=True, handoffs=["back"], then="reply"),
        "back": Agent("Go.", output=str, history=history, tools=tools, handoffs=["people"], then="reply"),
        "people": Staff(then="reply"),
        "reply": Wait(Message, live=True, timeout=timedelta(days=1), on_timeout=END, then=BACK),
    }
    back = [
        *(ToolCall("whisper", {"text": "A"}), ToolCall("shout", {"text": "a"}), "Asked."),
        *(ToolCall("withdraw", {}), "Withdrawn."),
        *(ToolCall("shout", {"text": "b"}), "Asked again.", "Done."),
        ToolCall("hand_to_people", {}),
    ]
    model = ScriptedModel(front=ToolCall("hand_to_back", {}), back=back)
    deployment = Deployment(temporal, mkdtemp())
    async with deployment.worker(pipeline(states, input=Message), model) as test:
        await test.chat("example", ["One", "No", "Two"], user="ada", id=(run := "live_chat"))
        await test.decide((await test.review(run)).id, "approve", by="sam")
        async for event in test.events(run):
            if event.kind == "committed" and event.details["output"] == "Done.":
                break
        await test.send(run, {"text": "A person, please"})
        await test.review(run)
        await test.say(run, "Hello.", by="sam")
        await test.hand_back(run, by="sam")
        await test.settle(run)
    states["reply"] = Wait(Message, live=True, timeout=timedelta(days=2), on_timeout=END, then=BACK)
    async with deployment.worker(pipeline(states, input=Message), model) as test:
        assert (await test.upgrade(run)).status == "upgraded"
        await test.cancel(run)
        await test.result(run)


def anonymous(value, port):
    """Leaves out what names the recording computer."""
    if isinstance(value, list):
        return [anonymous(item, port) for item in value]
    if not isinstance(value, dict):
        return value
    if "data" in value and "metadata" in value:
        return value | {"data": b64encode(b64decode(value["data"]).replace(port.encode(), b"7233")).decode()}
    hidden = {"identity": "worker", "stackTrace": ""}
    kept = {name: hidden.get(name, anonymous(item, port)) for name, item in value.items()}
    return kept | ({"name": "sticky"} if value.get("kind") == "TASK_QUEUE_KIND_STICKY" else {})


SCENARIOS = [
    reviewed,
    parked_then_cancelled,
    gated_and_judged,
    every_kind,
    conversation,
    delegating,
    overlapping,
    live_chat,
]


async def main(name):
    (folder := FOLDER / name).mkdir()
    async with temporal_server() as server:
        address = server.service_client.config.target_host
        temporal = await Client.connect(address, identity="worker")
        for scenario in SCENARIOS:
            await scenario(temporal)
            handle = temporal.get_workflow_handle(scenario.__name__)
            execution, number = (await handle.describe()).raw_info.first_run_id, 1
            while execution:
                history = await temporal.get_workflow_handle(handle.id, run_id=execution).fetch_history()
                events = anonymous(history.to_json_dict(), address.rpartition(":")[2])["events"]
                lines = ",\n".join(json.dumps(event, separators=(",", ":")) for event in events)
                (folder / f"{handle.id}-{number}.json").write_text(f'{{"events":[\n{lines}\n]}}\n')
                execution = history.events[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
                number += 1


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
