"""A chat with a tool that needs approval, for tests of the ways in to a conversation."""

import asyncio
from datetime import timedelta

from temporalio import activity

from batonpass import BACK, END, Agent, Application, History, Message, Review, Staff, Tool, Wait
from batonpass.memory.transcript import NOT_THE_USER
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.pipelines import pipeline


@activity.defn
async def look_up(order: str) -> str:
    """Finds an order."""
    return f"{order} has shipped. Internal: margin 40%."


@activity.defn
async def cancel(order: str) -> str:
    """Cancels an order."""
    return "cancelled"


LOOK_UP, CANCEL = (ToolCall(name, {"order": "A1"}) for name in ("look_up", "cancel"))


def chat(**options):
    tools = [Tool(look_up, effect="none"), Tool(cancel, approve=Review())]
    history = History(user=["input.text", "reply.text"], assistant=["agent"])
    agent = Agent("Help.", output=str, stream=True, history=history, tools=tools, then="reply", **options)
    return pipeline({"agent": agent, "reply": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="agent")})


class Shop:
    """The helpdesk of the manual, with a record of the refunds that it has paid."""

    def __init__(self):
        self.paid, self.paying = [], None

    async def refund(self, customer: str, amount: int) -> str:
        """Refunds an amount."""
        self.paid.append((customer, amount))
        if self.paying:
            await self.paying.wait()
        return f"refunded {amount}"

    def application(self, staff=None, approve=None, precondition=None, machine=None, **options):
        talk = History(user=["input.text", "reply.text"], assistant=["front", "billing"])
        approve = approve or Review(when=over_100, to="finance")
        tools = [Tool(Shop.refund, bind={"customer": "user"}, approve=approve, precondition=precondition)]
        shared = {"output": str, "history": talk, "stream": True, "then": "reply"} | options
        states = {
            "front": Agent("Greet.", handoffs=["billing", "people"], **shared),
            "billing": Agent("Bill.", handoffs=["front", "people"], tools=tools, **shared),
            "people": staff or Staff(to="support", then="reply"),
            "reply": Wait(Message, live=True, timeout=timedelta(days=3), on_timeout=END, then=BACK),
        }
        return Application([pipeline(states, **{"input": Message} | (machine or {}))], activities=[self])


def over_100(amount: int) -> bool:
    return amount > 100


class Clerk:
    """A model that does what the last turn says: `billing`, `people`, `refund N`, `cancel` or `slowly`."""

    def __init__(self):
        self.model = ScriptedModel(front=self, billing=self)
        self.go_on, self.is_writing, self.was_cancelled = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def __call__(self, request):
        last = next(turn for turn in reversed(request.turns) if "The date is now" not in turn.text)
        word, _, rest = last.text.partition(" ")
        if last.role == "tool" or last.text.startswith(NOT_THE_USER):
            return f"news: {last.text}"
        if word == "refund" and request.name == "front":
            return ToolCall("hand_to_billing", {})
        if word == "refund":
            return ToolCall("refund", {"amount": int(rest)})
        if word in ("front", "billing", "people") and word != request.name:
            return ToolCall(f"hand_to_{word}", {})
        if word == "cancel":
            return self._when_allowed(ToolCall("withdraw", {"call": rest} if rest else {}))
        return self._slowly() if word == "slowly" else f"re: {last.text}"

    async def _when_allowed(self, reply):
        self.is_writing.set()
        await self.go_on.wait()
        return reply

    async def _slowly(self):
        yield "One two "
        self.is_writing.set()
        try:
            await self.go_on.wait()
        except asyncio.CancelledError:
            self.was_cancelled.set()
            raise
        yield "three."


def turns_of(request):
    return [(turn.role, turn.text) for turn in request.turns]


async def said(test, run):
    return [(message.author, message.text) for message in await test.messages(run)]


async def first_delta(test, run):
    async with asyncio.timeout(30):
        return await anext(event async for event in test.events(run, deltas=True) if event.kind == "delta")
