"""Cases from the store: what reviewers decided and users rated, each with what came before it in
its run.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, select

from batonpass.errors import NotFoundError
from batonpass.insight.evaluation.cases import DecidedOutput
from batonpass.insight.rehearsal import reconstruction
from batonpass.insight.rehearsal.answers import KnownCall
from batonpass.insight.rehearsal.record import AgentTurn, Recording
from batonpass.machine.compile import graph
from batonpass.memory.beliefs.masking import Mask
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import CONVERSATION, INPUT, ITEM, Plan, Step
from batonpass.protocol.threads import reply_id
from batonpass.protocol.values import Json, hide
from batonpass.store import blobs, cases, past, records
from batonpass.store.tables import feedback, runs

_ENTRIES = 300  # The latest of its past, that a case keeps.
_COLUMNS = ("id", "run", "text", "inputs", "output", "wrong", "answer", "note", "at")


def evaluable(plan: Plan) -> dict[str, Step]:
    members = (step for state in graph.states_of(plan) for step in graph.family(plan, state))
    return {step.name: step for step in members if step.kind in ("agent", "classify")}


def collect(
    connection: Connection, pipeline: str, plan: Plan, states: Sequence[str], limit: int
) -> list[DecidedOutput]:
    """The latest, oldest first."""
    found = [
        DecidedOutput(
            user=row.user_id, state=state, **{name: getattr(row, name) for name in _COLUMNS}
        )
        for state in states
        for row in cases.labelled(connection, f"{pipeline}.{state}", limit)
    ]
    found = sorted(found, key=lambda case: case.at)[-limit:]
    for run, theirs in groupby(sorted(found, key=lambda case: case.run), key=lambda case: case.run):
        recording = _recording(connection, run)
        turns = {turn.case: turn for turn in recording.turns} if recording else {}
        for case in theirs:
            if case.id in turns and not turns[case.id].lacks_calls:
                _add_context(connection, case, turns[case.id], plan)
    found += _rated(connection, pipeline, plan, states, limit)
    return sorted(found, key=lambda case: case.at)[-limit:]


def _recording(connection: Connection, key: str) -> Recording | None:
    with suppress(NotFoundError):
        return reconstruction.read(connection, records.get_run(connection, key))
    return None


def _rated(
    connection: Connection, pipeline: str, plan: Plan, states: Sequence[str], limit: int
) -> list[DecidedOutput]:
    """A reply that was reviewed is a case already, and what staff wrote is no agent's."""
    query = select(feedback).join(runs, runs.c.key == feedback.c.run)
    query = (
        query.where(runs.c.pipeline == pipeline, ~runs.c.rehearsal)
        .order_by(feedback.c.at.desc())
        .limit(limit)
    )
    rows: list[Any] = sorted(connection.execute(query), key=lambda row: row.run)
    found = []
    for run, theirs in groupby(rows, key=lambda row: row.run):
        recording = _recording(connection, run)
        turns = {_reply_of(run, turn): turn for turn in recording.turns} if recording else {}
        for row in theirs:
            turn = turns.get(row.message)
            if turn is None or turn.ending is None or turn.was_reviewed or turn.state not in states:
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
            )
            case.state, case.source, case.note = turn.state, "feedback", row.note
            case.answer = output if row.good else None
            _add_context(connection, case, turn, plan)
            found.append(case)
    return found


def _reply_of(run: str, turn: AgentTurn) -> str:
    return reply_id(run, turn.visit, turn.start.active[turn.visit].serial)


def _add_context(connection: Connection, case: DecidedOutput, turn: AgentTurn, plan: Plan) -> None:
    start, step = turn.start, plan.steps[turn.state]
    visit = start.active[turn.visit]

    def load(value: Json) -> Json:
        return hide(blobs.load(connection, case.user, value))

    values = {INPUT: start.input, ITEM: visit.item} | {
        state: out.value for state, out in start.outputs.items()
    }
    read = {source.root for member in graph.family(plan, step) for source in member.needs}
    read |= {source.root for source in plan.where.values()} | {INPUT}
    case.inputs = {
        root: load(value) for root, value in values.items() if root in read and value is not None
    }
    case.inputs[INPUT] = {
        name: value for name, value in case.inputs[INPUT].items() if name != CONVERSATION
    }
    held = visit.learning.decision if visit.learning else None
    case.notes = [*visit.notes, *([held.note] if held and held.note else [])]
    case.at = turn.at
    case.calls = [
        KnownCall(**hide(call.data()) | {"result": load(call.result)}) for call in turn.calls
    ]
    entries = past.chain(connection, case.user, start.past)[-_ENTRIES:]
    case.past = [_without_secrets(entry) for entry in entries]


def _without_secrets(entry: Entry) -> Entry:
    """Nor what a provider wrote beside its calls, which may hold its model's thinking."""
    entry = Entry.model_validate(hide(entry.data()))
    entry.inherits = None
    if entry.state == INPUT and isinstance(entry.output, dict):
        entry.output.pop(CONVERSATION, None)
    if entry.call and entry.call.reply:
        entry.call.reply.pop("original", None)
    return entry


def masked(case: DecidedOutput, mask: Mask) -> DecidedOutput:
    """For a file, which has no beliefs by which to mask it later."""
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
        call.arguments, call.result, call.error = map(
            mask.value, (call.arguments, call.result, call.error)
        )
    return case


def restore(connection: Connection, pipeline: str, found: Sequence[DecidedOutput]) -> None:
    """Puts exported reviews into an empty store, where they serve as each other's examples."""
    reviewed = (case for case in found if case.source == "review")
    for number, case in enumerate(reviewed, 1):
        row = case.model_dump(include=set(_COLUMNS)) | {
            "user_id": case.user,
            "gate": f"{pipeline}.{case.state}",
        }
        cases.propose(
            connection,
            row
            | {"decided": number, "version": "", "at": 0, "terms": {}, "signals": {}, "placed": {}},
            0,
        )
