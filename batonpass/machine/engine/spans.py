"""When a run's spans open and end.

Each stretch of work is a trace of its own. A span is exported only when it ends, so one trace for a
run that waits for days would have no root meanwhile.
"""

from batonpass.machine.engine import timers
from batonpass.machine.engine.run import Run, phase_of
from batonpass.protocol.spans import OpenSpan, OpenSpans, SpanId
from batonpass.protocol.visits import Visit


def parent_for(run: Run, visit: Visit) -> SpanId | None:
    """The span under which a visit's next activity belongs: its agent's, or else the run's."""
    if not run.format.keeps_spans:
        return None
    if run.checkpoint.spans is None:
        run.checkpoint.spans = _open(run)
    spans = run.checkpoint.spans
    agent = run.parent(visit) if run.step(visit).kind == "tool" else visit
    if agent is None or run.step(agent).kind != "agent":
        return spans.run.id
    if agent.id not in spans.agents:
        id = SpanId(trace=spans.run.id.trace, span=run.new_id("span")[:16])
        spans.agents[agent.id] = OpenSpan(
            id=id, since=run.clock(), parent=spans.run.id, agent=agent.state
        )
    return spans.agents[agent.id].id


def _open(run: Run) -> OpenSpans:
    """Opens the span of a stretch of work. A child's first one is part of its parent's trace."""
    caller = None
    if parent := run.checkpoint.parent:
        caller = parent.span
        parent.span = None
    trace = caller.trace if caller else run.new_id("trace")
    id = SpanId(trace=trace, span=run.new_id("span")[:16])
    return OpenSpans(run=OpenSpan(id=id, since=run.clock(), parent=caller))


def take_ended(run: Run) -> list[OpenSpan]:
    """Removes the spans that have ended from the checkpoint, and returns them."""
    checkpoint = run.checkpoint
    if checkpoint.spans is None and run.format.keeps_spans and _is_ending(run):
        checkpoint.spans = _open(run)  # A cancel or a timeout would otherwise leave no trace.
    spans = checkpoint.spans
    if spans is None:
        return []
    if checkpoint.ending or not _is_working(run):
        checkpoint.spans = None
        return [*spans.agents.values(), spans.run]
    finished = [id for id in spans.agents if id not in checkpoint.active]
    return [spans.agents.pop(id) for id in finished]


def _is_working(run: Run) -> bool:
    if timers.working(run):
        return True
    return any(phase_of(visit) == "running" for visit in run.visits("child"))


def _is_ending(run: Run) -> bool:
    return any(change.event.kind == "ended" for change in run.changes)
