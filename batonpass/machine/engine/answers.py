"""The end of a tool call.

It is an answer to the agent that waits for it or, for a waiting call, news for the thread.
"""

from batonpass.machine.engine import past, questions
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.outcomes import ToolCallRecord
from batonpass.protocol.past import Entry
from batonpass.protocol.values import Json
from batonpass.protocol.visits import Visit


def record_of(run: Run, tool: Visit) -> ToolCallRecord:
    """The record of a tool call that its agent keeps."""
    if tool.waiting:
        return tool.waiting.request
    asker = run.parent(tool)
    assert asker is not None
    return asker.agent.calls[tool.slot - 1]  # A tool's slot is its call's number, from 1.


def note_doubt(run: Run, visit: Visit) -> None:
    """Notes that a tool may have acted, even if it ends in an error.

    It may have stored what it was given, which bears on the origins of later targets.
    """
    if run.plan.traces and run.step(visit).kind == "tool":
        record_of(run, visit).may_have_acted = True


def answer(
    run: Run, tool: Visit, *, result: Json = None, error: str | None = None, vouches: bool = False
) -> None:
    """Gives an agent the end of one tool call. The agent goes on once all its calls have ended."""
    record = record_of(run, tool)
    record.vouches = vouches
    if tool.waiting:
        _conclude(run, tool, result=result, error=error)
        return
    agent = run.parent(tool)
    assert agent is not None
    record.result = result
    record.error = error
    # A person may have edited the arguments.
    as_made = record.model_copy(update={"arguments": tool.call.arguments})
    past.add_call(run, agent, as_made)
    del run.checkpoint.active[tool.id]
    if not run.children(agent):
        agent.phase = "work"


def _conclude(
    run: Run,
    tool: Visit,
    *,
    result: Json = None,
    error: str | None = None,
    withdrawn_by: str | None = None,
) -> None:
    """Ends a waiting call.

    Staff are shown its outcome if they hold the thread, and otherwise it wakes the agent.
    """
    assert tool.waiting is not None
    entry = conclusion(
        run.checkpoint.key, tool, result=result, error=error, withdrawn_by=withdrawn_by
    )
    past.add(run, entry)
    del run.checkpoint.active[tool.id]
    # If the agent is still at work, its next request must not say that the call still waits.
    if asker := run.checkpoint.active.get(entry.visit):
        record = asker.agent.calls[tool.slot - 1]
        record.result = result
        record.error = error
        record.overruled = tool.waiting.request.overruled
    if run.hold is None:
        run.thread.wake = True
    else:
        outcome = "not been made" if error else "been made"
        questions.tell_staff(run, f"The call {tool.waiting.name} has {outcome}.")


def conclusion(
    run: str,
    tool: Visit,
    *,
    result: Json = None,
    error: str | None = None,
    withdrawn_by: str | None = None,
) -> Entry:
    """The entry that tells agents how a waiting call ended."""
    assert tool.waiting is not None
    outcome = {
        "arguments": tool.call.arguments,
        "result": result,
        "error": error,
        "withdrawn_by": withdrawn_by,
    }
    ended = {"concludes": tool.waiting.name, "reply": None, "waits_as": None}
    record = tool.waiting.request.model_copy(update=outcome | ended)
    agent_state = tool.state.partition(".")[0]
    agent_visit = tool.id.rpartition("/")[0]
    return Entry(run=run, state=agent_state, visit=agent_visit, call=record)


def withdraw(run: Run, tool: Visit, by: str) -> None:
    assert tool.waiting is not None
    questions.call_off(run, tool, f"withdrawn by {by}")
    run.record(events.Withdrawn(call=tool.waiting.name, by=by, serial=tool.serial), tool)
    _conclude(run, tool, error="Not run: it was withdrawn.", withdrawn_by=by)
