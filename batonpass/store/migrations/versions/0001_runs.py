"""Runs, their journal and their effects."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "batonpass_blobs",
        sa.Column("user_id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("digest", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("user_id", "digest", name="batonpass_blobs_pk"),
    )
    op.create_table(
        "batonpass_checkpoints",
        sa.Column("run", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("checkpoint", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("run", "number", name="batonpass_checkpoints_pk"),
    )
    op.create_table(
        "batonpass_effects",
        sa.Column("key", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("arguments", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("held_until", sa.Double(), nullable=False),
        sa.Column("lingers_until", sa.Double(), nullable=False),
        sa.Column("override", sa.Text(), nullable=True),
        sa.Column("user_id", sa.Text(), nullable=True),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("key", name="batonpass_effects_pk"),
    )
    op.create_index("batonpass_effects_user_id", "batonpass_effects", ["user_id"])
    op.create_table(
        "batonpass_erasures",
        sa.Column("user_digest", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("user_digest", name="batonpass_erasures_pk"),
    )
    op.create_index("batonpass_erasures_at", "batonpass_erasures", ["at"])
    op.create_table(
        "batonpass_events",
        sa.Column("run", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("run", "number", name="batonpass_events_pk"),
    )
    op.create_index("batonpass_events_run_id", "batonpass_events", ["run", "id"], unique=True)
    op.create_table(
        "batonpass_facts",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="batonpass_facts_pk"),
    )
    op.create_table(
        "batonpass_plans",
        sa.Column("digest", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("plan", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="batonpass_plans_pk"),
    )
    op.create_table(
        "batonpass_reviews",
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("open", sa.Boolean(), nullable=False),
        sa.Column("opened_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("addressed_to", sa.Text(), nullable=True),
        sa.Column("output", sa.JSON(), nullable=True),
        sa.Column("confidence", sa.Double(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("probability", sa.Double(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=True),
        sa.Column("decision", sa.Text(), nullable=True),
        sa.Column("decided_by", sa.Text(), nullable=True),
        sa.Column("decided_at", sa.Double(), nullable=True),
        sa.Column("timed_out", sa.Boolean(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("edit", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="batonpass_reviews_pk"),
    )
    op.create_index("batonpass_reviews_open_opened_at", "batonpass_reviews", ["open", "opened_at"])
    op.create_index("batonpass_reviews_run", "batonpass_reviews", ["run"])
    op.create_index("batonpass_reviews_user_id", "batonpass_reviews", ["user_id"])
    op.create_table(
        "batonpass_runs",
        sa.Column("key", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("pipeline", sa.Text(), nullable=False),
        sa.Column("task_queue", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("states", sa.JSON(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=True),
        sa.Column("rehearsal", sa.Boolean(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("executions", sa.JSON(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("events", sa.Integer(), nullable=False),
        sa.Column("input_digest", sa.Text(), nullable=True),
        sa.Column("plan", sa.Text(), nullable=True),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.Column("checkpoint", sa.JSON(), nullable=True),
        sa.Column("unread_input", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("key", name="batonpass_runs_pk"),
    )
    op.create_index("batonpass_runs_cause", "batonpass_runs", ["cause"])
    op.create_index("batonpass_runs_id", "batonpass_runs", ["id"])
    op.create_index("batonpass_runs_started_at", "batonpass_runs", ["started_at"])
    op.create_index("batonpass_runs_status_started_at", "batonpass_runs", ["status", "started_at"])
    op.create_index("batonpass_runs_user_id", "batonpass_runs", ["user_id"])
    op.create_table(
        "batonpass_services",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("open_until", sa.Double(), nullable=False),
        sa.Column("probe", sa.Text(), nullable=True),
        sa.Column("next_call", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="batonpass_services_pk"),
    )
    op.create_table(
        "batonpass_slots",
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("provider", sa.Text(), nullable=False),
        sa.Column("held_until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="batonpass_slots_pk"),
    )
    op.create_index("batonpass_slots_provider", "batonpass_slots", ["provider"])
