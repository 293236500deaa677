"""Calls, carriers, cancels, threads, access, holds, observations' `claim` and `once` names."""

import json
import re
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
    "batonpass_runs",
    *(
        sa.column(name, sa.Text)
        for name in ("key", "user_id", "plan", "task_queue", "audience", "parent_key")
    ),
    *(sa.column(name, sa.Text) for name in ("cause", "reason")),
    *(sa.column(name, sa.Double) for name in ("started_at", "updated_at")),
)
_profiles = sa.table(
    "batonpass_profiles", sa.column("user_id", sa.Text), sa.column("parent", sa.Text)
)
_reviews = sa.table(
    "batonpass_reviews", *(sa.column(name, sa.Text) for name in ("run", "user_id", "addressed_to"))
)


def upgrade() -> None:
    op.add_column("batonpass_runs", sa.Column("cancelled_at", sa.Double()))
    op.add_column("batonpass_effects", sa.Column("abandoned", sa.Boolean()))
    _add_calls()
    _add_carriers()
    _add_feedback()
    _add_submissions()
    _add_audiences(op.get_bind())
    _add_teams(op.get_bind())
    _index_access()
    _add_spending()
    _add_sign_ins()
    _add_actions()
    _add_pending_decisions()
    _add_holds()
    _add_mcp_sessions()
    _add_progress()
    _add_columns("reviews", is_held=sa.Boolean())
    _add_columns("observations", fact=sa.Text())
    _attribute_texts(op.get_bind())
    _add_columns("services", trouble=sa.Text(), trouble_since=sa.Double())
    _fill_claims(op.get_bind())
    _list_once_names(op.get_bind())


def _required_texts(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def _add_columns(table: str, **kinds: Any) -> None:
    for name, kind in kinds.items():
        op.add_column(f"batonpass_{table}", sa.Column(name, kind))


def _add_indexes(table: str, *columns: str) -> None:
    for name in columns:
        op.create_index(f"batonpass_{table}_{name}", f"batonpass_{table}", [name])


def _add_calls() -> None:
    op.create_table(
        "batonpass_calls",
        *_required_texts("run", "callee", "signature", "epoch", "key", "effect"),
        sa.Column("number", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("branch", sa.Integer()),
        sa.Column("replaces", sa.Text()),
        sa.Column("tried_again", sa.Boolean()),
        sa.PrimaryKeyConstraint(
            "run", "callee", "signature", "epoch", "number", name="batonpass_calls_pk"
        ),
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
    _add_indexes("carriers", "user_id", "status")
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
    _add_indexes("submissions", "thread", "user_id")


def _add_audiences(connection: sa.Connection) -> None:
    """Gives each run an audience of those who could see it.

    That is the groups that it has asked, or else those that its user's runs have. A child that has
    asked none gets only its parent's, since it holds what its parent gave it.
    """
    op.add_column("batonpass_runs", sa.Column("audience", sa.Text()))
    op.add_column("batonpass_runs", sa.Column("has_fixed_audience", sa.Boolean()))
    members = op.create_table(
        "batonpass_audiences",
        *_required_texts("member", "audience"),
        sa.PrimaryKeyConstraint("member", "audience", name="batonpass_audiences_pk"),
    )
    by_user = defaultdict[str, set[str]](set)
    by_run = defaultdict[str, set[str]](set)
    addressed = sa.select(_reviews).where(_reviews.c.addressed_to > "")
    for run, user, group in connection.execute(addressed):
        by_user[user].add(group)
        by_run[run].add(group)
    children = sa.select(_runs.c.key, _runs.c.parent_key).where(_runs.c.parent_key.is_not(None))
    for child, parent in connection.execute(children.order_by(_runs.c.started_at)).all():
        if parent in by_run and child not in by_run:
            by_run[child] = by_run[parent]
    connection.execute(sa.update(_runs).values(audience="[]"))
    for column, asked in ((_runs.c.user_id, by_user), (_runs.c.key, by_run)):
        rows = [
            {"one": one, "audience": json.dumps(sorted(groups))} for one, groups in asked.items()
        ]
        if rows:
            connection.execute(sa.update(_runs).where(column == sa.bindparam("one")), rows)
    memberships = []
    for audience in connection.scalars(sa.select(_runs.c.audience).distinct()).all():
        memberships += [{"member": name, "audience": audience} for name in json.loads(audience)]
    op.bulk_insert(members, memberships)


def _add_teams(connection: sa.Connection) -> None:
    """Gives runs and effects their user's present teams, since earlier ones are not known."""
    for table in ("runs", "effects"):
        _add_columns(table, teams=sa.Text())
    parents = {user: parent for user, parent in connection.execute(sa.select(_profiles)) if parent}
    teams = set(parents.values())
    rows = []
    for user in parents.keys() | teams:
        above = [user]
        while above[-1] in parents:
            above.append(parents[above[-1]])
        digests = [digest(name) for name in above if name in teams]
        rows.append({"one": user, "teams": " ".join(digests)})
    if not rows:
        return
    for name in ("runs", "effects"):
        owned = sa.table(
            f"batonpass_{name}", sa.column("user_id", sa.Text), sa.column("teams", sa.Text)
        )
        connection.execute(sa.update(owned).where(owned.c.user_id == sa.bindparam("one")), rows)


def _attribute_texts(connection: sa.Connection) -> None:
    """Guesses which run wrote each text, since nothing recorded that.

    The guess is a run that was open at the time, preferring one that not everybody may see.
    """
    _add_columns("texts", run=sa.Text())
    texts = sa.table("batonpass_texts", *(sa.column(name) for name in ("user_id", "at", "run")))
    was_open = (
        _runs.c.user_id == texts.c.user_id,
        texts.c.at.between(_runs.c.started_at, _runs.c.updated_at),
    )
    likeliest = (
        sa.select(_runs.c.key)
        .where(*was_open)
        .order_by(_runs.c.audience == "[]", _runs.c.started_at.desc())
    )
    connection.execute(
        sa.update(texts)
        .where(texts.c.user_id > "")
        .values(run=likeliest.limit(1).scalar_subquery())
    )


def _index_access() -> None:
    op.create_index("batonpass_runs_audience_user_id", "batonpass_runs", ["audience", "user_id"])
    op.create_index(
        "batonpass_runs_access",
        "batonpass_runs",
        ["user_id", "audience", "teams", "key", "started_at"],
    )
    threads = [
        "plan",
        "updated_at",
        "events",
        "rehearsal",
        "parent",
        "audience",
        "teams",
        "user_id",
        "key",
    ]
    op.create_index("batonpass_runs_threads", "batonpass_runs", threads)
    op.drop_index("batonpass_runs_listing", "batonpass_runs")
    listing = [
        "started_at",
        "status",
        "pipeline",
        "cause",
        "user_id",
        "key",
        "id",
        "audience",
        "teams",
    ]
    op.create_index("batonpass_runs_listing", "batonpass_runs", listing)


def _add_spending() -> None:
    """Adds the table of spending empty, since workers fill it."""
    _add_columns("runs", counted=sa.Integer())
    uncounted = sa.text("events > coalesce(counted, 0)")
    op.create_index(
        "batonpass_runs_uncounted",
        "batonpass_runs",
        ["key"],
        sqlite_where=uncounted,
        postgresql_where=uncounted,
    )
    op.create_table(
        "batonpass_spending",
        *_required_texts("day", "run", "model", "user_id", "pipeline"),
        *(sa.Column(name, sa.Text()) for name in ("audience", "teams")),
        sa.Column("cost", sa.Double(), nullable=False),
        *(
            sa.Column(name, sa.BigInteger(), nullable=False)
            for name in ("input_tokens", "output_tokens", "requests", "unpriced")
        ),
        sa.PrimaryKeyConstraint("day", "run", "model", name="batonpass_spending_pk"),
        sqlite_with_rowid=False,
    )
    _add_indexes("spending", "run")
    by_user = [
        "user_id",
        "day",
        "audience",
        "teams",
        "cost",
        "input_tokens",
        "output_tokens",
        "requests",
        "unpriced",
    ]
    op.create_index("batonpass_spending_by_user", "batonpass_spending", by_user)


def _add_sign_ins() -> None:
    _add_columns("accounts", team=sa.Text(), subject=sa.Text())
    _add_indexes("accounts", "subject")
    op.create_table(
        "batonpass_sign_ins",
        *_required_texts("digest"),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.Column("expires", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="batonpass_sign_ins_pk"),
    )


def _add_actions() -> None:
    op.create_table(
        "batonpass_actions",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        *_required_texts("actor", "kind", "action", "subject", "detail", "teams"),
        sa.Column("user_id", sa.Text()),
        sa.Column("run", sa.Text()),
        sa.PrimaryKeyConstraint("id", name="batonpass_actions_pk"),
    )
    _add_indexes("actions", "at", "user_id", "run")


def _add_pending_decisions() -> None:
    op.create_table(
        "batonpass_pending_decisions",
        *_required_texts("review", "user_id"),
        sa.Column("payload", sa.JSON(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("refusal", sa.Text()),
        sa.PrimaryKeyConstraint("review", name="batonpass_pending_decisions_pk"),
    )
    _add_indexes("pending_decisions", "user_id")


def _add_mcp_sessions() -> None:
    op.create_table(
        "batonpass_mcp_sessions",
        *_required_texts("run", "server", "user_id", "session"),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("run", "server", name="batonpass_mcp_sessions_pk"),
    )
    _add_indexes("mcp_sessions", "user_id")


def _add_progress() -> None:
    op.create_table(
        "batonpass_progress",
        *_required_texts("run", "execution", "id", "user_id"),
        sa.Column("taken", sa.Boolean(), nullable=False),
        sa.Column("saved", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("run", "execution", "id", name="batonpass_progress_pk"),
    )


def _add_holds() -> None:
    """Adds decisions to holds, and finds the runs that have stopped at one.

    Such a run names the address only in its reason.
    """
    _add_columns("holds", entry=sa.Text(), at=sa.Double(), run=sa.Text())
    _add_columns("holds", decision=sa.Text(), decided_by=sa.Text(), decided_at=sa.Double())
    _add_indexes("holds", "entry")
    letters = op.create_table(
        "batonpass_held_letters",
        *_required_texts("entry", "run", "user_id"),
        sa.Column("was_sure", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("entry", "run", name="batonpass_held_letters_pk"),
    )
    _add_indexes("held_letters", "user_id")
    found = []
    for run in op.get_bind().execute(sa.select(_runs).where(_runs.c.cause == "suppressed")):
        if held := re.search(r"Nothing was sent: (\S+) may have opted out", run.reason):
            entry = digest(held[1].strip().lower())
            row = {"entry": entry, "run": run.key, "user_id": run.user_id, "was_sure": False}
            found.append(row)
    op.bulk_insert(letters, found)


def _fill_claims(connection: sa.Connection) -> None:
    """Gives observations their `claim`, which release 0.1.0 did not write."""
    rows = connection.execute(
        sa.select(_observations).where(_observations.c.claim.is_(None))
    ).mappings()
    claims = [
        {"user": row["user_id"], "one": row["id"], "claim": digest([row[n] for n in _CLAIMED])}
        for row in rows
    ]
    one = _observations.c.user_id == sa.bindparam("user"), _observations.c.id == sa.bindparam("one")
    if claims:
        connection.execute(sa.update(_observations).where(*one), claims)


def _list_once_names(connection: sa.Connection) -> None:
    """Records the names of the activities that use `once`.

    The ledger has only digests, but the plans have the names. A plan that no run has used has no
    task queue yet.
    """
    served = connection.scalars(
        sa.select(_facts.c.value).where(_facts.c.name.startswith("pipeline:"))
    )
    plans = [(plan, "") for plan in served]
    used = connection.execute(sa.select(_runs.c.plan, _runs.c.task_queue).distinct())
    queues = {row.plan: row.task_queue for row in used}
    for row in connection.execute(sa.select(_plans)):
        plans.append((row.plan, queues.get(row.digest, "")))
    names: dict[str, str] = {}
    for plan, queue in plans:
        for step in plan["steps"].values():
            calling = step.get("calling") or {}
            if calling.get("once") and not names.get(calling["activity"]):
                names[calling["activity"]] = queue
    connection.execute(sa.insert(_facts).values(name="once names", value=names))
