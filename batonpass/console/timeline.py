"""A line in words for each of a run's events that has no output to show."""

from collections.abc import Sequence
from itertools import pairwise

from batonpass.console.rendering import label
from batonpass.protocol import events
from batonpass.protocol.plan import END, OTHERWISE, REJECTED, Edge, Plan
from batonpass.store.records import Event

_PLAIN = {
    "upgraded": "The run moved to the pipeline as it was then deployed.",
    "retried": "`{state}` was retried.",
    "timed_out": "`{state}` timed out: no message came in time.",
    "revived": "The run was revived from its last checkpoint.",
    "review_reminded": "The reviewers of `{state}` were reminded.",
    "review_closed": "The review of `{state}` was closed with no decision.",
}


def line_of(event: Event) -> str | None:
    state = event.state or "the run"
    typed = event.typed
    match typed:
        case events.Decided(timed_out=True):
            return f"Nobody decided `{state}` in time, so its deadline chose to {typed.decision}."
        case events.Decided():
            ending = f": {typed.note}" if typed.note else "."
            return f"{typed.by} chose to {typed.decision}{ending}"
        case events.ReviewChanged(kind="review_escalated"):
            return f"The review of `{state}` was escalated to {typed.to or 'everybody'}."
        case events.Learned():
            dropped = "".join(f" Not kept: {why}." for why in typed.dropped)
            learned = ", ".join(map(label, typed.keys)) or "nothing"
            return f"{label(state)} learned: {learned}.{dropped}"
        case events.Trouble():
            return f"{label(state)}, {typed.kind.replace('_', ' ')}: {typed.message}"
        case events.Refused():
            return f"A {typed.signal} was refused: {typed.reason}"
        case events.Degraded():
            return f"`{state}` was degraded: {typed.how}"
        case events.Ended():
            return f"The run ended: {typed.status}. {typed.reason or typed.message}".strip()
        case events.Handed(kind="handed_off"):
            return f"`{state}` handed the thread to `{typed.to}`."
        case events.Handed():
            return f"The thread was {typed.kind.replace('_', ' ')} by {typed.by}."
        case events.Withdrawn():
            return f"The call `{typed.call}` was withdrawn by {typed.by}."
        case events.Stopped():
            return f"The reply of `{state}` was stopped."
    return _PLAIN[event.kind].format(state=state) if event.kind in _PLAIN else None


def loops_run_out(plan: Plan, logged: Sequence[Event]) -> dict[int, str]:
    """Returns a line for each time that a loop hit its limit, by the next event's number."""
    kinds = ("committed", "timed_out", "entered", "ended")
    moves = [event for event in logged if event.kind in kinds and not event.typed.nested]
    found = {}
    for left, then in pairwise(moves):
        edge = _edge_taken(plan, left)
        if edge is None or edge.times is None:
            continue
        if edge.otherwise != edge.to and _target(then) == edge.otherwise:
            times = "once" if edge.times == 1 else f"{edge.times} times"
            found[then.number] = (
                f"It ran out of loops: `{left.state}` may go on to `{edge.to}` only {times}."
            )
    return found


def _edge_taken(plan: Plan, event: Event) -> Edge | None:
    step = plan.steps.get(event.state or "")
    if step is None:
        return None
    if event.kind == "committed":
        return step.then.edges.get(event.details.get("route") or OTHERWISE)
    return step.on_timeout if event.kind == "timed_out" else None


def _target(event: Event) -> str | None:
    if event.kind == "ended":
        return {"done": END, "rejected": REJECTED}.get(event.details["status"])
    return event.state if event.kind == "entered" else None
