"""The actions that Temporal Cloud would bill, counted in histories: `python -m benchmarks.actions`.

The rules are those of Temporal's page "Temporal Cloud Actions". A history has no heartbeats or queries.
"""

import asyncio
from collections import Counter
from datetime import timedelta

from temporalio.api.enums.v1 import EventType

from batonpass import BACK, END, Agent, History, Message, Review, Tool, Wait
from batonpass.testing import ScriptedModel, ToolCall, harness, temporal_server
from benchmarks.speed import customer
from tests.support.pipelines import ADA, OK, Answer, history, pipeline
from tests.support.stand_in import until

BILLED = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED: "start",
    EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED: "activities",
    EventType.EVENT_TYPE_TIMER_STARTED: "timers",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED: "signals",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED: "updates",
    EventType.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES: "search attributes",
}
MESSAGES = 10


def actions_in(events):
    counted = Counter(BILLED[event.event_type] for event in events if event.event_type in BILLED)
    markers = (event.marker_recorded_event_attributes for event in events)
    tasks = {marker.workflow_task_completed_event_id for marker in markers if marker.marker_name}
    return counted + Counter({"tasks with local activities": len(tasks)})


def show(what, counted, among=1):
    parts = ", ".join(f"{name} {count / among:g}" for name, count in counted.most_common())
    print(f"{what}: {counted.total() / among:g} ({parts})")


async def four_agents(temporal):
    states = {name: Agent("Go.", output=Answer, then=after) for name, after in zip("abc", "bcd", strict=True)}
    states["d"] = Agent("Go.", output=Answer, review=Review(), then=END)
    async with harness(pipeline(states), ScriptedModel(dict.fromkeys(states, OK)), temporal=temporal) as test:
        review = await test.review(run := await test.start("example", ADA))
        await test.decide(review.id, "approve", by="sam")
        await test.result(run)
        await test.temporal.get_workflow_handle(run).result()
        show("Four agents and a review", actions_in(await history(test, run)))


async def chat(temporal, what, calls, local=False):
    def reply(request):
        return "Here you are." if request.turns[-1].role == "tool" or not calls else calls

    async def at_rest_after(answers):
        await until(lambda: len(model.requests) == answers * (2 if calls else 1))
        await test.settle(run)
        await asyncio.sleep(0.3)
        return actions_in(await history(test, run))

    talk, tools = (
        History(user=["input.text", "reply.text"], assistant=["agent"]),
        [Tool(customer.find_order, effect="none", local=local)],
    )
    states = {
        "agent": Agent("Help.", output=str, history=talk, stream=True, tools=tools, then="reply"),
        "reply": Wait(Message, live=True, timeout=timedelta(days=3), on_timeout=END, then=BACK),
    }
    async with harness(pipeline(states, input=Message), model := ScriptedModel(agent=reply), temporal=temporal) as test:
        run = await test.start("example", ADA | {"text": "Hello."})
        before = after = await at_rest_after(1)
        for number in range(MESSAGES):
            await test.send(run, {"text": "And now?"})
            after = await at_rest_after(number + 2)
    show(what, after - before, MESSAGES)


async def main():
    async with temporal_server() as temporal:
        await four_agents(temporal)
        await chat(temporal, "A chat message", ())
        look_up = (ToolCall("find_order", {"number": "A1"}),)
        await chat(temporal, "A chat message with one tool call", look_up)
        await chat(temporal, "A chat message with one local tool call", look_up, local=True)


if __name__ == "__main__":
    asyncio.run(main())
