"""A table as one run a row, and runs as a table."""

import csv
import io
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from batonpass.errors import InputError
from batonpass.machine import codec
from batonpass.protocol.json_schema import target_of
from batonpass.protocol.values import VALIDATED, Json, bad_name, digest, explain, why_unstorable
from batonpass.reading.cells import Conventions, DateOrder, as_cell, kind_of
from batonpass.reading.tables import EXPORTED, Row, Table, column_name, inert, read_table
from batonpass.reading.text import Warn, ignore
from batonpass.store.records import Result, RunInfo

DETAILS = "details"  # A field of this name takes the columns that no other does.


class _ColumnField(NamedTuple):
    """The field of the input that a column fills."""

    path: list[str]
    schema: Json


@dataclass
class Batch:
    inputs: dict[str, dict[str, Json]] = field(default_factory=dict)  # By run id.
    rows: dict[str, int] = field(default_factory=dict)  # The row's number, by run id.
    bad_rows: dict[int, str] = field(default_factory=dict)
    repeated_rows: list[int] = field(default_factory=list)
    unused_columns: list[str] = field(default_factory=list)


def read_batch(
    content: bytes,
    pipeline: str,
    model: type[BaseModel],
    user: str | None,
    dates: DateOrder | None = None,
    *,
    warn: Warn = ignore,
    **how: Any,
) -> Batch:
    """Reads a table as the inputs of runs, one for each row.

    A field's schema may list other `columns` that it goes by, and may say that it `identifies` a
    row.
    """
    schema = model.model_json_schema()
    fields = {name: _inlined(about, schema) for name, about in schema["properties"].items()}
    spellings = _spellings(fields)
    required = [
        name for name in schema.get("required", []) if kind_of(fields[name]).get("type") != "object"
    ]
    table = read_table(content, required, spellings, warn=warn, **how)
    columns = _columns(table, fields)
    cells = (
        (row.cells[name], column.schema) for row in table.rows for name, column in columns.items()
    )
    conventions = Conventions.of(cells, table.separator, dates)
    identifying = [name for name, about in fields.items() if about.get("identifies")]

    batch = Batch()
    for row in table.rows:
        try:
            validated = model.model_validate(_input(row, columns, conventions))
            given = dict(codec.outgoing(validated))
            values = {name: item for name, item in given.items() if name != VALIDATED}
            if problem := why_unstorable(values):
                raise InputError(problem)
            identity = [str(given[name]).casefold() for name in identifying]
            row_user = str(row.cells.get("user", "")) or user or next(iter(identity), None)
            if problem := bad_name(row_user):
                raise InputError(f"user: {problem}; add a `user` column, or pass --user")
        except ValidationError as error:
            batch.bad_rows[row.number] = explain(error)
            continue
        except InputError as error:
            batch.bad_rows[row.number] = str(error)
            continue
        id = f"{pipeline[:100]}-{digest(identity or values, row_user)[:16]}"
        if id in batch.inputs:
            batch.repeated_rows.append(row.number)
        else:
            batch.inputs[id] = given | {"user": row_user}
            batch.rows[id] = row.number

    if _ends_in_a_total(list(batch.inputs.values())):
        last = max(batch.rows.values())
        warn(f"row {last} is the sum of the rows above it. If it is a total, it needs no run")
    batch.unused_columns = [name for name in table.headings if name not in (*columns, "user")]
    return batch


def _spellings(fields: dict[str, Json]) -> dict[str, str]:
    """Maps each name that a column may have to its field. A field's own name wins."""
    spellings = {}
    for name, about in fields.items():
        for alias in about.get("columns", []):
            spellings[column_name(alias)] = name
    for name in [*fields, "user"]:
        spellings[column_name(name)] = name
    return spellings


def _ends_in_a_total(inputs: list[dict[str, Json]]) -> bool:
    def number(value: Json) -> float:
        with suppress(TypeError, ValueError, OverflowError):
            return float(value)  # A decimal is text by now.
        return 0

    def adds_up(name: str) -> bool:
        *above, last = (number(given.get(name)) for given in inputs)
        return sum(map(bool, above)) > 1 and math.isclose(sum(above), last)

    return bool(inputs) and any(map(adds_up, inputs[-1]))


def _inlined(part: Json, schema: Json, seen: tuple[str, ...] = ()) -> Json:
    """Returns a part of a schema with its `$ref`s expanded, except those that would recurse."""
    if isinstance(part, list):
        return [_inlined(item, schema, seen) for item in part]
    if not isinstance(part, dict):
        return part
    inner = {name: _inlined(item, schema, seen) for name, item in part.items()}
    ref = part.get("$ref")
    if isinstance(ref, str) and ref not in seen:
        return _inlined(target_of(ref, schema), schema, (*seen, ref)) | inner
    return inner


def _columns(table: Table, fields: dict[str, Json]) -> dict[str, _ColumnField]:
    """Returns the field of each column that has one."""
    columns = {}
    for name, heading in table.headings.items():
        if found := _field_of(name, heading, fields):
            columns[name] = found
    return columns


def _field_of(name: str, heading: str, fields: dict[str, Json]) -> _ColumnField | None:
    """Finds a column's field. A heading such as `address.city` names a field inside another."""
    if name == "user":
        return None
    if name in fields and name != DETAILS:
        return _ColumnField([name], fields[name])
    path = heading.split(".")
    schema = {"type": "object", "properties": fields}
    for part in path:
        outer = kind_of(schema)
        inner = outer.get("properties", {}).get(part, outer.get("additionalProperties"))
        if inner in (None, False) or heading == DETAILS:
            return _ColumnField([DETAILS, name], {}) if DETAILS in fields else None
        schema = inner if isinstance(inner, dict) else {}
    return _ColumnField(path, schema)


def _input(row: Row, columns: dict[str, _ColumnField], conventions: Conventions) -> dict[str, Json]:
    if row.problem:
        raise InputError(row.problem)
    given: dict[str, Json] = {}
    for name, column in columns.items():
        *outer, last = column.path
        if outer == [DETAILS]:
            given.setdefault(DETAILS, {})
        cell = row.cells[name]
        if not cell:
            continue
        try:
            value = conventions.typed(cell, column.schema)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        parent = given
        for part in outer:
            parent = parent.setdefault(part, {})
        parent[last] = value
    return given


def _flat(prefix: str, value: Json) -> dict[str, Json]:
    """Returns a nested value as cells, under dotted column names."""
    if isinstance(value, dict):
        cells: dict[str, Json] = {}
        for key, inner in value.items():
            cells |= _flat(f"{prefix}{key}.", inner)
        return cells
    if isinstance(value, list):
        value = as_cell(value)
    return {prefix.rstrip("."): value}


def as_csv(runs: Iterable[tuple[RunInfo, Json, Result]]) -> str:
    """Returns a table with a row for each run, its input and its result.

    The text begins with a byte order mark, which tells Excel that it is UTF-8.
    """
    rows = [
        dict(zip(EXPORTED, (run.id, run.user, run.status, run.reason), strict=True))
        | _flat("input.", given or {})
        | _flat("output.", result.output or {})
        for run, given, result in runs
    ]
    columns = list(dict.fromkeys(name for row in rows for name in row)) or ["run"]
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(inert(name) for name in columns)
    for row in rows:
        writer.writerow(inert(row.get(name)) for name in columns)
    return "\ufeff" + buffer.getvalue()
