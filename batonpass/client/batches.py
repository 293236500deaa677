"""A table as one run a row, and runs as a table."""

import csv
import io
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from pydantic import BaseModel, ValidationError

from batonpass.errors import InputError
from batonpass.machine import codec
from batonpass.protocol.json_schema import target_of
from batonpass.protocol.values import VALIDATED, Json, bad_name, digest, explain, why_unstorable
from batonpass.reading.cells import Conventions, DateOrder, as_cell, kind_of
from batonpass.reading.tables import EXPORTED, Row, column_name, inert, read_table
from batonpass.reading.text import Warn, ignore
from batonpass.store.records import Result, RunInfo

Place = tuple[list[str], Json]
DETAILS = "details"  # A field of this name takes the columns that no other does.


@dataclass
class Batch:
    inputs: dict[str, dict[str, Json]] = field(default_factory=dict)  # By run id.
    rows: dict[str, int] = field(default_factory=dict)  # The number of each run's.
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
    """A field's schema may list other `columns` that it goes by, and may say that it `identifies` a
    row.
    """
    schema = model.model_json_schema()
    fields = {name: _inlined(about, schema) for name, about in schema["properties"].items()}
    spellings = {
        column_name(other): name
        for name, about in fields.items()
        for other in about.get("columns", [])
    }
    spellings |= {column_name(name): name for name in [*fields, "user"]}
    required = [
        name for name in schema.get("required", []) if kind_of(fields[name]).get("type") != "object"
    ]
    table, batch = read_table(content, required, spellings, warn=warn, **how), Batch()
    places = {
        name: place
        for name, heading in table.headings.items()
        if (place := _place(name, heading, fields))
    }
    cells = ((row.cells[name], about) for row in table.rows for name, (_, about) in places.items())
    conventions = Conventions.of(cells, table.separator, dates)
    identifying = [name for name, about in fields.items() if about.get("identifies")]
    for row in table.rows:
        try:
            given = dict(codec.outgoing(model.model_validate(_input(row, places, conventions))))
            values = {name: item for name, item in given.items() if name != VALIDATED}
            if problem := why_unstorable(values):
                raise InputError(problem)
            identity = [str(given[name]).casefold() for name in identifying]
            whose = str(row.cells.get("user", "")) or user or next(iter(identity), None)
            if problem := bad_name(whose):
                raise InputError(f"user: {problem}; add a `user` column, or pass --user")
        except (InputError, ValidationError) as error:
            batch.bad_rows[row.number] = (
                explain(error) if isinstance(error, ValidationError) else str(error)
            )
            continue
        id = f"{pipeline[:100]}-{digest(identity or values, whose)[:16]}"
        if id in batch.inputs:
            batch.repeated_rows.append(row.number)
        else:
            batch.inputs[id], batch.rows[id] = given | {"user": whose}, row.number
    if _ends_in_a_total(list(batch.inputs.values())):
        warn(
            f"row {max(batch.rows.values())} is the sum of the rows above it. If it is a total, it needs no run"
        )
    batch.unused_columns = [name for name in table.headings if name not in (*places, "user")]
    return batch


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
    if isinstance(part, list):
        return [_inlined(item, schema, seen) for item in part]
    if not isinstance(part, dict):
        return part
    inner = {name: _inlined(item, schema, seen) for name, item in part.items()}
    if isinstance(ref := part.get("$ref"), str) and ref not in seen:
        return _inlined(target_of(ref, schema), schema, (*seen, ref)) | inner
    return inner


def _place(name: str, heading: str, fields: dict[str, Json]) -> Place | None:
    """The path of a column's field, and its schema. `address.city` is a field inside another."""
    if name == "user" or (name in fields and name != DETAILS):
        return None if name == "user" else ([name], fields[name])
    about, path = {"type": "object", "properties": fields}, heading.split(".")
    for part in path:
        own = kind_of(about)
        inner = own.get("properties", {}).get(part, own.get("additionalProperties"))
        if inner in (None, False) or heading == DETAILS:
            return ([DETAILS, name], {}) if DETAILS in fields else None
        about = inner if isinstance(inner, dict) else {}
    return path, about


def _input(row: Row, places: dict[str, Place], conventions: Conventions) -> dict[str, Json]:
    if row.problem:
        raise InputError(row.problem)
    given: dict[str, Json] = {}
    for name, ((*outer, last), about) in places.items():
        if outer == [DETAILS]:
            given.setdefault(DETAILS, {})
        if cell := row.cells[name]:
            try:
                reduce(lambda inner, part: inner.setdefault(part, {}), outer, given)[last] = (
                    conventions.typed(cell, about)
                )
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
    return given


def _flat(prefix: str, value: Json) -> dict[str, Json]:
    if isinstance(value, dict):
        return {
            name: cell
            for key, inner in value.items()
            for name, cell in _flat(f"{prefix}{key}.", inner).items()
        }
    if isinstance(value, list):
        value = as_cell(value)
    return {prefix.rstrip("."): value}


def as_csv(runs: Iterable[tuple[RunInfo, Json, Result]]) -> str:
    """Each run with its input and result.

    It begins with the mark that tells Excel that it is UTF-8.
    """
    rows = [
        dict(zip(EXPORTED, (run.id, run.user, run.status, run.reason), strict=True))
        | _flat("input.", given or {})
        | _flat("output.", result.output or {})
        for run, given, result in runs
    ]
    columns, buffer = (
        list(dict.fromkeys(name for row in rows for name in row)) or ["run"],
        io.StringIO(),
    )
    table: list[list[Json]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    csv.writer(buffer).writerows(map(inert, cells) for cells in table)
    return "\ufeff" + buffer.getvalue()
