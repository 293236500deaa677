"""The gate in SQL: what a run's commit does to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, Select, select

from batonpass.gate.comparing import differing
from batonpass.gate.policy import NO_RUNG, Case
from batonpass.gate.precedents import Signals
from batonpass.gate.statistics import Gate
from batonpass.protocol.commits import Change
from batonpass.protocol.events import Committed, Decided, ReviewOpened
from batonpass.protocol.values import Json
from batonpass.store import blobs, cases, facts
from batonpass.store.database import lock
from batonpass.store.tables import cases as table, reviews

_DECISIONS_FACT = "decisions:"


@dataclass(frozen=True)
class StoredCaseLog:
    connection: Connection
    gate: str
    version: str

    def _after(self, number: int, *columns: Any) -> Select[Any]:
        return select(*columns).where(
            table.c.gate == self.gate, table.c.version == self.version, table.c.number > number
        )

    def signals_after(self, number: int) -> Sequence[Signals]:
        return self.connection.scalars(
            self._after(number, table.c.signals).order_by(table.c.number)
        ).all()

    def decided_after(self, number: int, limit: int) -> Sequence[tuple[Signals, bool]]:
        query = self._after(number, table.c.signals, table.c.wrong).where(
            table.c.wrong.is_not(None)
        )
        rows: Sequence[Any] = self.connection.execute(
            query.order_by(table.c.number.desc()).limit(limit)
        ).all()
        return [(row.signals, row.wrong) for row in reversed(rows)]

    def cases_after(self, number: int) -> Sequence[tuple[int, Case, bool]]:
        query = self._after(number, table.c.number, table.c.placed, table.c.wrong, reviews.c.open)
        query = query.outerjoin_from(table, reviews, reviews.c.id == table.c.review).order_by(
            table.c.number
        )
        rows: Sequence[Any] = self.connection.execute(query).all()
        return [(row.number, Case(**row.placed, wrong=row.wrong), bool(row.open)) for row in rows]


def placement(case: Case) -> dict[str, Json]:
    return {
        "signals": case.signals,
        "placed": case.model_dump(exclude={"signals", "wrong"}, exclude_defaults=True),
    }


def next_decision(connection: Connection, gate: str, count: int = 1) -> int:
    """Numbers a gate's decisions in the order of commit, so that workers can follow them."""
    before = facts.get(connection, _DECISIONS_FACT + gate) or 0
    facts.put(connection, _DECISIONS_FACT + gate, before + count)
    return int(before + 1)


def record(connection: Connection, changes: Sequence[Change]) -> None:
    """Takes the new changes of one commit, in its transaction."""
    gated = [
        (c.event, c.at) for c in changes if isinstance(c.event, Committed | ReviewOpened | Decided)
    ]
    about = [
        (event, at, row)
        for event, at in gated
        if event.case and (row := cases.get(connection, event.case))
    ]
    for gate in sorted({row.gate for *_, row in about}):
        lock(connection, "gate", gate)
    for event, at, known in about:
        row = cases.get(connection, known.id)
        if row and event.kind == "decided" and not event.timed_out and row.decided is None:
            _label(connection, row, event, at)
        elif row and event.kind == "review_opened":
            cases.change(connection, row.id, review=event.review)
        if row and event.kind != "decided" and row.version and row.number is None:
            _arrive(connection, row, at, forced=event.kind == "review_opened" and event.forced)


def _gate(connection: Connection, row: Any) -> Gate:
    stored = cases.gate_statistics(connection, row.gate, row.version)
    terms = {name: row.terms[name] for name in ("max_error", "probability")}
    return Gate.model_validate(stored) if stored else Gate(**terms, seed=uuid4().hex)


def _arrive(connection: Connection, row: Any, at: float, *, forced: bool) -> None:
    gate, case = _gate(connection, row), Case(signals=row.signals, **row.placed)
    if forced:  # No rung would have passed it, so it is no evidence about any.
        case.rung, case.chance, case.reviewed = NO_RUNG, 1, True
    cases.change(connection, row.id, number=gate.arrivals + 1, **placement(case))
    gate.arrived(case, StoredCaseLog(connection, row.gate, row.version))
    cases.save_gate_statistics(connection, row.gate, row.version, gate.data(), at)


def _label(connection: Connection, row: Any, event: Decided, at: float) -> None:
    decision, note = event.decision, event.note
    answer = {"approve": row.output, "reject": None}.get(
        decision, blobs.load(connection, row.user_id, event.edit)
    )
    wrong = decision == "reject" or bool(differing(row.output, answer, row.terms["matters"]))
    label = answer.get("label") if answer and row.terms.get("classifies") else None
    number = next_decision(connection, row.gate)
    cases.change(
        connection, row.id, wrong=wrong, answer=answer, label=label, note=note, decided=number
    )
    if row.number:
        gate, case = _gate(connection, row), Case(signals=row.signals, wrong=wrong, **row.placed)
        gate.decided(row.number, case, StoredCaseLog(connection, row.gate, row.version))
        cases.save_gate_statistics(connection, row.gate, row.version, gate.data(), at)
