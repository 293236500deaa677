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
# In a row. After that the cause is unlikely to be the latest message, and a person must look.
MAX_REFUSALS = 5
PARKED = "Sorry, something has gone wrong. A person will look at this, and your messages are kept."
REFUSALS = {
    "model_refused": "Sorry, I cannot answer that message.",
    "unreadable_file": "Sorry, I could not read that file. Please send your message again with another, or with none.",
}
_REPLYING: tuple[Phase, ...] = ("work", "judge")
_STAFF_MAY_STOP: tuple[Phase, ...] = (*_REPLYING, "accept", "review", "parked")


def attend(run: Run) -> None:
    """Does whatever the thread now calls for. It is asked before any activity starts."""
    if run.checkpoint.ending or not (
        run.format.keeps_threads and (run.sides.waits or run.plan.is_chat)
    ):
        return
    if (
        (main := run.main)
        and run.step(main).kind == "agent"
        and main.agent.hands_to
        and main.phase == "work"
    ):
        _hand_off(run, main, main.agent.hands_to)
    if run.hold:
        run.thread.stopping = False
        _give_way_to_staff(run)
    elif run.thread.stopping:
        give_way(run, "stop")
    elif run.plan.live and any(run.plan.live in message.fits for message in thread.unread(run)):
        give_way(run, "message")
    waiting.release(run)
    if is_at_rest(run):
        _go_on_unasked(run)
    _tell_if_parked(run)


def is_at_rest(run: Run) -> bool:
    """Whether it is the user's turn."""
    main = run.main
    return bool(main and main.phase == "wait" and main.state in run.sides.waits and not run.hold)


def _go_on_unasked(run: Run) -> None:
    state = run.thread
    state.stopping = False
    if not state.unanswered:
        state.hurried = 0
    if target := state.detour:
        notes = state.notes
        state.detour, state.notes, state.wake = None, [], False
        transitions.enter(run, target, notes)
    elif state.holder and state.wake:
        state.wake = False
        transitions.enter(run, state.holder)
    else:
        waiting.ask_again(run)


def detour(run: Run, target: str, note: str) -> None:
    """For a rejection beside the chat. The state that the run is in is left to finish first."""
    run.thread.detour = target
    run.thread.notes = [*run.thread.notes, note][-transitions.MAX_NOTES :]


def note_request(run: Run, visit: Visit) -> None:
    """A request of the holder's has every outcome so far, so none of them need wake it again."""
    if visit.state == run.thread.holder and visit.phase == "work":
        run.thread.wake = False


def give_way(run: Run, cause: events.StopCause) -> None:
    """Gives up the reply that is under way, if there is one, and goes back to the user's Wait."""
    main = run.main
    if main is None or main.phase not in _REPLYING or (wait := _way_back(run, main)) is None:
        return
    if cause != "message" or run.step(main).history:
        _abandon(run, main, cause, wait)


def _way_back(run: Run, visit: Visit) -> str | None:
    prompting = run.step(visit).prompting
    if prompting is None or prompting.yields_to is None:
        return None
    leads_back = any(
        edge.to == BACK for edge in run.plan.steps[prompting.yields_to].then.edges.values()
    )
    return None if leads_back and run.thread.holder is None else prompting.yields_to


def _abandon(run: Run, visit: Visit, cause: events.StopCause, target: str) -> None:
    thread.cut_short(run, visit, cause)
    run.stopped.add(visit.id)
    run.thread.notes = visit.notes
    transitions.enter(run, target)


def _give_way_to_staff(run: Run) -> None:
    main = run.main
    if main and main.phase in _STAFF_MAY_STOP and (wait := _way_back(run, main)):
        _abandon(run, main, "staff", wait)


def silence(run: Run) -> None:
    """At a takeover.

    An agent that cannot go back to a Wait begins again, and is held back until staff have gone.
    """
    _give_way_to_staff(run)
    main = run.main
    if main and main.phase == "gather":
        transitions.open_visit(run, main)
    elif (
        main
        and run.step(main).kind == "agent"
        and main.phase in _STAFF_MAY_STOP
        and is_held_back(run, main)
    ):
        _abandon(run, main, "staff", main.state)


def is_held_back(run: Run, visit: Visit) -> bool:
    """Whether its work must wait because staff hold the thread."""
    if run.hold is None or visit.phase == "learn" or run.step(visit).kind in ("tool", "wait"):
        return False
    root = run.root_of(visit)
    return bool(run.step(root).history) or run.sides.speaks(root.state)


def stop(run: Run) -> None:
    """If the reply's request has yet to begin, or its calls to end, it is given up when it gets
    that far.
    """
    main = run.main
    if main is None or run.hold or main.phase in ("wait", "review", "parked"):
        return
    if not any(step.prompting and step.prompting.yields_to for step in run.plan.steps.values()):
        raise RefusedError("no reply of this pipeline can be stopped; give it a live Wait")
    run.thread.stopping = True
    give_way(run, "stop")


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


def goes_in_circles(run: Run, visit: Visit, route: str | None) -> Failed | None:
    """Counts a route from one of a thread's agents to another. A `Loop` has a limit of its own."""
    step = run.step(visit)
    if not (
        run.format.keeps_threads
        and run.sides.waits
        and step.history
        and run.sides.speaks(step.name)
    ):
        return None
    edge = step.then.edges.get(route or OTHERWISE)
    if (
        edge is None
        or edge.times
        or not run.sides.speaks(edge.to)
        or not run.plan.steps[edge.to].history
    ):
        return None
    routed = run.thread.routed
    if len(routed) - len(set(routed)) >= MAX_HANDOFFS - 1:
        return failed(
            "handoff_loop", f"Agents routed one message to each other {len(routed)} times."
        )
    routed.append(edge.to)
    return None


def answer_as_refused(run: Run, visit: Visit, failure: Failed) -> bool:
    """Keeps a message that no model will take from ending the chat.

    Returns whether the visit is over.
    """
    step = run.step(visit)
    if not (
        run.format.keeps_threads
        and failure.cause in REFUSALS
        and step.history
        and visit.phase == "work"
    ):
        return False
    if step.on_failure != "park":
        thread.leave_out(run, visit)
        return False
    wait = _way_back(run, visit)
    if wait is None or run.thread.refusals >= MAX_REFUSALS:
        return False
    run.thread.refusals += 1
    was_woken = not run.thread.unanswered
    thread.leave_out(run, visit)
    transitions.degrade(
        run, visit, f"refused a message ({failure.cause}: {clip(failure.message, 300)})"
    )
    # It was a call's result that was refused, and the user is still to hear the outcome.
    if was_woken:
        run.thread.wake = True
    else:
        thread.say(run, REFUSALS[failure.cause])
    transitions.enter(run, wait)
    return True


def _tell_if_parked(run: Run) -> None:
    """Only a live chat is sure to show its user the thread. A conversation by mail is not."""
    is_parked = run.plan.live is not None and views.is_stuck(run.checkpoint)
    if is_parked and not run.thread.told_parked:
        thread.say(run, PARKED)
    run.thread.told_parked = is_parked
