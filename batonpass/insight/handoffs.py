"""Retention's baselines: the two usual ways to hand a user on without a user model."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from batonpass.errors import InputError
from batonpass.memory.beliefs.extraction import an_object
from batonpass.memory.working import tokens
from batonpass.models.answers import read_object
from batonpass.models.base import Reply, Request, Turn

Ask = Callable[[Request], Awaitable[Reply]]

SUMMARISE = (
    "Summarise this for the next agent in three sentences. Keep what is known about the user."
)


class TranscriptHandoff:
    """Each agent gets the conversation and all that was said since.

    Over budget, the oldest lines go.
    """

    def __init__(self, conversation: str) -> None:
        self.lines = conversation.splitlines()

    def added_to(self, request: Request, budget: int) -> Request:
        lines = list(self.lines)
        room = budget - tokens(request.text)
        while lines and tokens("\n".join(lines)) > room:
            del lines[0]
        first, *rest = request.turns
        first = replace(first, text="\n".join(["So far:", *lines, "", first.text]))
        return replace(request, turns=(first, *rest))

    async def hear(self, agent: str, reply: Reply, ask: Ask) -> None:
        self.lines.append(f"{agent}: {reply.text}")


class SummaryHandoff(TranscriptHandoff):
    """The first agent gets the conversation.

    Each later one gets a summary of what the one before it was given and said.
    """

    async def hear(self, agent: str, reply: Reply, ask: Ask) -> None:
        await super().hear(agent, reply, ask)
        schema = an_object(summary={"type": "string", "maxLength": 600})
        so_far = Turn("user", "\n".join(self.lines))
        summary = await ask(Request("summary", SUMMARISE, (so_far,), schema))
        try:
            self.lines = [str(read_object(summary).get("summary"))]
        except InputError:
            self.lines = [summary.text]
