"""Expired images, the trash, the webhook's progress, and indexes for metrics."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "trash",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_trash"),
        sqlite_autoincrement=True,
    )
    op.add_column("objects", sa.Column("expired_digest", sa.Text(), nullable=True))
    op.add_column(
        "series", sa.Column("expired_images", sa.Integer(), nullable=False, server_default="0")
    )
    op.add_column(
        "events", sa.Column("announced", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_index("ix_events_announced_id", "events", ["announced", "id"])
    op.create_index("ix_events_at", "events", ["at"])
    op.create_index("ix_jobs_finished_at", "jobs", ["finished_at"])
    op.create_index("ix_deliveries_sent_at", "deliveries", ["sent_at"])
