"""Calls, carriers, cancels and feedback; a `claim` for every observation; and the names of business keys."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from batonpass.protocol.values import digest

revision = "0005"
down_revision = "0004"

_CLAIMED: dict[str, Any] = {
    "key": sa.Text,
    "value": sa.JSON,
    "kind": sa.Text,
    "firm": sa.Boolean,
    "only_run": sa.Text,
    "voice": sa.Text,
    "wish": sa.Boolean,
    "where": sa.JSON,
    "expires": sa.Double,
}
_observations = sa.table(
    "batonpass_observations",
    *(sa.column(name, sa.Text) for name in ("user_id", "id", "claim")),
    *(sa.column(name, kind) for name, kind in _CLAIMED.items()),
)
_facts = sa.table("batonpass_facts", sa.column("name", sa.Text), sa.column("value", sa.JSON))
_plans = sa.table("batonpass_plans", sa.column("digest", sa.Text), sa.column("plan", sa.JSON))
_runs = sa.table("batonpass_runs", sa.column("plan", sa.Text), sa.column("task_queue", sa.Text))


def upgrade() -> None:
    op.add_column("batonpass_runs", sa.Column("cancelled_at", sa.Double()))
    op.add_column("batonpass_effects", sa.Column("abandoned", sa.Boolean()))
    _add_calls()
    _add_carriers()
    _add_feedback()
    _fill_claims(op.get_bind())
    _list_once_names(op.get_bind())


def _required_texts(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def _add_calls() -> None:
    op.create_table(
        "batonpass_calls",
        *_required_texts("run", "callee", "signature", "epoch", "key", "effect"),
        sa.Column("number", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("branch", sa.Integer()),
        sa.Column("replaces", sa.Text()),
        sa.Column("tried_again", sa.Boolean()),
        sa.PrimaryKeyConstraint("run", "callee", "signature", "epoch", "number", name="batonpass_calls_pk"),
    )


def _add_carriers() -> None:
    op.create_table(
        "batonpass_carriers",
        *_required_texts("id", "user_id", "run", "visit", "call", "status"),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("execution", sa.Text()),
        sa.Column("claim", sa.JSON()),
        sa.Column("ending", sa.JSON()),
        sa.PrimaryKeyConstraint("id", name="batonpass_carriers_pk"),
    )
    for name in ("user_id", "status"):
        op.create_index(f"batonpass_carriers_{name}", "batonpass_carriers", [name])
    op.create_index("batonpass_carriers_run_call", "batonpass_carriers", ["run", "call"])


def _add_feedback() -> None:
    op.create_table(
        "batonpass_feedback",
        *_required_texts("run", "message", "user_id"),
        sa.Column("good", sa.Boolean(), nullable=False),
        sa.Column("note", sa.Text()),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("run", "message", name="batonpass_feedback_pk"),
    )
    op.create_index("batonpass_feedback_user_id", "batonpass_feedback", ["user_id"])


def _fill_claims(connection: sa.Connection) -> None:
    """Release 0.1.0 wrote none."""
    rows = connection.execute(sa.select(_observations).where(_observations.c.claim.is_(None))).mappings()
    claims = [{"user": row["user_id"], "one": row["id"], "claim": digest([row[n] for n in _CLAIMED])} for row in rows]
    one = _observations.c.user_id == sa.bindparam("user"), _observations.c.id == sa.bindparam("one")
    if claims:
        connection.execute(sa.update(_observations).where(*one), claims)


def _list_once_names(connection: sa.Connection) -> None:
    """The ledger has only digests, but the plans have the names. A plan that no run has used has no task queue yet."""
    served = connection.scalars(sa.select(_facts.c.value).where(_facts.c.name.startswith("pipeline:")))
    plans = [(plan, "") for plan in served]
    queues = {row.plan: row.task_queue for row in connection.execute(sa.select(_runs).distinct())}
    plans += [(row.plan, queues.get(row.digest, "")) for row in connection.execute(sa.select(_plans))]
    names: dict[str, str] = {}
    for plan, queue in plans:
        for step in plan["steps"].values():
            calling = step.get("calling") or {}
            if calling.get("once") and not names.get(calling["activity"]):
                names[calling["activity"]] = queue
    connection.execute(sa.insert(_facts).values(name="once names", value=names))
