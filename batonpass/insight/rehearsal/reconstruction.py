"""Finding a run's turns in what it stored.

The events say what happened. The checkpoint of each commit has the state from which a turn can be
asked again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select

from batonpass.insight.rehearsal.answers import KnownCall
from batonpass.insight.rehearsal.record import (
    AgentTurn,
    Recording,
    TurnEnding,
    needs_no_agent,
    target_of,
)
from batonpass.protocol import events
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.events import RUN_EVENT, RunEvent
from batonpass.protocol.outcomes import ToolCallRecord, Usage
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import Step
from batonpass.protocol.values import Json
from batonpass.protocol.visits import Visit
from batonpass.store import blobs, checkpoints, past, records, tables
from batonpass.store.records import RunInfo

# The fields of a checkpoint that a turn's start leaves out.
_UNUSED = ("active", "inbox", "message_ids", "refused", "decided", "wants_upgrade")


def read(connection: Connection, run: RunInfo) -> Recording:
    reader = _Reader(connection, run)
    for logged, checkpoint in _commits(connection, run.key):
        reader.take(logged, checkpoint)
    return Recording(run, reader.plan, reader.turns, reader.own_agents)


@dataclass(frozen=True)
class _Logged:
    number: int
    state: str
    at: float
    event: RunEvent

    @property
    def visit(self) -> str:
        return self.event.visit or ""


def _commits(connection: Connection, run: str) -> Iterator[tuple[list[_Logged], dict[str, Json]]]:
    """Yields the events of each commit, with the checkpoint that they led to.

    The last checkpoint is empty, for the events that ended the run.
    """
    query = select(tables.events).where(tables.events.c.run == run).order_by(tables.events.c.number)
    logged = []
    for row in connection.execute(query):
        event = RUN_EVENT.validate_python(row.details | {"kind": row.kind})
        logged.append(_Logged(row.number, row.state or "", row.at, event))
    taken = 0
    for number, checkpoint in checkpoints.series(connection, run):
        yield logged[taken:number], checkpoint
        taken = number
    yield logged[taken:], {}


def _usage_without_learning(visit: Visit) -> Usage:
    return visit.usage - visit.usage_learning


def _usage_before(turn: AgentTurn) -> Usage:
    """What earlier turns of the same visit had used."""
    return _usage_without_learning(turn.start.active[turn.visit])


def _open_call(step: Step) -> KnownCall:
    assert step.calling is not None
    call = KnownCall(
        state=step.name,
        tool=step.tool_name,
        has_ended=False,
        has_effect=step.calling.effect != "none",
    )
    if step.calling.precondition:
        call.precondition = step.calling.precondition.name
    return call


def _visit_of(entry: Entry, call: ToolCallRecord) -> str:
    """The id of a call's own visit. A tool call's entry only names its agent's."""
    return f"{entry.visit}/{call.number}" if call.id else entry.visit


class _Reader:
    """Builds a run's turns from its commits, which `take` is given in order."""

    def __init__(self, connection: Connection, run: RunInfo) -> None:
        self._connection = connection
        self._run = run
        self.plan = records.plan_after(connection, run.key, 0)
        self._earlier_steps: dict[str, Step] = {}  # A reset may go back to before an upgrade.
        self.turns: list[AgentTurn] = []
        self.own_agents = 0
        self._open: dict[str, AgentTurn] = {}  # By visit.
        self._calls: dict[str, KnownCall] = {}  # By visit.
        self._was_made: set[str] = set()  # The calls that failed, and so were not refused.
        self._approvals: set[str] = set()  # The reviews that were about a call to come.
        self._in_review: dict[str, AgentTurn] = {}  # By visit.
        self._followed: AgentTurn | None = None  # The turn whose Tasks the run is in.
        self._checkpoint: dict[str, Json] = {}
        self._call_entries: dict[str, ToolCallRecord] | None = None

    def take(self, logged: Sequence[_Logged], checkpoint: dict[str, Json]) -> None:
        self._checkpoint = checkpoint
        for each in logged:
            if each.visit in self._calls and each.event.kind != "entered":
                self._on_call_event(each, self._calls[each.visit])
            elif each.event.kind == "entered":
                self._on_entered(each)
            elif each.event.kind == "upgraded":
                self._earlier_steps |= self.plan.steps
                self.plan = records.plan_after(self._connection, self._run.key, each.number)
            else:
                self._on_turn_event(each)
        parents = dict.fromkeys(each.visit.rpartition("/")[0] for each in logged)
        for id in parents:
            if id in self._open and not self._open[id].is_join:
                self._note_answers(self._open[id])
            elif id and id not in self._open:
                self._note_join(id, logged[-1].at)

    def _step(self, name: str) -> Step | None:
        return self.plan.steps.get(name) or self._earlier_steps.get(name)

    def _visit(self, id: str) -> Visit | None:
        stored = self._checkpoint.get("active", {}).get(id)
        if stored is None:
            return None
        visit = Visit.model_validate(stored)
        if step := self._step(visit.state):
            visit.ensure_payload(step)
        return visit

    def _load(self, value: Json) -> Json:
        return blobs.load(self._connection, self._run.user, value, secrets=True)

    def _start(self, visit: Visit) -> Checkpoint:
        """The run's checkpoint with only this visit under way, and no message unread."""
        fields = {name: value for name, value in self._checkpoint.items() if name not in _UNUSED}
        start = Checkpoint(**fields)
        start.thread.stopping = False
        start.thread.recent = []
        start.active[visit.id] = visit
        parallel = self._visit(visit.parent) if visit.parent else None
        if parallel:
            parallel.fan_out.items = [None] * (visit.slot + 1)
            parallel.fan_out.results = [None] * (visit.slot + 1)
            parallel.fan_out.working = [visit.slot]
            start.active[parallel.id] = parallel
        for id, stored in self._checkpoint["active"].items():
            tool = self._visit(id) if stored.get("aside") else None
            if tool and tool.waiting:
                tool.phase = "review"
                tool.review = None
                tool.attempt.due = None
                start.active[id] = tool
        return start

    def _on_entered(self, logged: _Logged) -> None:
        step = self._step(logged.state)
        parent = logged.visit.rpartition("/")[0]
        if not parent:
            self._open.clear()
            if not (logged.state in self.plan.steps and needs_no_agent(self.plan, logged.state)):
                self._followed = None
        if earlier := self._calls.pop(logged.visit, None):  # The run was reset to before it.
            self._forget(earlier, parent)
        if step is None:
            return
        if step.kind == "agent":
            self._begin(logged)
        elif step.kind == "tool" and parent in self._open:
            self._add_tool(self._open[parent], logged, step)
        elif step.kind == "task" and step.conduct:
            self.own_agents += 1
        elif step.kind == "task" and self._followed and self._followed.tasks is not None:
            self._add_task(self._followed.tasks, logged, step)

    def _forget(self, call: KnownCall, parent: str) -> None:
        if turn := self._open.get(parent):
            turn.calls = [other for other in turn.calls if other is not call]
        if self._followed and self._followed.tasks:
            self._followed.tasks = [other for other in self._followed.tasks if other is not call]

    def _begin(self, logged: _Logged) -> None:
        if visit := self._visit(logged.visit):
            turn = AgentTurn(logged.state, visit.id, logged.at, self._start(visit), self.plan)
            self._open[visit.id] = turn
            self.turns.append(turn)

    def _add_tool(self, turn: AgentTurn, logged: _Logged, step: Step) -> None:
        agent = self._visit(turn.visit)
        number = int(logged.visit.rpartition("/")[2])
        call = _open_call(step)
        if agent and len(agent.agent.calls) >= number:
            record = agent.agent.calls[number - 1]
            call.round = record.turn
            call.arguments = self._load(record.arguments)
        elif step.inline and (entry := self._entry_of(logged.visit)):
            # No commit came between the call and the answer, so only the past has it.
            call.round = entry.turn
            call.arguments = entry.arguments
            call.vouches = entry.vouches
            call.error = entry.error
            call.has_ended = True
            call.was_refused = bool(entry.error)
        else:
            turn.lacks_calls = True
            return
        self._calls[logged.visit] = call
        turn.calls.append(call)

    def _add_task(self, tasks: list[KnownCall], logged: _Logged, step: Step) -> None:
        call = _open_call(step)
        is_branch = "/" in logged.visit and tasks and tasks[-1].state == step.name
        call.round = tasks[-1].round if is_branch else len(tasks)
        if entry := self._entry_of(logged.visit):
            call.arguments = entry.arguments
            call.vouches = entry.vouches
            call.error = entry.error
        self._calls[logged.visit] = call
        tasks.append(call)

    def _entry_of(self, visit: str) -> ToolCallRecord | None:
        if self._call_entries is None:
            latest = checkpoints.latest(self._connection, self._run.key)
            entries = past.chain(self._connection, self._run.user, latest.past if latest else None)
            self._call_entries = {
                _visit_of(entry, entry.call): entry.call for entry in entries if entry.call
            }
        return self._call_entries.get(visit)

    def _on_call_event(self, logged: _Logged, call: KnownCall) -> None:
        event = logged.event
        match event:
            case events.Committed(stand_in=False):
                call.result = event.output
                call.error = None
                call.has_ended = True
            case events.Degraded() | events.Trouble():
                self._was_made.add(logged.visit)
                call.was_refused = False
            case events.ReviewOpened(about="action", inner=False):
                self._approvals.add(event.review)
                if call.was_held:
                    return
                call.was_held = True
                call.arguments = self._under_review(event.review)  # As they were before any edit.
            case events.Decided(decision="reject") if event.review in self._approvals:
                call.was_called_off = True
            case events.Decided(decision="edit") if event.review in self._approvals:
                edit = self._load(event.edit)
                call.edited = None if edit == call.arguments else edit
            case events.Withdrawn():
                call.was_called_off = True
                for turn in self._open.values():
                    if turn.state == event.by:
                        turn.withdrew.append(event.call)

    def _under_review(self, review: str) -> Json:
        query = select(tables.reviews.c.output).where(tables.reviews.c.id == review)
        return self._load(self._connection.scalar(query))

    def _note_answers(self, turn: AgentTurn) -> None:
        """Updates a turn's calls with what its agent has been told of them."""
        agent = self._visit(turn.visit)
        if agent is None:
            return
        turn.usage = _usage_without_learning(agent) - _usage_before(turn)
        for record in agent.agent.calls:
            id = f"{turn.visit}/{record.number}"
            call = self._calls.get(id)
            if call is None or record.waits_as or id in self._checkpoint["active"]:
                continue
            call.vouches = record.vouches
            if record.error and not call.has_ended:
                call.error = record.error
                call.has_ended = True
                call.was_refused = not (call.was_called_off or id in self._was_made)
        latest = [call for call in turn.calls if call.round == agent.agent.turns]
        if agent.phase == "work" and any(call.has_effect for call in latest):
            turn.resumes.setdefault(agent.agent.turns, self._start(agent))

    def _note_join(self, id: str, at: float) -> None:
        has_agents = bool(self.turns) and self.turns[-1].visit.startswith(f"{id}/")
        parallel = self._visit(id) if has_agents else None
        if parallel and parallel.phase == "accept":
            turn = AgentTurn(parallel.state, id, at, self._start(parallel), self.plan, is_join=True)
            self._open[id] = turn
            self.turns.append(turn)

    def _on_turn_event(self, logged: _Logged) -> None:
        event = logged.event
        turn = self._open.get(logged.visit)
        step = self._step(logged.state)
        if step and step.kind == "agent" and turn is None:
            self._on_event_after_turn(logged)
        if turn is None:
            return
        match event:
            case events.Learned() if not turn.calls:
                turn.at = logged.at
            case events.Trouble(kind="retrying", cause="requirement_broken"):
                turn.corrected = event.message
            case events.Committed(stand_in=False):
                ending = TurnEnding(self._load(event.output), target_of(step, event.route))
                self._end(turn, ending, event.usage - event.usage_learning)
                turn.case = event.case
                if "/" not in turn.visit:
                    turn.tasks = []
                    self._followed = turn
            case events.ReviewOpened(about="output"):
                self._end_in_review(turn, event)
            case events.Handed(kind="handed_off"):
                ending = TurnEnding(goes_to=event.to, has_output=False)
                self._end(turn, ending, self._used_by_state(turn) - event.usage_learning)
            case events.Stopped() | events.Committed() | events.ReviewOpened():
                del self._open[turn.visit]

    def _on_event_after_turn(self, logged: _Logged) -> None:
        """Handles a decision on a turn's output or, after a reset, another answer altogether."""
        event = logged.event
        self._followed = None
        is_rejection = isinstance(event, events.Decided) and event.decision == "reject"
        is_settled = is_rejection or event.kind == "committed"
        if is_settled and logged.visit in self._in_review:
            reviewed = self._in_review.pop(logged.visit)
            reviewed.tasks = []
            if not (is_rejection or event.nested):
                self._followed = reviewed
        if is_rejection:
            self._begin(logged)

    def _end_in_review(self, turn: AgentTurn, opened: events.ReviewOpened) -> None:
        visit = self._visit(turn.visit)
        proposal = visit.attempt.proposal if visit else None
        ending = TurnEnding(self._under_review(opened.review))
        if proposal:
            ending.goes_to = target_of(self._step(turn.state), proposal.route)
        ending.held = opened.reason if opened.forced else None
        turn.was_reviewed = True
        turn.case = opened.case
        self._in_review[turn.visit] = turn
        self._end(turn, ending, _usage_without_learning(visit) if visit else Usage())

    def _end(self, turn: AgentTurn, ending: TurnEnding, used_by_visit: Usage) -> None:
        """Closes a turn. `used_by_visit` leaves learning out, and includes earlier turns."""
        ending.corrected = turn.corrected
        turn.ending = ending
        turn.usage = used_by_visit - _usage_before(turn)
        del self._open[turn.visit]

    def _used_by_state(self, turn: AgentTurn) -> Usage:
        """A visit's usage, worked out from its state's total when it has left no record."""
        before = turn.start.usage.get(turn.state, Usage())
        now = self._checkpoint.get("usage", {}).get(turn.state)
        since_start = Usage(**now) - before if now else Usage()
        return since_start + turn.start.active[turn.visit].usage
