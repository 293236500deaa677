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

# Of a checkpoint.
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
    """The events of each commit, and the checkpoint that they led to.

    That is empty once the run has ended.
    """
    query = select(tables.events).where(tables.events.c.run == run).order_by(tables.events.c.number)
    logged = [
        _Logged(
            row.number,
            row.state or "",
            row.at,
            RUN_EVENT.validate_python(row.details | {"kind": row.kind}),
        )
        for row in connection.execute(query)
    ]
    taken = 0
    for number, checkpoint in checkpoints.series(connection, run):
        yield logged[taken:number], checkpoint
        taken = number
    yield logged[taken:], {}


def _answering(visit: Visit) -> Usage:
    return visit.usage - visit.usage_learning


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
    """A tool call's entry names its agent's visit."""
    return f"{entry.visit}/{call.number}" if call.id else entry.visit


class _Reader:
    def __init__(self, connection: Connection, run: RunInfo) -> None:
        self._connection, self._run = connection, run
        self.plan = records.plan_after(connection, run.key, 0)
        self._earlier_steps: dict[str, Step] = {}  # A reset may go back to before an upgrade.
        self.turns, self.own_agents = list[AgentTurn](), 0
        self._open: dict[str, AgentTurn] = {}  # By visit,
        self._calls: dict[str, KnownCall] = {}  # as these are.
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
                self._about_a_call(each, self._calls[each.visit])
            elif each.event.kind == "entered":
                self._entered(each)
            elif each.event.kind == "upgraded":
                self._earlier_steps |= self.plan.steps
                self.plan = records.plan_after(self._connection, self._run.key, each.number)
            else:
                self._about_a_turn(each)
        for id in dict.fromkeys(each.visit.rpartition("/")[0] for each in logged):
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
        """The run with only this visit under way, and no message unread."""
        start = Checkpoint(
            **{name: value for name, value in self._checkpoint.items() if name not in _UNUSED}
        )
        start.thread.stopping, start.thread.recent = False, []
        start.active[visit.id] = visit
        if visit.parent and (parallel := self._visit(visit.parent)):
            parallel.fan_out.items = [None] * (visit.slot + 1)
            parallel.fan_out.results = [None] * (visit.slot + 1)
            parallel.fan_out.working = [visit.slot]
            start.active[parallel.id] = parallel
        for id, stored in self._checkpoint["active"].items():
            if stored.get("aside") and (tool := self._visit(id)) and tool.waiting:
                tool.phase, tool.review, tool.attempt.due = "review", None, None
                start.active[id] = tool
        return start

    def _entered(self, logged: _Logged) -> None:
        step, parent = self._step(logged.state), logged.visit.rpartition("/")[0]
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
            self._open[visit.id] = turn = AgentTurn(
                logged.state, visit.id, logged.at, self._start(visit), self.plan
            )
            self.turns.append(turn)

    def _add_tool(self, turn: AgentTurn, logged: _Logged, step: Step) -> None:
        agent, number = self._visit(turn.visit), int(logged.visit.rpartition("/")[2])
        call = _open_call(step)
        if agent and len(agent.agent.exchanges) >= number:
            exchange = agent.agent.exchanges[number - 1]
            call.round, call.arguments = exchange.turn, self._load(exchange.arguments)
        elif step.inline and (entry := self._entry_of(logged.visit)):
            # No commit came between it and the answer.
            call.round, call.arguments, call.vouches = entry.turn, entry.arguments, entry.vouches
            call.error, call.has_ended = entry.error, True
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
            call.arguments, call.vouches = entry.arguments, entry.vouches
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

    def _about_a_call(self, logged: _Logged, call: KnownCall) -> None:
        match event := logged.event:
            case events.Committed(stand_in=False):
                call.result, call.error, call.has_ended = event.output, None, True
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
        reviews = tables.reviews
        return self._load(
            self._connection.scalar(select(reviews.c.output).where(reviews.c.id == review))
        )

    def _note_answers(self, turn: AgentTurn) -> None:
        """What the agent has been told of its calls."""
        if (agent := self._visit(turn.visit)) is None:
            return
        turn.usage = _answering(agent) - _answering(turn.start.active[turn.visit])
        for exchange in agent.agent.exchanges:
            id = f"{turn.visit}/{exchange.number}"
            if (
                (call := self._calls.get(id)) is None
                or exchange.waits_as
                or id in self._checkpoint["active"]
            ):
                continue
            call.vouches = exchange.vouches
            if exchange.error and not call.has_ended:
                call.error, call.has_ended = exchange.error, True
                call.was_refused = not (call.was_called_off or id in self._was_made)
        latest = [call for call in turn.calls if call.round == agent.agent.turns]
        if agent.phase == "work" and any(call.has_effect for call in latest):
            turn.resumes.setdefault(agent.agent.turns, self._start(agent))

    def _note_join(self, id: str, at: float) -> None:
        has_agents = bool(self.turns) and self.turns[-1].visit.startswith(f"{id}/")
        if has_agents and (parallel := self._visit(id)) and parallel.phase == "accept":
            self._open[id] = turn = AgentTurn(
                parallel.state, id, at, self._start(parallel), self.plan, is_join=True
            )
            self.turns.append(turn)

    def _about_a_turn(self, logged: _Logged) -> None:
        event, turn, step = logged.event, self._open.get(logged.visit), self._step(logged.state)
        if step and step.kind == "agent" and turn is None:
            self._after_its_end(logged)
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
                    turn.tasks, self._followed = [], turn
            case events.ReviewOpened(about="output"):
                self._end_in_review(turn, event)
            case events.Handed(kind="handed_off"):
                ending = TurnEnding(goes_to=event.to, has_output=False)
                self._end(turn, ending, self._used_by_state(turn) - event.usage_learning)
            case events.Stopped() | events.Committed() | events.ReviewOpened():
                del self._open[turn.visit]

    def _after_its_end(self, logged: _Logged) -> None:
        """A decision on its output or, after a reset, another answer altogether."""
        event, self._followed = logged.event, None
        is_rejection = isinstance(event, events.Decided) and event.decision == "reject"
        if (is_rejection or event.kind == "committed") and (
            reviewed := self._in_review.pop(logged.visit, None)
        ):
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
        turn.was_reviewed, turn.case = True, opened.case
        self._in_review[turn.visit] = turn
        self._end(turn, ending, _answering(visit) if visit else Usage())

    def _end(self, turn: AgentTurn, ending: TurnEnding, used_by_visit: Usage) -> None:
        """`used_by_visit` leaves learning out, and includes any earlier turn of the visit."""
        ending.corrected = turn.corrected
        turn.ending = ending
        turn.usage = used_by_visit - _answering(turn.start.active[turn.visit])
        del self._open[turn.visit]

    def _used_by_state(self, turn: AgentTurn) -> Usage:
        """For a visit that has left no record of its own usage."""
        before, now = (
            turn.start.usage.get(turn.state, Usage()),
            self._checkpoint.get("usage", {}).get(turn.state),
        )
        return (Usage(**now) - before if now else Usage()) + turn.start.active[turn.visit].usage
