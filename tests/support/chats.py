"""A chat with a tool that needs approval, for tests of the ways in to a conversation."""

from datetime import timedelta

from temporalio import activity

from batonpass import END, Agent, History, Message, Review, Tool, Wait
from batonpass.testing import ToolCall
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
