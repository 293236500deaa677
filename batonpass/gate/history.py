"""A user's own labelled history: reading it, and starting a live gate from its replay."""

import time
from collections import Counter
from itertools import groupby

from sqlalchemy import Connection, insert

from batonpass.errors import InputError, RefusedError
from batonpass.gate.recording import next_decision, placement
from batonpass.gate.replay import Backtest
from batonpass.memory.embedding import Vectors
from batonpass.protocol.values import clip, digest
from batonpass.reading.tables import read_table
from batonpass.reading.text import Warn, ignore
from batonpass.store import cases
from batonpass.store.database import lock
from batonpass.store.tables import cases as table
from batonpass.store.texts import TEAM

MAX_LABELS = 2000


def read_history(
    content: bytes, warn: Warn = ignore, *, encoding: str | None = None, sheet: str | None = None
) -> list[tuple[str, str]]:
    rows = read_table(content, ["text", "category"], warn=warn, encoding=encoding, sheet=sheet).rows
    problems = [
        f"row {row.number}: {problem}"
        for row in rows
        if (
            problem := row.problem
            or next((f"`{n}` is empty" for n in ("category", "text") if not row.cells[n]), None)
        )
    ]
    if problems:
        raise InputError(
            clip("; ".join(problems[:10]), 1000)
            + f"; and {len(problems) - 10} more" * (len(problems) > 10)
        )
    if not rows:
        raise InputError("it has no rows under its header")
    if (labels := len({row.cells["category"] for row in rows})) > MAX_LABELS:
        raise InputError(f"it has {labels:,} categories, and the limit is {MAX_LABELS:,}")
    counts, usual = Counter(str(row.cells["category"]) for row in rows), dict[str, str]()
    for label, _ in counts.most_common():
        if label != (first := usual.setdefault(label.casefold(), label)):
            warn(f"{label!r} and {first!r} differ only in case, so both count as {first!r}")
    return [(str(row.cells["text"]), usual[row.cells["category"].casefold()]) for row in rows]


def is_sorted(rows: list[tuple[str, str]]) -> bool:
    labels = len({label for _, label in rows})
    return 1 < labels == len(list(groupby(label for _, label in rows))) < len(rows) // 4


def adopt(
    connection: Connection,
    gate: str,
    version: str,
    played: Backtest,
    rows: list[tuple[str, str]],
    vectors: Vectors,
    embedder: str,
) -> None:
    """Makes a replay the past of a live gate. Its cases belong to the team."""
    lock(connection, "gate", gate)
    if cases.gate_statistics(connection, gate, version):
        raise RefusedError(f"The gate of {gate} has a history of its own already.")
    decided = next_decision(connection, gate, sum(case.reviewed for case in played.cases)) - 1
    stored = []
    for number, (case, (text, label), predicted) in enumerate(
        zip(played.cases, rows, played.predicted, strict=True), 1
    ):
        decided += case.reviewed
        known = {
            "decided": decided,
            "label": label,
            "answer": {"label": label},
            "vector": vectors[number - 1].tobytes(),
        }
        row = {
            "id": digest(gate, version, number),
            "gate": gate,
            "version": version,
            "number": number,
            "user_id": TEAM,
        }
        row |= {
            "run": "",
            "text": text,
            "output": {"label": predicted},
            "wrong": case.wrong,
            "at": time.time(),
        }
        row |= {
            "terms": {"matters": [], "classifies": True},
            "embedder": embedder if case.reviewed else None,
        }
        stored.append(row | placement(case) | (known if case.reviewed else dict.fromkeys(known)))
    connection.execute(insert(table), stored)
    cases.save_gate_statistics(connection, gate, version, played.gate.data(), time.time())
