"""Whose turn it is in a thread: stopping a reply, waking an agent, and passing the thread on."""

from batonpass.errors import RefusedError
from batonpass.machine.engine import thread, transitions, views, waiting
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.outcomes import Failed, failed
from batonpass.protocol.plan import BACK, OTHERWISE
from batonpass.protocol.values import clip
from batonpass.protocol.visits import Phase, Visit

MAX_HANDOFFS = 5
# After this many refusals in a row, the latest message is unlikely to be the cause, and a person
# must look.
MAX_REFUSALS = 5
PARKED = "Sorry, something has gone wrong. A person will look at this, and your messages are kept."
REFUSALS = {
    "model_refused": "Sorry, I cannot answer that message.",
    "unreadable_file": (
        "Sorry, I could not read that file. "
        "Please send your message again with another, or with none."
    ),
}
_REPLYING: tuple[Phase, ...] = ("work", "judge")
_STAFF_MAY_STOP: tuple[Phase, ...] = (*_REPLYING, "accept", "review", "parked")


def advance(run: Run) -> None:
    """Does whatever the thread now calls for. The engine calls this before any activity starts."""
    if run.checkpoint.ending or not run.format.keeps_threads:
        return
    if not (run.sides.waits or run.plan.is_chat):
        return
    main = run.main
    if main and main.phase == "work" and run.step(main).kind == "agent" and main.agent.hands_to:
        _hand_off(run, main, main.agent.hands_to)
    if run.hold:
        run.thread.stopping = False
        _stop_reply_for_staff(run)
    elif run.thread.stopping:
        stop_reply(run, "stop")
    elif run.plan.live and any(run.plan.live in message.fits for message in thread.unread(run)):
        stop_reply(run, "message")
    waiting.release(run)
    if is_at_rest(run):
        _resume_at_rest(run)
    _tell_if_parked(run)


def is_at_rest(run: Run) -> bool:
    """Whether it is the user's turn."""
    main = run.main
    return bool(main and main.phase == "wait" and main.state in run.sides.waits and not run.hold)


def _resume_at_rest(run: Run) -> None:
    """On the user's turn, does what was put off: a detour, a wake, or a repeated approval."""
    state = run.thread
    state.stopping = False
    if not state.unanswered:
        state.hurried = 0
    if target := state.detour:
        notes = state.notes
        state.detour = None
        state.notes = []
        state.wake = False
        transitions.enter(run, target, notes)
    elif state.holder and state.wake:
        state.wake = False
        transitions.enter(run, state.holder)
    else:
        waiting.ask_again(run)


def detour(run: Run, target: str, note: str) -> None:
    """Sends the run to `target` once it is the user's turn.

    This is for the rejection of a visit that is aside. The state that the run is in finishes first.
    """
    run.thread.detour = target
    run.thread.notes = [*run.thread.notes, note][-transitions.MAX_NOTES :]


def note_request(run: Run, visit: Visit) -> None:
    """Cancels a wake when the holder makes a request, since that has every outcome so far."""
    if visit.state == run.thread.holder and visit.phase == "work":
        run.thread.wake = False


def stop_reply(run: Run, cause: events.StopCause) -> None:
    """Gives up the reply that is under way, if there is one, and goes back to the user's Wait."""
    main = run.main
    if main is None or main.phase not in _REPLYING:
        return
    wait = _way_back(run, main)
    if wait is None:
        return
    if cause != "message" or run.step(main).history:
        _abandon(run, main, cause, wait)


def _way_back(run: Run, visit: Visit) -> str | None:
    """The Wait to which the run goes if this visit's reply is stopped, or None if it cannot be."""
    prompting = run.step(visit).prompting
    if prompting is None or prompting.yields_to is None:
        return None
    wait = run.plan.steps[prompting.yields_to]
    leads_back = any(edge.to == BACK for edge in wait.then.edges.values())
    if leads_back and run.thread.holder is None:
        return None
    return prompting.yields_to


def _abandon(run: Run, visit: Visit, cause: events.StopCause, target: str) -> None:
    thread.record_stop(run, visit, cause)
    run.stopped.add(visit.id)
    run.thread.notes = visit.notes
    transitions.enter(run, target)


def _stop_reply_for_staff(run: Run) -> None:
    main = run.main
    if main is None or main.phase not in _STAFF_MAY_STOP:
        return
    if wait := _way_back(run, main):
        _abandon(run, main, "staff", wait)


def stop_for_takeover(run: Run) -> None:
    """Stops whatever would speak, when staff take the thread over.

    An agent that cannot go back to a Wait begins again, and is held back until staff have gone.
    """
    _stop_reply_for_staff(run)
    main = run.main
    if main is None:
        return
    is_stoppable_agent = run.step(main).kind == "agent" and main.phase in _STAFF_MAY_STOP
    if main.phase == "gather":
        transitions.open_visit(run, main)
    elif is_stoppable_agent and is_held_back(run, main):
        _abandon(run, main, "staff", main.state)


def is_held_back(run: Run, visit: Visit) -> bool:
    """Whether a visit's work must wait because staff hold the thread."""
    if run.hold is None or visit.phase == "learn" or run.step(visit).kind in ("tool", "wait"):
        return False
    root = run.root_of(visit)
    return bool(run.step(root).history) or run.sides.speaks(root.state)


def stop(run: Run) -> None:
    """Stops the reply, as the user asked.

    If its request has yet to begin, or its calls have yet to end, it stops when it gets that far.
    """
    main = run.main
    if main is None or run.hold or main.phase in ("wait", "review", "parked"):
        return
    if not any(step.prompting and step.prompting.yields_to for step in run.plan.steps.values()):
        raise RefusedError("no reply of this pipeline can be stopped; give it a live Wait")
    run.thread.stopping = True
    stop_reply(run, "stop")


def _hand_off(run: Run, visit: Visit, target: str) -> None:
    run.thread.handoffs += 1
    handed = events.Handed(kind="handed_off", to=target)
    if visit.usage_learning.requests:
        handed.usage_learning = visit.usage_learning
    run.record(handed, visit)
    run.checkpoint.outputs.pop(visit.state, None)
    transitions.enter(run, target, visit.notes)


def too_many_handoffs(run: Run) -> Failed | None:
    if run.thread.handoffs < MAX_HANDOFFS:
        return None
    return failed(
        "handoff_loop",
        f"Agents handed the thread on {MAX_HANDOFFS} times in a row, and said nothing.",
    )


def count_route(run: Run, visit: Visit, route: str | None) -> Failed | None:
    """Counts a route from one of a thread's agents to another.

    Returns a failure if they are going in circles. A `Loop` has its own limit, and is not counted.
    """
    step = run.step(visit)
    if not (run.format.keeps_threads and run.sides.waits):
        return None
    if not (step.history and run.sides.speaks(step.name)):
        return None
    edge = step.then.edges.get(route or OTHERWISE)
    if edge is None or edge.times:
        return None
    if not (run.sides.speaks(edge.to) and run.plan.steps[edge.to].history):
        return None
    routed = run.thread.routed
    repeats = len(routed) - len(set(routed))
    if repeats >= MAX_HANDOFFS - 1:
        message = f"Agents routed one message to each other {len(routed)} times."
        return failed("handoff_loop", message)
    routed.append(edge.to)
    return None


def answer_as_refused(run: Run, visit: Visit, failure: Failed) -> bool:
    """Keeps a message that no model will take from ending the chat.

    Returns whether the visit is over.
    """
    step = run.step(visit)
    if not run.format.keeps_threads or failure.cause not in REFUSALS:
        return False
    if not step.history or visit.phase != "work":
        return False
    if step.on_failure != "park":
        thread.exclude_refused(run, visit)
        return False
    wait = _way_back(run, visit)
    if wait is None or run.thread.refusals >= MAX_REFUSALS:
        return False
    run.thread.refusals += 1
    was_woken = not run.thread.unanswered
    thread.exclude_refused(run, visit)
    transitions.degrade(
        run, visit, f"refused a message ({failure.cause}: {clip(failure.message, 300)})"
    )
    if was_woken:
        # What was refused was a call's result, and the user is still to hear the outcome.
        run.thread.wake = True
    else:
        thread.say(run, REFUSALS[failure.cause])
    transitions.enter(run, wait)
    return True


def _tell_if_parked(run: Run) -> None:
    """Tells the user of a live chat, once, that the run has parked.

    Other threads, such as one by mail, may never show the user this message.
    """
    is_parked = run.plan.live is not None and views.is_stuck(run.checkpoint)
    if is_parked and not run.thread.told_parked:
        thread.say(run, PARKED)
    run.thread.told_parked = is_parked
