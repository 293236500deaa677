"""Turning today's store into one of the last release's, so that a test can fill it first and then migrate it."""

from sqlalchemy import delete, text

from batonpass.store.migrations import VERSION_TABLE
from batonpass.store.tables import facts


def as_the_last_release_left_it(connection):
    connection.execute(delete(facts).where(facts.c.name == "once names"))
    tables = "calls carriers feedback submissions audiences sign_ins actions pending_decisions held_letters spending"
    tables += " mcp_sessions progress"
    indexes = "runs_listing runs_audience_user_id runs_access runs_threads runs_uncounted accounts_subject holds_entry"
    columns = {
        "runs": "cancelled_at audience has_fixed_audience teams counted",
        "effects": "abandoned teams",
        "accounts": "team subject",
        "holds": "entry at run decision decided_by decided_at",
        "reviews": "is_held",
        "observations": "fact",
        "texts": "run",
        "services": "trouble trouble_since",
    }
    undoing = [f"DROP TABLE batonpass_{name}" for name in tables.split()]
    undoing += [f"DROP INDEX batonpass_{name}" for name in indexes.split()]
    undoing += [f"ALTER TABLE batonpass_{table} DROP {name}" for table in columns for name in columns[table].split()]
    undoing += ["CREATE INDEX batonpass_runs_listing ON batonpass_runs (id)"]
    for statement in undoing:
        connection.execute(text(statement))
    connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '0004'"))
