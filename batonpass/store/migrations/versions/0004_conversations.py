"""Runs' pasts and parents, streamed text, and which execution took a decision."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("batonpass_reviews", sa.Column("decided_in", sa.Text()))
    op.create_index("batonpass_reviews_decided_at", "batonpass_reviews", ["decided_at"])
    for name in ("parent", "parent_key", "parent_visit"):
        op.add_column("batonpass_runs", sa.Column(name, sa.Text()))
    op.create_index("batonpass_runs_parent_key", "batonpass_runs", ["parent_key"])
    _table("entries", ["user_id", "id"], sa.Column("parent", sa.Text()), *_texts("run"), _json("entry"))
    op.create_index("batonpass_entries_run", "batonpass_entries", ["run"])
    _table("drafts", ["run", "visit"], *_texts("user_id", "state", "stream", "text"))


def _table(name: str, keys: list[str], *columns: Any) -> None:
    op.create_table(
        f"batonpass_{name}", *_texts(*keys), *columns, sa.PrimaryKeyConstraint(*keys, name=f"batonpass_{name}_pk")
    )


def _texts(*names: str) -> list[Any]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def _json(name: str) -> Any:
    return sa.Column(name, sa.JSON(), nullable=False)
