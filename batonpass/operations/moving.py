"""Copying a whole store into an empty PostgreSQL database."""

from sqlalchemy import Connection, func, insert, select, text

from batonpass.errors import RefusedError
from batonpass.store.tables import PREFIX, facts, metadata, reads, scopes

_BATCH = 500


def copy_store(source: Connection, target: Connection) -> dict[str, int]:
    """One transaction on each side, so it is all copied or none is."""
    for table in metadata.sorted_tables:
        if table is not facts and target.execute(select(table).limit(1)).first():
            raise RefusedError(f"The new database is not empty: {table.name} has rows. Nothing was copied.")
    target.execute(facts.delete())
    copied = {}
    for table in metadata.sorted_tables:
        for rows in source.execute(select(table)).mappings().partitions(_BATCH):
            target.execute(insert(table), [dict(row) for row in rows])
        copied[table.name.removeprefix(PREFIX)] = target.scalar(select(func.count()).select_from(table)) or 0
    # A scope's id must never be used again, even an erased one's, since the index may still have its vectors.
    used = source.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = :name"), {"name": scopes.name})
    for table, last in ((scopes, used), (reads, source.scalar(select(func.max(reads.c.id))))):
        target.execute(select(func.setval(func.pg_get_serial_sequence(table.name, "id"), last or 1)))
    return {name: count for name, count in copied.items() if count}
