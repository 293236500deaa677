"""Checkpoints outside a running workflow: copies that leave the store, and the start of a rerun."""

from collections.abc import Callable

from batonpass.machine.engine.answers import conclusion
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.past import LOST, Entry
from batonpass.protocol.threads import ThreadState
from batonpass.protocol.values import Json

_KEPT_BY_A_RERUN = ("format", "pipeline", "user", "input", "groups", "outputs", "last", "past")
LEFT_BEHIND = (
    "It belongs to an earlier run of this conversation, and its outcome is not known here."
)


def for_rerun(checkpoint: Checkpoint, *, live: bool) -> Checkpoint:
    kept = {name: getattr(checkpoint, name) for name in _KEPT_BY_A_RERUN}
    kept["entered_at"] = checkpoint.entered_at or checkpoint.began
    thread = checkpoint.thread
    kept["thread"] = ThreadState(holder=thread.holder, calls_set_aside=thread.calls_set_aside)
    return Checkpoint(key="", began=0, rehearsal=not live, **kept)


def calls_left_behind(checkpoint: Checkpoint) -> list[Entry]:
    """The entries that tell a rerun's agents about the first run's waiting calls.

    A rerun takes no waiting call with it, since the first run may make that call too.
    """
    waiting = [visit for _, visit in sorted(checkpoint.active.items()) if visit.waiting]
    return [conclusion(checkpoint.key, tool, error=LEFT_BEHIND) for tool in waiting]


def map_values(checkpoint: Checkpoint, change: Callable[[Json], Json]) -> None:
    """Applies `change`, in place, to each value that a user or a model gave.

    The checkpoint must be one that was taken at a handoff or at the end.
    """
    checkpoint.input = change(checkpoint.input)
    given = [visit.given for visit in checkpoint.active.values() if visit.given]
    for records in (checkpoint.outputs.values(), checkpoint.inbox, given):
        for record in records:
            record.value = change(record.value)
    for visit in checkpoint.active.values():
        if visit.waiting:
            visit.call.arguments = change(visit.call.arguments)
            visit.call.made = change(visit.call.made)
            visit.waiting.request.arguments = change(visit.waiting.request.arguments)
        if visit.aside and visit.review:
            visit.review.output = change(visit.review.output)
    for unread in checkpoint.inbox:
        unread.variants = {wait: change(value) for wait, value in unread.variants.items()}


def map_content(checkpoint: Checkpoint, change: Callable[[Json], Json]) -> None:
    """As `map_values`, and also the notes and reasons that may quote one."""
    map_values(checkpoint, change)
    checkpoint.degraded = {state: change(how) for state, how in checkpoint.degraded.items()}
    checkpoint.refused = []
    for visit in checkpoint.active.values():
        visit.notes = change(visit.notes)
        if visit.review:
            visit.review.reason = change(visit.review.reason)
        if visit.tracing:
            visit.tracing.origins = change(visit.tracing.origins)
    checkpoint.thread.notes = change(checkpoint.thread.notes)
    checkpoint.thread.recent = []
    if checkpoint.parent and checkpoint.parent.rounds:
        checkpoint.parent.rounds.notes = change(checkpoint.parent.rounds.notes)
    if checkpoint.ending:
        checkpoint.ending.reason = change(checkpoint.ending.reason)


def recovered(checkpoint: Checkpoint) -> list[str]:
    """Flags a checkpoint as recovered without its store. Returns what the run has lost by that."""
    checkpoint.recovered = True
    if checkpoint.past is None:
        return []
    checkpoint.past = LOST
    return ["the run's history: its earlier turns, outputs and calls"]
