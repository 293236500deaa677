"""Which execution took a decision."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("batonpass_reviews", sa.Column("decided_in", sa.Text()))
    op.create_index("batonpass_reviews_decided_at", "batonpass_reviews", ["decided_at"])
