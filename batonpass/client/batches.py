"""A table as one run a row, and runs as a table."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass, field

from pydantic import BaseModel, ValidationError

from batonpass.errors import InputError
from batonpass.machine import codec
from batonpass.protocol.values import VALIDATED, Json, bad_name, digest, encode, explain
from batonpass.reading.tables import Row, column_name, inert, read_table
from batonpass.store.records import Result, RunInfo

DETAILS = "details"  # A field of this name takes the columns that no other does.


@dataclass
class Batch:
    inputs: dict[str, dict[str, Json]] = field(default_factory=dict)  # By run id.
    rows: dict[str, int] = field(default_factory=dict)  # The number of each run's.
    bad_rows: dict[int, str] = field(default_factory=dict)
    repeated_rows: list[int] = field(default_factory=list)
    unused_columns: list[str] = field(default_factory=list)


def read_batch(content: bytes, pipeline: str, model: type[BaseModel], user: str | None) -> Batch:
    """A field's schema may list other `columns` that it goes by, and may say that it `identifies` a row."""
    schema = model.model_json_schema()
    fields = schema["properties"]
    spellings = {column_name(other): name for name, about in fields.items() for other in about.get("columns", [])}
    spellings |= {column_name(name): name for name in [*fields, "user"]}
    _, rows = read_table(content, schema.get("required", []), spellings)
    identifying, batch = [name for name, about in fields.items() if about.get("identifies")], Batch()
    for row in rows:
        try:
            given = _input(row, model, fields)
            identity = [str(given[name]).casefold() for name in identifying]
            whose = row.cells.get("user") or user or next(iter(identity), None)
            if problem := bad_name(whose):
                raise InputError(f"user: {problem}; add a `user` column, or pass --user")
        except (InputError, ValidationError) as error:
            batch.bad_rows[row.number] = explain(error) if isinstance(error, ValidationError) else str(error)
            continue
        cells = {name: item for name, item in given.items() if name != VALIDATED}
        id = f"{pipeline[:100]}-{digest(identity or cells, whose)[:16]}"
        if id in batch.inputs:
            batch.repeated_rows.append(row.number)
        else:
            batch.inputs[id], batch.rows[id] = given | {"user": whose}, row.number
    if rows and DETAILS not in fields:
        batch.unused_columns = [name for name in rows[0].cells if name not in (*fields, "user")]
    return batch


def _input(row: Row, model: type[BaseModel], fields: dict[str, Json]) -> dict[str, Json]:
    if row.problem:
        raise InputError(row.problem)
    filled = {name: cell for name, cell in row.cells.items() if cell and name != "user"}
    given: dict[str, Json] = {name: cell for name, cell in filled.items() if name in fields and name != DETAILS}
    rest = {DETAILS: {name: cell for name, cell in filled.items() if name not in given}} if DETAILS in fields else {}
    return dict(codec.outgoing(model.model_validate(given | rest)))


def _flat(prefix: str, value: Json) -> dict[str, Json]:
    if isinstance(value, dict):
        return {name: cell for key, inner in value.items() for name, cell in _flat(f"{prefix}{key}.", inner).items()}
    if isinstance(value, list):
        value = "; ".join(item if isinstance(item, str) else encode(item) for item in value)
    return {prefix.rstrip("."): value}


def as_csv(runs: Iterable[tuple[RunInfo, Json, Result]]) -> str:
    """Each run with its input and result. It begins with the mark that tells Excel that it is UTF-8."""
    rows = [
        {"run": run.id, "user": run.user, "status": run.status, "reason": run.reason}
        | _flat("input.", given or {})
        | _flat("output.", result.output or {})
        for run, given, result in runs
    ]
    columns, buffer = list(dict.fromkeys(name for row in rows for name in row)) or ["run"], io.StringIO()
    table: list[list[Json]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    csv.writer(buffer).writerows(map(inert, cells) for cells in table)
    return "\ufeff" + buffer.getvalue()
