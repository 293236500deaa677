"""Runs' pasts, parents and patches, streamed text, prompts, API tokens, held mail, and the scope of an observation."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from batonpass.protocol.values import digest

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("batonpass_reviews", sa.Column("decided_in", sa.Text()))
    op.create_index("batonpass_reviews_decided_at", "batonpass_reviews", ["decided_at"])
    for name in ("parent", "parent_key", "parent_visit", "opening", "mark"):
        op.add_column("batonpass_runs", sa.Column(name, sa.Text()))
    op.create_index("batonpass_runs_parent_key", "batonpass_runs", ["parent_key"])
    op.add_column(
        "batonpass_checkpoints", sa.Column("is_patch", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    added: dict[str, Any] = {
        "voice": sa.Text(),
        "wish": sa.Boolean(),
        "where": sa.JSON(),
        "expires": sa.Double(),
        "claim": sa.Text(),
    }
    for name, kind in added.items():
        op.add_column("batonpass_observations", sa.Column[Any](name, kind))
    op.add_column("batonpass_observations", sa.Column("spent", sa.Boolean(), nullable=False, server_default=sa.false()))
    for last in ("key", "claim"):
        op.create_index(
            f"batonpass_observations_user_id_spent_{last}", "batonpass_observations", ["user_id", "spent", last]
        )
    op.add_column("batonpass_profiles", sa.Column("stamps", sa.JSON()))
    op.add_column("batonpass_profiles", sa.Column("parent", sa.Text()))
    op.create_index("batonpass_profiles_parent", "batonpass_profiles", ["parent"])
    op.add_column("batonpass_texts", sa.Column("offset", sa.Integer()))
    _table("entries", ["user_id", "id"], sa.Column("parent", sa.Text()), *_texts("run"), _json("entry"))
    op.create_index("batonpass_entries_run", "batonpass_entries", ["run"])
    _table("drafts", ["run", "visit"], *_texts("user_id", "state", "stream", "text"))
    _table(
        "prompts", ["run", "id"], *_texts("user_id"), sa.Column("at", sa.Double(), nullable=False), _json("exchange")
    )
    op.create_index("batonpass_prompts_user_id", "batonpass_prompts", ["user_id"])
    _table(
        "tokens",
        ["digest"],
        *_texts("account"),
        sa.Column("at", sa.Double(), nullable=False),
        *(sa.Column(name, sa.Text()) for name in ("issuer", "user_id", "pipeline")),
        sa.Column("input", sa.JSON()),
        sa.Column("expires", sa.Double()),
    )
    for name in ("account", "user_id", "expires"):
        op.create_index(f"batonpass_tokens_{name}", "batonpass_tokens", [name])
    _hold_suppressions()
    listing = ["started_at", "status", "pipeline", "cause", "user_id", "key", "id"]
    op.create_index("batonpass_runs_listing", "batonpass_runs", listing)
    op.create_index(
        "batonpass_reviews_addressed_to_user_id_run", "batonpass_reviews", ["addressed_to", "user_id", "run"]
    )


def _hold_suppressions() -> None:
    """Many entries so far are false, so each waits for a person, with its address if mail still has that."""
    op.add_column("batonpass_suppressed", sa.Column("sure", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("batonpass_suppressed", sa.Column("at", sa.Double()))
    op.add_column("batonpass_suppressed", sa.Column("replies", sa.JSON()))
    _table("holds", ["digest"], *_texts("user_id", "address", "words"))
    op.create_index("batonpass_holds_user_id", "batonpass_holds", ["user_id"])
    run = op.get_bind().execute
    listed = set(run(sa.text("SELECT digest FROM batonpass_suppressed")).scalars())
    known = "SELECT recipient, user_id FROM batonpass_letters UNION SELECT sender, user_id FROM batonpass_inbound"
    for address, user in run(sa.text(known)).all():
        if (key := digest(address.lower())) in listed:
            listed.remove(key)
            row = {"key": key, "user": user, "address": address}
            run(sa.text("INSERT INTO batonpass_holds VALUES (:key, :user, :address, '')"), row)


def _table(name: str, keys: list[str], *columns: Any) -> None:
    op.create_table(
        f"batonpass_{name}", *_texts(*keys), *columns, sa.PrimaryKeyConstraint(*keys, name=f"batonpass_{name}_pk")
    )


def _texts(*names: str) -> list[Any]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def _json(name: str) -> Any:
    return sa.Column(name, sa.JSON(), nullable=False)
