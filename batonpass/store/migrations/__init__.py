"""Alembic migrations. Their version table is their own, so they can share a user's database."""

from pathlib import Path

from sqlalchemy import Connection, delete, insert, inspect, select, text

from batonpass.errors import SetupError
from batonpass.store.tables import facts

VERSION_TABLE = "batonpass_version"
_FOLDER = Path(__file__).parent
# Read from file names, because importing Alembic would slow every command.
REVISIONS = sorted(path.name.partition("_")[0] for path in (_FOLDER / "versions").glob("[0-9]*.py"))
# Workers of the previous release, which was at this revision, go on running beside new ones during
# an upgrade. So a migration may only add to what that release uses.
PREVIOUS_RELEASE = "0004"
READABLE_FACT = "oldest reader of "


def is_current(connection: Connection) -> bool:
    if not inspect(connection).has_table(VERSION_TABLE):
        return False
    found = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if found is not None and found not in REVISIONS:
        # A newer release has migrated the database, and has said which revision can still use it.
        oldest_reader = select(facts.c.value).where(facts.c.name == READABLE_FACT + found)
        if connection.scalar(oldest_reader) in REVISIONS:
            return True
        raise SetupError(
            f"The database is at revision {found}, and this batonpass knows up to {REVISIONS[-1]}. "
            "Upgrade batonpass."
        )
    return bool(found == REVISIONS[-1])


def upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
    connection.execute(delete(facts).where(facts.c.name.startswith(READABLE_FACT)))
    connection.execute(
        insert(facts).values(name=READABLE_FACT + REVISIONS[-1], value=PREVIOUS_RELEASE)
    )
