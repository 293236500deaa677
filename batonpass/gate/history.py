"""A user's own labelled history: reading it, and starting a live gate from its replay."""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from sqlalchemy import Connection, insert

from batonpass.errors import InputError, RefusedError
from batonpass.gate.recording import case_columns, next_decision
from batonpass.gate.replay import Backtest
from batonpass.memory.embedding import Vectors
from batonpass.protocol.values import clip, digest
from batonpass.reading.tables import Row, read_table
from batonpass.reading.text import Warn, ignore
from batonpass.store import cases
from batonpass.store.database import lock
from batonpass.store.tables import cases as table
from batonpass.store.texts import TEAM

MAX_LABELS = 2000
_PROBLEMS_SHOWN = 10


def read_history(
    content: bytes, warn: Warn = ignore, *, encoding: str | None = None, sheet: str | None = None
) -> list[tuple[str, str]]:
    """The text and the label of each row in a table with the columns `text` and `category`."""
    rows = read_table(content, ["text", "category"], warn=warn, encoding=encoding, sheet=sheet).rows
    _check_rows(rows)
    spellings = _usual_spellings(rows, warn)
    return [(str(row.cells["text"]), spellings[row.cells["category"].casefold()]) for row in rows]


def _check_rows(rows: Sequence[Row]) -> None:
    problems = []
    for row in rows:
        if problem := _row_problem(row):
            problems.append(f"row {row.number}: {problem}")
    if problems:
        message = clip("; ".join(problems[:_PROBLEMS_SHOWN]), 1000)
        if len(problems) > _PROBLEMS_SHOWN:
            message += f"; and {len(problems) - _PROBLEMS_SHOWN} more"
        raise InputError(message)
    if not rows:
        raise InputError("it has no rows under its header")
    labels = len({row.cells["category"] for row in rows})
    if labels > MAX_LABELS:
        raise InputError(f"it has {labels:,} categories, and the limit is {MAX_LABELS:,}")


def _row_problem(row: Row) -> str | None:
    if row.problem:
        return row.problem
    for column in ("category", "text"):
        if not row.cells[column]:
            return f"`{column}` is empty"
    return None


def _usual_spellings(rows: Sequence[Row], warn: Warn) -> dict[str, str]:
    """The commonest spelling of each label, by its case-folded form."""
    counts = Counter(str(row.cells["category"]) for row in rows)
    spellings: dict[str, str] = {}
    for label, _ in counts.most_common():
        usual = spellings.setdefault(label.casefold(), label)
        if label != usual:
            warn(f"{label!r} and {usual!r} differ only in case, so both count as {usual!r}")
    return spellings


def is_sorted(rows: list[tuple[str, str]]) -> bool:
    """Whether the rows are grouped by label, and so are not in the order in which they arrived."""
    labels = len({label for _, label in rows})
    groups = len(list(groupby(label for _, label in rows)))
    return groups == labels and 1 < labels < len(rows) // 4


def adopt(
    connection: Connection,
    gate: str,
    version: str,
    played: Backtest,
    rows: list[tuple[str, str]],
    vectors: Vectors,
    embedder: str,
) -> None:
    """Stores a replay as the history of a live gate. Its cases belong to the team."""
    lock(connection, "gate", gate)
    if cases.gate_statistics(connection, gate, version):
        raise RefusedError(f"The gate of {gate} has a history of its own already.")
    decision = next_decision(connection, gate, sum(case.reviewed for case in played.cases))
    stored = []
    replayed = zip(played.cases, rows, played.predicted, strict=True)
    for number, (case, (text, label), predicted) in enumerate(replayed, 1):
        row = {
            "id": digest(gate, version, number),
            "gate": gate,
            "version": version,
            "number": number,
            "user_id": TEAM,
            "run": "",
            "text": text,
            "output": {"label": predicted},
            "wrong": case.wrong,
            "at": time.time(),
            "terms": {"matters": [], "classifies": True},
            **case_columns(case),
        }
        review = {
            "decided": decision,
            "label": label,
            "answer": {"label": label},
            "vector": vectors[number - 1].tobytes(),
            "embedder": embedder,
        }
        if case.reviewed:
            stored.append(row | review)
            decision += 1
        else:  # Every row of one insert needs the same columns.
            stored.append(row | dict.fromkeys(review))
    connection.execute(insert(table), stored)
    cases.save_gate_statistics(connection, gate, version, played.gate.data(), time.time())
