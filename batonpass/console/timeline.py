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
    match said := event.typed:
        case events.Decided(timed_out=True):
            return f"Nobody decided `{state}` in time, so its deadline chose to {said.decision}."
        case events.Decided():
            return f"{said.by} chose to {said.decision}" + (f": {said.note}" if said.note else ".")
        case events.ReviewChanged(kind="review_escalated"):
            return f"The review of `{state}` was escalated to {said.to or 'everybody'}."
        case events.Learned():
            dropped = "".join(f" Not kept: {why}." for why in said.dropped)
            return (
                f"{label(state)} learned: {', '.join(map(label, said.keys)) or 'nothing'}.{dropped}"
            )
        case events.Trouble():
            return f"{label(state)}, {said.kind.replace('_', ' ')}: {said.message}"
        case events.Refused():
            return f"A {said.signal} was refused: {said.reason}"
        case events.Degraded():
            return f"`{state}` was degraded: {said.how}"
        case events.Ended():
            return f"The run ended: {said.status}. {said.reason or said.message}".strip()
        case events.Handed(kind="handed_off"):
            return f"`{state}` handed the thread to `{said.to}`."
        case events.Handed():
            return f"The thread was {said.kind.replace('_', ' ')} by {said.by}."
        case events.Withdrawn():
            return f"The call `{said.call}` was withdrawn by {said.by}."
        case events.Stopped():
            return f"The reply of `{state}` was stopped."
    return _PLAIN[event.kind].format(state=state) if event.kind in _PLAIN else None


def loops_run_out(plan: Plan, logged: Sequence[Event]) -> dict[int, str]:
    """By the number of the event before which a loop's limit turned the run aside."""
    moves = [
        e
        for e in logged
        if e.kind in ("committed", "timed_out", "entered", "ended") and not e.typed.nested
    ]
    found = {}
    for left, then in pairwise(moves):
        edge = _edge_taken(plan, left)
        if edge and edge.times is not None and edge.to != edge.otherwise == _target(then):
            times = "once" if edge.times == 1 else f"{edge.times} times"
            found[then.number] = (
                f"It ran out of loops: `{left.state}` may go on to `{edge.to}` only {times}."
            )
    return found


def _edge_taken(plan: Plan, event: Event) -> Edge | None:
    if (step := plan.steps.get(event.state or "")) is None:
        return None
    if event.kind == "committed":
        return step.then.edges.get(event.details.get("route") or OTHERWISE)
    return step.on_timeout if event.kind == "timed_out" else None


def _target(event: Event) -> str | None:
    if event.kind == "ended":
        return {"done": END, "rejected": REJECTED}.get(event.details["status"])
    return event.state if event.kind == "entered" else None
