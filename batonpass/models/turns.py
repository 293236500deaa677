"""Turns in a form that every provider accepts."""

from collections.abc import Sequence

from batonpass.models.base import ToolCall, Turn

GO_ON = "Go on."


def with_distinct_ids(turns: Sequence[Turn]) -> list[Turn]:
    """The turns, with a new id for each call whose id an earlier turn has used.

    Some models number their calls afresh in each reply, and some providers refuse an id that comes
    twice.
    """
    seen: set[str] = set()
    renamed: dict[str, str] = {}  # For the latest assistant's turn, and the results that follow it.
    distinct: list[Turn] = []
    for turn in turns:
        if turn.role == "assistant":
            renamed = {
                call.id: f"call_again_{len(distinct)}_{n}"
                for n, call in enumerate(turn.calls)
                if call.id in seen
            }
            seen |= {call.id for call in turn.calls}
        if any(call.id in renamed for call in turn.calls):
            calls = tuple(
                ToolCall(call.tool, call.arguments, renamed.get(call.id, call.id))
                for call in turn.calls
            )
            distinct.append(Turn(turn.role, turn.text, calls, turn.attachments))
        else:
            distinct.append(turn)
    return distinct


def in_alternation(turns: Sequence[Turn]) -> list[Turn]:
    """The turns, with a user's turn put between an assistant's turn and calls that follow it.

    Gemini refuses calls that follow a turn of the model's own, as they may when several agents
    speak.
    """
    found: list[Turn] = []
    for turn in turns:
        follows_assistant = bool(found) and found[-1].role == "assistant"
        if follows_assistant and turn.role == "assistant" and turn.calls:
            found.append(Turn("user", GO_ON))
        found.append(turn)
    return found
