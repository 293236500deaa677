"""A live chat's calls that need approval. They wait beside the chat, and belong to its thread."""

from batonpass.errors import RefusedError
from batonpass.machine.engine import answers, past, questions, thread, transitions
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.values import Json, encode
from batonpass.protocol.visits import ASKING, Visit, WaitingCall

UNANSWERED = "This was approved, but the user has written since, and got no answer. Read that, and decide again."


def may_wait(run: Run, tool: Visit) -> bool:
    """Only an agent with a History could hear the outcome later."""
    agent = run.parent(tool)
    prompting = run.step(agent).prompting if agent else None
    return bool(prompting and prompting.withdraws)


def set_aside(run: Run, tool: Visit) -> None:
    """Tells the agent that the call waits, so that it goes on."""
    agent, exchange = run.parent(tool), answers.exchange_of(run, tool)
    assert agent is not None
    run.thread.calls_set_aside += 1
    exchange.waits_as = f"{exchange.tool}-{run.thread.calls_set_aside}"
    tool.call.waiting = WaitingCall(
        name=exchange.waits_as, request=exchange.model_copy(), after=run.thread.last_taken
    )
    exchange.error = still_waits(tool.call.waiting)
    past.add_call(run, agent, exchange)
    tool.parent = None
    tool.aside = True
    if not run.children(agent):
        agent.phase = "work"


def still_waits(call: WaitingCall) -> str:
    if call.begun:
        return f"This call, {call.name}, has been approved and is under way. You will be told how it ends."
    return (
        f"Not run yet: this call, {call.name}, is waiting for a person's approval. You will be told how it ends. "
        "If the user no longer wants it, withdraw it."
    )


def same_as(run: Run, digest: str) -> WaitingCall | None:
    calls = (tool.waiting for tool in run.waiting_calls if tool.waiting)
    return next((call for call in calls if call.request.digest == digest), None)


def release(run: Run) -> None:
    """Lets approved calls begin, once the user has been answered.

    Their last message may be the one to cancel.
    """
    queued, main = run.visits("queued"), run.main
    is_answering = main is not None and main.phase in (*ASKING, "accept", "join") and not run.hold
    for tool in [] if is_answering else queued:
        call = tool.waiting
        assert call is not None
        is_clear = run.thread.last_taken in (
            None,
            call.after,
            call.warned_of,
            run.thread.last_heeded,
        )
        if is_clear and not thread.unread(run):
            call.begun = True
            tool.phase = "work"
            run.record(events.Plain(kind="released"), tool)
        else:
            questions.tell_staff(
                run, f"The call {call.name} is approved, and begins as soon as you answer the user."
            )


def ask_again(run: Run) -> None:
    """For calls that are still queued when it is the user's turn: a reply was stopped or refused,
    or has failed.
    """
    for tool in run.visits("queued"):
        assert tool.waiting is not None
        tool.waiting.warned_of = run.thread.last_taken
        tool.call.approved = False
        if tool.call.inner:  # The question is now about the tool's own call.
            tool.call.inner = None
            tool.call.tracing = None
        transitions.restart(run, tool)
        questions.ask(run, tool, "action", run.step(tool).approve, tool.call.arguments, UNANSWERED)


def withdraw(run: Run, name: Json, by: str) -> str:
    """Returns the call's name.

    `name` may also be the id of its review, or the id that a model gave it.
    """
    waiting = {tool.waiting.name: tool for tool in run.waiting_calls if tool.waiting}
    if not waiting:
        raise RefusedError(
            "no call is waiting. One that has been made cannot be withdrawn: it is too late"
        )
    named = [tool for tool in waiting.values() if not name or name in _names(tool)]
    if len(named) != 1:
        problem = (
            "several calls are waiting, so say which"
            if named
            else f"no call {encode(name)} is waiting"
        )
        raise RefusedError(f"{problem}. Waiting: {', '.join(waiting)}")
    [tool] = named
    assert tool.waiting is not None
    if tool.waiting.begun:
        raise RefusedError(f"it is too late, since {tool.waiting.name} has begun")
    answers.withdraw(run, tool, by)
    return tool.waiting.name


def _names(tool: Visit) -> list[str]:
    assert tool.waiting is not None
    names = [tool.waiting.name, tool.waiting.request.id, tool.waiting.request.tool]
    return [*names, tool.review.id] if tool.review else names
