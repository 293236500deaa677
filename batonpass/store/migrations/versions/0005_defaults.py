"""Calls, carriers, cancels, threads and audiences; a `claim` for every observation; and the names of business keys."""

import json
from collections import defaultdict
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
_runs = sa.table(
    "batonpass_runs", *(sa.column(name, sa.Text) for name in ("key", "user_id", "plan", "task_queue", "audience"))
)
_reviews = sa.table("batonpass_reviews", *(sa.column(name, sa.Text) for name in ("run", "user_id", "addressed_to")))


def upgrade() -> None:
    op.add_column("batonpass_runs", sa.Column("cancelled_at", sa.Double()))
    op.add_column("batonpass_effects", sa.Column("abandoned", sa.Boolean()))
    _add_calls()
    _add_carriers()
    _add_feedback()
    _add_submissions()
    _add_audiences(op.get_bind())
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


def _add_submissions() -> None:
    op.create_table(
        "batonpass_submissions",
        *_required_texts("run", "id", "user_id", "thread", "digest"),
        sa.Column("is_trial", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("run", "id", "user_id", name="batonpass_submissions_pk"),
    )
    for name in ("thread", "user_id"):
        op.create_index(f"batonpass_submissions_{name}", "batonpass_submissions", [name])


def _add_audiences(connection: sa.Connection) -> None:
    """Each run gets those who could see it: the groups that it has asked, or else that its user's runs have."""
    op.add_column("batonpass_runs", sa.Column("audience", sa.Text()))
    op.add_column("batonpass_runs", sa.Column("has_fixed_audience", sa.Boolean()))
    members = op.create_table(
        "batonpass_audiences",
        *_required_texts("member", "audience"),
        sa.PrimaryKeyConstraint("member", "audience", name="batonpass_audiences_pk"),
    )
    by_user, by_run = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for run, user, group in connection.execute(sa.select(_reviews).where(_reviews.c.addressed_to > "")):
        by_user[user].add(group)
        by_run[run].add(group)
    connection.execute(sa.update(_runs).values(audience="[]"))
    for column, asked in ((_runs.c.user_id, by_user), (_runs.c.key, by_run)):
        rows = [{"one": one, "audience": json.dumps(sorted(groups))} for one, groups in asked.items()]
        if rows:
            connection.execute(sa.update(_runs).where(column == sa.bindparam("one")), rows)
    found = connection.scalars(sa.select(_runs.c.audience).distinct()).all()
    op.bulk_insert(members, [{"member": name, "audience": one} for one in found for name in json.loads(one)])
    op.create_index("batonpass_runs_audience_user_id", "batonpass_runs", ["audience", "user_id"])
    op.drop_index("batonpass_runs_listing", "batonpass_runs")
    listing = ["started_at", "status", "pipeline", "cause", "user_id", "key", "id", "audience"]
    op.create_index("batonpass_runs_listing", "batonpass_runs", listing)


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
    queues = {
        row.plan: row.task_queue for row in connection.execute(sa.select(_runs.c.plan, _runs.c.task_queue).distinct())
    }
    plans += [(row.plan, queues.get(row.digest, "")) for row in connection.execute(sa.select(_plans))]
    names: dict[str, str] = {}
    for plan, queue in plans:
        for step in plan["steps"].values():
            calling = step.get("calling") or {}
            if calling.get("once") and not names.get(calling["activity"]):
                names[calling["activity"]] = queue
    connection.execute(sa.insert(_facts).values(name="once names", value=names))
