"""The gate in SQL: what a run's commit does to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, Select, select

from batonpass.gate.comparing import differing
from batonpass.gate.policy import NO_RUNG, Case
from batonpass.gate.precedents import Signals
from batonpass.gate.statistics import Gate, LoggedCase
from batonpass.protocol.commits import Change
from batonpass.protocol.events import Committed, Decided, ReviewOpened
from batonpass.protocol.values import Json
from batonpass.store import blobs, cases, facts
from batonpass.store.database import lock
from batonpass.store.tables import cases as table, reviews

_DECISIONS_FACT = "decisions:"


@dataclass(frozen=True)
class StoredCaseLog:
    """The `CaseLog` of a live gate."""

    connection: Connection
    gate: str
    version: str

    def _after(self, number: int, *columns: Any) -> Select[Any]:
        return select(*columns).where(
            table.c.gate == self.gate, table.c.version == self.version, table.c.number > number
        )

    def signals_after(self, number: int) -> Sequence[Signals]:
        query = self._after(number, table.c.signals).order_by(table.c.number)
        return self.connection.scalars(query).all()

    def decided_after(self, number: int, limit: int) -> Sequence[tuple[Signals, bool]]:
        query = (
            self._after(number, table.c.signals, table.c.wrong)
            .where(table.c.wrong.is_not(None))
            .order_by(table.c.number.desc())
            .limit(limit)
        )
        rows: Sequence[Any] = self.connection.execute(query).all()
        return [(row.signals, row.wrong) for row in reversed(rows)]

    def cases_after(self, number: int) -> Sequence[LoggedCase]:
        query = (
            self._after(number, table.c.number, table.c.placed, table.c.wrong, reviews.c.open)
            .outerjoin_from(table, reviews, reviews.c.id == table.c.review)
            .order_by(table.c.number)
        )
        rows: Sequence[Any] = self.connection.execute(query).all()
        return [
            LoggedCase(row.number, Case(**row.placed, wrong=row.wrong), bool(row.open))
            for row in rows
        ]


def case_columns(case: Case) -> dict[str, Json]:
    """The columns that store a case as `Gate.place` made it."""
    return {
        "signals": case.signals,
        "placed": case.model_dump(exclude={"signals", "wrong"}, exclude_defaults=True),
    }


def next_decision(connection: Connection, gate: str, count: int = 1) -> int:
    """Reserves `count` numbers for a gate's decisions, and returns the first.

    The numbers follow the order of commit, so that a worker can read only the decisions that are
    new to it.
    """
    before = facts.get(connection, _DECISIONS_FACT + gate) or 0
    facts.put(connection, _DECISIONS_FACT + gate, before + count)
    return int(before + 1)


def record(connection: Connection, changes: Sequence[Change]) -> None:
    """Applies the new changes of one commit to their gates, in the commit's transaction."""
    gated = []
    for change in changes:
        event = change.event
        if isinstance(event, Committed | ReviewOpened | Decided) and event.case:
            row = cases.get(connection, event.case)
            if row:
                gated.append((event, change.at, row))
    for gate in sorted({row.gate for _, _, row in gated}):
        lock(connection, "gate", gate)
    for event, at, unlocked_row in gated:
        row = cases.get(connection, unlocked_row.id)  # Read again, now under the lock.
        if row:
            _apply(connection, row, event, at)


def _apply(
    connection: Connection, row: Any, event: Committed | ReviewOpened | Decided, at: float
) -> None:
    if event.kind == "decided":
        if not event.timed_out and row.decided is None:
            _record_decision(connection, row, event, at)
        return
    forced = False
    if event.kind == "review_opened":
        cases.change(connection, row.id, review=event.review)
        forced = event.forced
    if row.version and row.number is None:
        _record_arrival(connection, row, at, forced=forced)


def _load_gate(connection: Connection, row: Any) -> Gate:
    stored = cases.gate_statistics(connection, row.gate, row.version)
    terms = {name: row.terms[name] for name in ("max_error", "probability")}
    return Gate.model_validate(stored) if stored else Gate(**terms, seed=uuid4().hex)


def _record_arrival(connection: Connection, row: Any, at: float, *, forced: bool) -> None:
    gate = _load_gate(connection, row)
    case = Case(signals=row.signals, **row.placed)
    if forced:  # No rung would have passed this output, so it is no evidence about any rung.
        case.rung = NO_RUNG
        case.chance = 1
        case.reviewed = True
    cases.change(connection, row.id, number=gate.arrivals + 1, **case_columns(case))
    gate.arrived(case, StoredCaseLog(connection, row.gate, row.version))
    cases.save_gate_statistics(connection, row.gate, row.version, gate.data(), at)


def _record_decision(connection: Connection, row: Any, event: Decided, at: float) -> None:
    edited = blobs.load(connection, row.user_id, event.edit)
    if event.decision == "approve":
        answer = row.output
    elif event.decision == "reject":
        answer = None
    else:
        answer = edited
    wrong = event.decision == "reject" or bool(differing(row.output, answer, row.terms["matters"]))
    label = answer.get("label") if answer and row.terms.get("classifies") else None
    number = next_decision(connection, row.gate)
    cases.change(
        connection, row.id, wrong=wrong, answer=answer, label=label, note=event.note, decided=number
    )
    if row.number:
        gate = _load_gate(connection, row)
        case = Case(signals=row.signals, wrong=wrong, **row.placed)
        gate.decided(row.number, case, StoredCaseLog(connection, row.gate, row.version))
        cases.save_gate_statistics(connection, row.gate, row.version, gate.data(), at)
