"""How one agent sees each entry of a run's past: as a turn, as a note, or not at all."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from batonpass.machine.files import File
from batonpass.machine.messages import as_words, files_at
from batonpass.protocol.outcomes import ToolCallRecord
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import Dialogue, Step
from batonpass.protocol.values import Json, clip, encode, hide

NOT_THE_USER = "[A note from the system, which the user does not see]"
LEFT_OUT = "[This result is no longer shown.]"
BY_STAFF = "(A person on our staff wrote this.) "
_RESULT_CHARACTERS = 4000


@dataclass(frozen=True)
class SaidValue:
    role: Literal["user", "assistant"]
    value: Json
    files: list[File] = field(default_factory=list)
    message: str | None = None  # Its id in the thread.
    at: float | None = None  # When it was said.


def said_in(entry: Entry, dialogue: Dialogue) -> list[SaidValue]:
    """What the user and we said to each other in one entry.

    A user's message counts from where a Wait takes it, and not from where it arrived, so that each
    answer follows what it answers.
    """
    if entry.call:
        return []
    if not entry.state:
        return _said_outside_states(entry)
    records = {record.role: record for record in entry.messages}
    turns = dialogue.said(entry.state, entry.output)
    user_fields = [source.fields for source in dialogue.user if source.root == entry.state]
    files = files_at(entry.output, user_fields)
    if files and not any(role == "user" for role, _ in turns):
        turns.insert(0, ("user", ""))
    found = []
    for role, value in turns:
        record = records.get(role)
        message, at = (record.id, record.at) if record else (None, None)
        found.append(SaidValue(role, value, files if role == "user" else [], message, at))
        files = []  # Only the first turn has them.
    return found


def _said_outside_states(entry: Entry) -> list[SaidValue]:
    """Our side's messages in an entry that belongs to no state, such as those that staff wrote."""
    found = []
    for record in entry.messages:
        if record.role != "user" and entry.output:
            value = BY_STAFF + entry.output if record.role == "staff" else entry.output
            found.append(SaidValue("assistant", value, at=record.at))
    return found


def note_on(
    entry: Entry, agent: str, steps: Mapping[str, Step], *, with_result: bool
) -> tuple[str, Json] | None:
    """A note on a call that is not among the agent's own turns, as an introduction and a value.

    Returns None if the agent need not know of the call.
    """
    call = entry.call
    if call is None or (entry.state == agent and not call.concludes):
        return None
    if not with_result:
        call = call.model_copy(
            update={"result": LEFT_OUT, "error": call.error and "It was not made."}
        )
    if call.concludes:
        return None if call.withdrawn_by == agent else _outcome(call)
    if call.waits_as:
        words = f"The agent {entry.state} made the call {call.waits_as}, which waits for approval:"
        return words, _shown(call)
    tool = steps.get(f"{entry.state}.{call.tool}")
    has_effect = tool and tool.calling and tool.calling.effect != "none"
    if has_effect and call.error is None:
        return f"The agent {entry.state} made this call:", _shown(call) | {"result": _result(call)}
    return None


def _outcome(call: ToolCallRecord) -> tuple[str, Json]:
    """The note on how a call that waited for approval has ended."""
    if call.error:
        words = f"The call {call.concludes} no longer waits. The user should know:"
        return words, _shown(call) | {"outcome": call.error}
    notice = f" {call.notice}" if call.notice else ""
    words = (
        f"The call {call.concludes} was approved, and has been made.{notice} The user should know:"
    )
    return words, _shown(call) | {"result": _result(call)}


def _shown(call: ToolCallRecord) -> dict[str, Json]:
    return {"tool": call.tool, "arguments": own_arguments(call)}


def _result(call: ToolCallRecord) -> Json:
    result = hide(call.result)
    if len(encode(result)) <= _RESULT_CHARACTERS:
        return result
    return clip(as_words(result), _RESULT_CHARACTERS)


def own_arguments(call: ToolCallRecord) -> Json:
    """The arguments that the model gave, without those that the run filled in."""
    if not call.bound:
        return hide(call.arguments)
    return {name: hide(value) for name, value in call.arguments.items() if name not in call.bound}
