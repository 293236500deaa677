"""A run's past as a conversation."""

from dataclasses import dataclass
from typing import Literal

from batonpass.protocol.past import Entry
from batonpass.protocol.plan import Plan
from batonpass.protocol.values import Json, hide


@dataclass(frozen=True)
class Line:
    role: Literal["user", "assistant", "call"]
    state: str
    value: Json  # What was said, or a call's result.
    tool: str = ""
    arguments: Json = None
    error: str | None = None


def transcript(plan: Plan, entries: list[Entry]) -> list[Line]:
    lines: list[Line] = []
    speakers = {source.root for dialogue in plan.dialogues for source in dialogue.assistant}
    for entry in entries:
        if (call := entry.call) is None:
            said = [turn for dialogue in plan.dialogues for turn in dialogue.said(entry.state, hide(entry.output))]
            lines += [
                Line(role, entry.state, value)
                for at, (role, value) in enumerate(said)
                if (role, value) not in said[:at]
            ]
        elif call.id or entry.state not in speakers:  # A Task that sends a reply is shown as that reply.
            state = f"{entry.state}.{call.tool}" if call.id else entry.state
            lines.append(Line("call", state, hide(call.result), call.tool, hide(call.arguments), call.error))
    return lines
