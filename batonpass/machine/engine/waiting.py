"""A live chat's calls that need approval. They wait beside the chat, and belong to its thread."""

from batonpass.errors import RefusedError
from batonpass.machine.engine import past, thread, transitions
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.values import Json, encode
from batonpass.protocol.visits import ASKING, Visit, WaitingCall


def may_wait(run: Run, tool: Visit) -> bool:
    """Only an agent with a History could hear the outcome later."""
    agent = run.parent(tool)
    prompting = run.step(agent).prompting if agent else None
    return bool(prompting and prompting.withdraws)


def set_aside(run: Run, tool: Visit) -> None:
    """Tells the agent that the call waits, so that it goes on."""
    agent, exchange = run.parent(tool), transitions.exchange_of(run, tool)
    assert agent is not None
    run.thread.calls_set_aside += 1
    exchange.waits_as = f"{exchange.tool}-{run.thread.calls_set_aside}"
    tool.call.waiting = WaitingCall(name=exchange.waits_as, request=exchange.model_copy(), after=run.thread.last_taken)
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
    """Lets approved calls begin, once the user has been answered. Their last message may be the one to cancel."""
    queued, main = run.visits("queued"), run.main
    is_answering = main is not None and main.phase in (*ASKING, "accept", "join")
    if not queued or thread.unread(run) or run.thread.unanswered or (is_answering and not run.hold):
        return
    for tool in queued:
        assert tool.waiting is not None
        tool.waiting.begun = True
        tool.phase = "work"
        run.record(events.Plain(kind="released"), tool)


def withdraw(run: Run, name: Json, by: str) -> str:
    """Returns the call's name. `name` may also be the id of its review, or the id that a model gave it."""
    waiting = {tool.waiting.name: tool for tool in run.waiting_calls if tool.waiting}
    if not waiting:
        raise RefusedError("no call is waiting. One that has been made cannot be withdrawn: it is too late")
    named = [tool for tool in waiting.values() if not name or name in _names(tool)]
    if len(named) != 1:
        problem = "several calls are waiting, so say which" if named else f"no call {encode(name)} is waiting"
        raise RefusedError(f"{problem}. Waiting: {', '.join(waiting)}")
    [tool] = named
    assert tool.waiting is not None
    if tool.waiting.begun:
        raise RefusedError(f"it is too late, since {tool.waiting.name} has begun")
    transitions.withdraw(run, tool, by)
    return tool.waiting.name


def _names(tool: Visit) -> list[str]:
    assert tool.waiting is not None
    names = [tool.waiting.name, tool.waiting.request.id, tool.waiting.request.tool]
    return [*names, tool.review.id] if tool.review else names
