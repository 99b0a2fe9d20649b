"""Returned structure sets, cases, their measurements, reference shapes, maps and alerts."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "qa_alerts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("organ_key", sa.Text(), nullable=False),
        sa.Column("direction", sa.Text(), nullable=False),
        sa.Column("first_at", sa.DateTime(), nullable=False),
        sa.Column("last_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_qa_alerts"),
    )
    op.create_index("ix_qa_alerts_organ_key_direction", "qa_alerts", ["organ_key", "direction"])
    op.create_table(
        "qa_returns",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("review", sa.JSON(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("series_uid", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_qa_returns"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_qa_returns_digest", "qa_returns", ["digest"])
    op.create_index("ix_qa_returns_patient_id", "qa_returns", ["patient_id"])
    op.create_index("ix_qa_returns_state", "qa_returns", ["state"])
    op.create_table(
        "qa_cases",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("format", sa.Integer(), nullable=False),
        sa.Column("series_uid", sa.Text(), nullable=False),
        sa.Column("frame_of_reference_uid", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("patient_name", sa.Text(), nullable=False),
        sa.Column("protocol", sa.Text(), nullable=False),
        sa.Column("scanner", sa.Text(), nullable=False),
        sa.Column("grid", sa.JSON(), nullable=False),
        sa.Column("model_version", sa.Text(), nullable=False),
        sa.Column("automatic_path", sa.Text(), nullable=False),
        sa.Column("adjusted_path", sa.Text(), nullable=False),
        sa.Column("return_id", sa.Integer(), nullable=False),
        sa.Column("reviewed_at", sa.DateTime(), nullable=False),
        sa.Column("observer", sa.Text(), nullable=False),
        sa.Column("approval", sa.Text(), nullable=False),
        sa.Column("review", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["return_id"], ["qa_returns.id"], name="fk_qa_cases_return_id"),
        sa.PrimaryKeyConstraint("id", name="pk_qa_cases"),
        sa.UniqueConstraint("series_uid", name="uq_qa_cases_series_uid"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_qa_cases_patient_id", "qa_cases", ["patient_id"])
    op.create_table(
        "qa_references",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("organ_key", sa.Text(), nullable=False),
        sa.Column("case_id", sa.Integer(), nullable=False),
        sa.Column("chosen_by", sa.Text(), nullable=False),
        sa.Column("vertices", sa.LargeBinary(), nullable=False),
        sa.Column("faces", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["case_id"], ["qa_cases.id"], name="fk_qa_references_case_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_qa_references"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_qa_references_organ_key", "qa_references", ["organ_key"])
    op.create_table(
        "qa_structures",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("case_id", sa.Integer(), nullable=False),
        sa.Column("organ_key", sa.Text(), nullable=False),
        sa.Column("volume_cc", sa.Double(), nullable=True),
        sa.Column("edit_size_mm", sa.Double(), nullable=True),
        sa.Column("outcome", sa.JSON(), nullable=False),
        sa.Column("quantiles", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(
            ["case_id"], ["qa_cases.id"], name="fk_qa_structures_case_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_qa_structures"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_qa_structures_case_id", "qa_structures", ["case_id"])
    op.create_index("ix_qa_structures_organ_key", "qa_structures", ["organ_key"])
    op.create_table(
        "qa_maps",
        sa.Column("structure_id", sa.Integer(), nullable=False),
        sa.Column("reference_id", sa.Integer(), nullable=False),
        sa.Column("adjustment", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(
            ["reference_id"],
            ["qa_references.id"],
            name="fk_qa_maps_reference_id",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["structure_id"],
            ["qa_structures.id"],
            name="fk_qa_maps_structure_id",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("structure_id", name="pk_qa_maps"),
    )
    op.create_index("ix_qa_maps_reference_id", "qa_maps", ["reference_id"])
    op.create_table(
        "qa_samples",
        sa.Column("structure_id", sa.Integer(), nullable=False),
        sa.Column("points", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["structure_id"],
            ["qa_structures.id"],
            name="fk_qa_samples_structure_id",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("structure_id", name="pk_qa_samples"),
    )
