"""Copying a whole store into an empty one, from SQLite to PostgreSQL or back."""

from typing import Any

from sqlalchemy import Connection, Table, func, insert, select, text
from sqlalchemy.dialects.postgresql import REGCLASS

from batonpass.errors import RefusedError
from batonpass.store.tables import PREFIX, facts, metadata, scopes

_BATCH = 500


def copy_store(source: Connection, target: Connection) -> dict[str, int]:
    """Copies every table, and returns the number of rows in each that has any.

    There is one transaction on each side, so everything is copied or nothing is.
    """
    for table in metadata.sorted_tables:
        if table is not facts and target.execute(select(table).limit(1)).first():
            raise RefusedError(
                f"The new database is not empty: {table.name} has rows. Nothing was copied."
            )
    target.execute(facts.delete())
    copied = {}
    for table in metadata.sorted_tables:
        copied[table.name.removeprefix(PREFIX)] = _copy_table(source, target, table)
    # A scope's id must never be used again, even an erased one's, since the index may still have
    # its vectors.
    _set_last_id(target, scopes, _last_id(source, scopes))
    for table in metadata.sorted_tables:
        if table.autoincrement_column is not None and table is not scopes:
            _set_last_id(target, table, source.scalar(select(func.max(table.c.id))))
    return {name: count for name, count in copied.items() if count}


def _copy_table(source: Connection, target: Connection, table: Table) -> int:
    result = source.execute(select(table), execution_options={"yield_per": _BATCH})
    for batch in result.mappings().partitions(_BATCH):
        rows = [{column.key: row[column] for column in table.c} for row in batch]
        target.execute(insert(table), rows)
    return target.scalar(select(func.count()).select_from(table)) or 0


def _last_id(connection: Connection, table: Table) -> Any:
    if connection.dialect.name == "sqlite":
        return connection.scalar(
            text("SELECT seq FROM sqlite_sequence WHERE name = :name"), {"name": table.name}
        )
    sequence = func.pg_get_serial_sequence(table.name, "id").cast(REGCLASS)
    return connection.scalar(select(func.pg_sequence_last_value(sequence)))


def _set_last_id(connection: Connection, table: Table, last: int | None) -> None:
    if last is None:
        return
    if connection.dialect.name == "sqlite":
        connection.execute(
            text("DELETE FROM sqlite_sequence WHERE name = :name"), {"name": table.name}
        )
        connection.execute(
            text("INSERT INTO sqlite_sequence VALUES (:name, :last)"),
            {"name": table.name, "last": last},
        )
    else:
        connection.execute(select(func.setval(func.pg_get_serial_sequence(table.name, "id"), last)))
