"""A live chat's calls that need approval. They wait beside the chat, and belong to its thread."""

from batonpass.errors import RefusedError
from batonpass.machine.engine import answers, past, questions, thread, transitions
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.values import Json, encode
from batonpass.protocol.visits import ASKING, Visit, WaitingCall

UNANSWERED = (
    "This was approved, but the user has written since, and got no answer. "
    "Read that, and decide again."
)


def may_wait(run: Run, tool: Visit) -> bool:
    """Whether a call may wait for approval while its agent goes on.

    Only a live chat's agent with a History could hear the outcome later.
    """
    agent = run.parent(tool)
    prompting = run.step(agent).prompting if agent else None
    return bool(prompting and prompting.withdraws)


def set_aside(run: Run, tool: Visit) -> None:
    """Detaches a call from its agent, which is told that the call waits, and goes on."""
    agent = run.parent(tool)
    record = answers.record_of(run, tool)
    assert agent is not None
    run.thread.calls_set_aside += 1
    record.waits_as = f"{record.tool}-{run.thread.calls_set_aside}"
    tool.call.waiting = WaitingCall(
        name=record.waits_as, request=record.model_copy(), after=run.thread.last_taken
    )
    record.error = still_waits(tool.call.waiting)
    past.add_call(run, agent, record)
    tool.parent = None
    tool.aside = True
    if not run.children(agent):
        agent.phase = "work"


def still_waits(call: WaitingCall) -> str:
    """What an agent is told in place of a waiting call's result."""
    if call.begun:
        return (
            f"This call, {call.name}, has been approved and is under way. "
            "You will be told how it ends."
        )
    return (
        f"Not run yet: this call, {call.name}, is waiting for a person's approval. "
        "You will be told how it ends. If the user no longer wants it, withdraw it."
    )


def same_as(run: Run, digest: str) -> WaitingCall | None:
    """The waiting call that has this digest of its tool and arguments, if there is one."""
    calls = (tool.waiting for tool in run.waiting_calls if tool.waiting)
    return next((call for call in calls if call.request.digest == digest), None)


def release(run: Run) -> None:
    """Lets approved calls begin, once the user has been answered.

    They wait until then because the user's last message may be the one that calls them off.
    """
    main = run.main
    is_answering = main is not None and main.phase in (*ASKING, "accept", "join") and not run.hold
    if is_answering:
        return
    for tool in run.visits("queued"):
        call = tool.waiting
        assert call is not None
        # The last messages seen by the call's agent, by its reviewer, and by whoever last answered.
        seen = (call.after, call.warned_of, run.thread.last_heeded)
        is_clear = run.thread.last_taken is None or run.thread.last_taken in seen
        if is_clear and not thread.unread(run):
            call.begun = True
            tool.phase = "work"
            run.record(events.Plain(kind="released"), tool)
        else:
            questions.tell_staff(
                run, f"The call {call.name} is approved, and begins as soon as you answer the user."
            )


def ask_again(run: Run) -> None:
    """Asks again for approval of the calls that are still queued when it is the user's turn.

    The user got no answer, because the reply was stopped, was refused or failed.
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
    """Withdraws a waiting call, and returns its name.

    `name` may also be the tool's name, the id of the call's review, or the id that a model gave the
    call. It may be empty if only one call is waiting.
    """
    waiting = {tool.waiting.name: tool for tool in run.waiting_calls if tool.waiting}
    if not waiting:
        raise RefusedError(
            "no call is waiting. One that has been made cannot be withdrawn: it is too late"
        )
    named = [tool for tool in waiting.values() if not name or name in _names(tool)]
    if len(named) != 1:
        if named:
            problem = "several calls are waiting, so say which"
        else:
            problem = f"no call {encode(name)} is waiting"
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
