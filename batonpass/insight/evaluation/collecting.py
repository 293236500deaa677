"""Cases from the store: outputs that reviewers decided or users rated, with their context."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, select

from batonpass.errors import NotFoundError
from batonpass.insight.evaluation.cases import DecidedOutput
from batonpass.insight.rehearsal import reconstruction
from batonpass.insight.rehearsal.answers import KnownCall
from batonpass.insight.rehearsal.record import AgentTurn
from batonpass.machine.compile import graph
from batonpass.memory.beliefs.masking import Mask
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import CONVERSATION, INPUT, ITEM, Plan, Step
from batonpass.protocol.threads import reply_id
from batonpass.protocol.values import Json, hide
from batonpass.store import blobs, cases, past, records
from batonpass.store.tables import feedback, runs

_ENTRIES = 300  # How many of the latest entries of its run's past a case keeps.
_COLUMNS = ("id", "run", "text", "inputs", "output", "wrong", "answer", "note", "at")


def evaluable(plan: Plan) -> dict[str, Step]:
    members = (step for state in graph.states_of(plan) for step in graph.family(plan, state))
    return {step.name: step for step in members if step.kind in ("agent", "classify")}


def collect(
    connection: Connection, pipeline: str, plan: Plan, states: Sequence[str], limit: int
) -> list[DecidedOutput]:
    """The latest `limit` cases of some states, oldest first."""
    found = []
    for state in states:
        for row in cases.labelled(connection, f"{pipeline}.{state}", limit):
            fields = {name: getattr(row, name) for name in _COLUMNS}
            found.append(DecidedOutput(user=row.user_id, state=state, **fields))
    found = sorted(found, key=lambda case: case.at)[-limit:]
    by_run = sorted(found, key=lambda case: case.run)
    for run, of_run in groupby(by_run, key=lambda case: case.run):
        turns = {turn.case: turn for turn in _turns(connection, run)}
        for case in of_run:
            turn = turns.get(case.id)
            if turn and not turn.lacks_calls:
                _add_context(connection, case, turn, plan)
    found += _rated(connection, pipeline, plan, states, limit)
    return sorted(found, key=lambda case: case.at)[-limit:]


def _turns(connection: Connection, key: str) -> list[AgentTurn]:
    """A run's turns, or none if the run or its values are gone."""
    with suppress(NotFoundError):
        return reconstruction.read(connection, records.get_run(connection, key)).turns
    return []


def _rated(
    connection: Connection, pipeline: str, plan: Plan, states: Sequence[str], limit: int
) -> list[DecidedOutput]:
    """Cases from users' feedback on replies.

    A reply that was reviewed is a case already, and one that staff wrote is no agent's.
    """
    query = (
        select(feedback)
        .join(runs, runs.c.key == feedback.c.run)
        .where(runs.c.pipeline == pipeline, ~runs.c.rehearsal)
        .order_by(feedback.c.at.desc())
        .limit(limit)
    )
    rows: list[Any] = sorted(connection.execute(query), key=lambda row: row.run)
    found = []
    for run, of_run in groupby(rows, key=lambda row: row.run):
        turns = {_reply_of(run, turn): turn for turn in _turns(connection, run)}
        for row in of_run:
            turn = turns.get(row.message)
            if turn is None or turn.ending is None:
                continue
            if turn.was_reviewed or turn.state not in states:
                continue
            output = hide(turn.ending.output)
            case = DecidedOutput(
                id=row.message,
                user=row.user_id,
                run=run,
                text="",
                inputs={},
                output=output,
                wrong=not row.good,
                answer=output if row.good else None,
                note=row.note,
                state=turn.state,
                source="feedback",
            )
            _add_context(connection, case, turn, plan)
            found.append(case)
    return found


def _reply_of(run: str, turn: AgentTurn) -> str:
    return reply_id(run, turn.visit, turn.start.active[turn.visit].serial)


def _add_context(connection: Connection, case: DecidedOutput, turn: AgentTurn, plan: Plan) -> None:
    """Fills in what the agent had been given in the turn that made a case."""
    start = turn.start
    step = plan.steps[turn.state]
    visit = start.active[turn.visit]

    def load(value: Json) -> Json:
        return hide(blobs.load(connection, case.user, value))

    values = {INPUT: start.input, ITEM: visit.item}
    values |= {state: output.value for state, output in start.outputs.items()}
    read = {source.root for member in graph.family(plan, step) for source in member.needs}
    read |= {source.root for source in plan.where.values()} | {INPUT}
    case.inputs = {
        root: load(value) for root, value in values.items() if root in read and value is not None
    }
    case.inputs[INPUT] = {
        name: value for name, value in case.inputs[INPUT].items() if name != CONVERSATION
    }
    held = visit.learning.decision if visit.learning else None
    case.notes = list(visit.notes)
    if held and held.note:
        case.notes.append(held.note)
    case.at = turn.at
    case.calls = [
        KnownCall(**hide(call.data()) | {"result": load(call.result)}) for call in turn.calls
    ]
    entries = past.chain(connection, case.user, start.past)[-_ENTRIES:]
    case.past = [_without_secrets(entry) for entry in entries]


def _without_secrets(entry: Entry) -> Entry:
    """A copy of an entry with its secrets hidden.

    The provider's original reply is dropped too, since it may hold the model's thinking.
    """
    entry = Entry.model_validate(hide(entry.data()))
    entry.inherits = None
    if entry.state == INPUT and isinstance(entry.output, dict):
        entry.output.pop(CONVERSATION, None)
    if entry.call and entry.call.reply:
        entry.call.reply.pop("original", None)
    return entry


def masked(case: DecidedOutput, mask: Mask) -> DecidedOutput:
    """A masked copy of a case, for a file, which has no beliefs by which to mask it later."""
    case = case.model_copy(deep=True)
    for name in ("text", "inputs", "output", "answer", "note", "notes"):
        setattr(case, name, mask.value(getattr(case, name)))
    for entry in case.past:
        entry.output = mask.value(entry.output)
        if entry.signoff:
            entry.signoff.before = mask.value(entry.signoff.before)
        if entry.call:
            entry.call.reply = mask.value(entry.call.reply)
    for known in case.calls or ():
        known.edited = mask.value(known.edited)
    for call in (*(case.calls or ()), *(entry.call for entry in case.past if entry.call)):
        call.arguments = mask.value(call.arguments)
        call.result = mask.value(call.result)
        call.error = mask.value(call.error)
    return case


def restore(connection: Connection, pipeline: str, found: Sequence[DecidedOutput]) -> None:
    """Puts exported reviews into an empty store, where they serve as each other's examples."""
    reviewed = (case for case in found if case.source == "review")
    for number, case in enumerate(reviewed, 1):
        row = case.model_dump(include=set(_COLUMNS)) | {
            "user_id": case.user,
            "gate": f"{pipeline}.{case.state}",
            "decided": number,
            "version": "",
            "at": 0,
            "terms": {},
            "signals": {},
            "placed": {},
        }
        cases.propose(connection, row, 0)
