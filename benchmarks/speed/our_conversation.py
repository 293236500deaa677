"""The conversation in batonpass, with beliefs read and every message, call and answer committed."""

from contextlib import asynccontextmanager
from functools import partial

from temporalio import workflow

from batonpass import END, Agent, Application, History, Loop, Machine, Message, Pipeline, Tool, Wait
from batonpass.testing import ToolCall, harness
from benchmarks.speed import customer
from benchmarks.speed.ours import Forgetful, Text


def helpful(request):
    has_results = request.turns[-1].role == "tool"
    message = next(turn.text for turn in request.turns[::-1] if turn.text.endswith(customer.QUESTION))
    customer.model_asked(message, has_results)
    calls = tuple(ToolCall("find_order", {"number": number}) for number in customer.ORDERS)
    return customer.ANSWER if has_results else calls


def application(messages, local=False):
    agent = Agent(
        customer.POLICY,
        output=str,
        history=History(user=["input.text", "reply.text"], assistant=["agent"]),
        reads=["style.*"],
        tools=[Tool(customer.find_order, effect="none", local=local)],
        then=Loop("reply", times=messages - 1, otherwise=END),
    )
    machine = Machine(input=Text, states={"agent": agent, "reply": Wait(Message, then="agent")})
    members = {"machine": machine, "__module__": __name__}
    globals()["Talk"] = talk = workflow.defn(name="talk")(type("Talk", (Pipeline,), members))
    return Application([talk])


@asynccontextmanager
async def engine(temporal, _folder, local=False):
    subject, model = application(customer.MESSAGES, local), Forgetful(agent=helpful)
    async with harness(subject, model, temporal=temporal, settings={"concurrency": 100}) as test:
        await test.memory.observe("ada", "style.tone", "plain")

        def start(name, text):
            given = {"user": "ada", "text": text}
            return temporal.start_workflow("talk", given, id=name, task_queue=test.settings.task_queue)

        yield partial(customer.converse, start, lambda handle, text: handle.signal("message", {"text": text}))
