"""The review gate, the console's accounts, mirrors and mail."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "batonpass_accounts",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("groups", sa.JSON(), nullable=False),
        sa.Column("sensitive", sa.Boolean(), nullable=False),
        sa.Column("password", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("name", name="batonpass_accounts_pk"),
    )
    op.create_table(
        "batonpass_cases",
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("gate", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=True),
        sa.Column("decided", sa.Integer(), nullable=True),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("review", sa.Text(), nullable=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("terms", sa.JSON(), nullable=False),
        sa.Column("signals", sa.JSON(), nullable=False),
        sa.Column("placed", sa.JSON(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("inputs", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("output", sa.JSON(), nullable=True),
        sa.Column("wrong", sa.Boolean(), nullable=True),
        sa.Column("answer", sa.JSON(), nullable=True),
        sa.Column("label", sa.Text(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("embedder", sa.Text(), nullable=True),
        sa.Column("vector", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="batonpass_cases_pk"),
    )
    op.create_index("batonpass_cases_gate_decided", "batonpass_cases", ["gate", "decided"])
    op.create_index("batonpass_cases_gate_version_number", "batonpass_cases", ["gate", "version", "number"])
    op.create_index("batonpass_cases_user_id_gate_wrong", "batonpass_cases", ["user_id", "gate", "wrong"])
    op.create_table(
        "batonpass_gates",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("version", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("standing", sa.JSON(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", "version", name="batonpass_gates_pk"),
    )
    op.create_table(
        "batonpass_inbound",
        sa.Column("digest", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("sender", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("taken", sa.Boolean(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="batonpass_inbound_pk"),
    )
    op.create_index("batonpass_inbound_at", "batonpass_inbound", ["at"])
    op.create_index("batonpass_inbound_sender", "batonpass_inbound", ["sender"])
    op.create_table(
        "batonpass_letters",
        sa.Column("token", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("recipient", sa.Text(), nullable=False),
        sa.Column("review", sa.Text(), nullable=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("token", name="batonpass_letters_pk"),
    )
    op.create_index("batonpass_letters_recipient", "batonpass_letters", ["recipient"])
    op.create_index("batonpass_letters_run", "batonpass_letters", ["run"])
    op.create_table(
        "batonpass_logins",
        sa.Column("digest", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="batonpass_logins_pk"),
    )
    op.create_table(
        "batonpass_mirrors",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("seen", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="batonpass_mirrors_pk"),
    )
    op.create_table(
        "batonpass_outbox",
        sa.Column("mirror", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("run", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("place", sa.Integer(), nullable=False),
        sa.Column("last", sa.Integer(), nullable=False),
        sa.Column("since", sa.Double(), nullable=True),
        sa.Column("due", sa.Double(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("notes", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("mirror", "run", name="batonpass_outbox_pk"),
    )
    op.create_index("batonpass_outbox_mirror_since", "batonpass_outbox", ["mirror", "since"])
    op.create_table(
        "batonpass_sessions",
        sa.Column("digest", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("expires", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="batonpass_sessions_pk"),
    )
    op.create_index("batonpass_sessions_account", "batonpass_sessions", ["account"])
    op.create_table(
        "batonpass_suppressed",
        sa.Column("digest", sa.Text(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="batonpass_suppressed_pk"),
    )
