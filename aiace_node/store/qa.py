"""QA's tables. A pair is two DICOM files and its CT's geometry; the rest is derived from those."""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from aiace_node.store.tables import NEVER_REUSE_IDS, Base, now

FORMAT = 1
"""Of a case's JSON and binary columns. Raise it when one changes, and keep reading the old."""

ReturnState = Literal["waiting", "paired", "unpaired", "ignored"]


class QaReturn(Base):
    """A structure set that came back, and what was made of it."""

    __tablename__ = "qa_returns"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    received_at: Mapped[datetime] = mapped_column(default=now)
    source: Mapped[str]
    digest: Mapped[str] = mapped_column(index=True)
    path: Mapped[str]
    review: Mapped[dict[str, Any]]
    state: Mapped[ReturnState] = mapped_column(default="waiting", index=True)
    reason: Mapped[str] = mapped_column(default="")
    patient_id: Mapped[str] = mapped_column(default="", index=True)
    series_uid: Mapped[str] = mapped_column(default="")


class QaCase(Base):
    """One CT series' automatic set and its latest adjusted one. It outlives the images."""

    __tablename__ = "qa_cases"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    format: Mapped[int] = mapped_column(default=FORMAT)
    series_uid: Mapped[str] = mapped_column(unique=True)
    frame_of_reference_uid: Mapped[str]
    patient_id: Mapped[str] = mapped_column(index=True)
    patient_name: Mapped[str]
    protocol: Mapped[str]
    scanner: Mapped[str]
    grid: Mapped[dict[str, Any]]
    model_version: Mapped[str]
    automatic_path: Mapped[str]
    adjusted_path: Mapped[str]
    return_id: Mapped[int] = mapped_column(ForeignKey("qa_returns.id"))
    reviewed_at: Mapped[datetime]
    """Of the first review, so that a later export does not move the case in a control chart."""
    observer: Mapped[str]
    approval: Mapped[str]
    review: Mapped[dict[str, Any]]
    """What all its reviews add up to."""


class QaStructure(Base):
    __tablename__ = "qa_structures"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    case_id: Mapped[int] = mapped_column(ForeignKey("qa_cases.id", ondelete="CASCADE"), index=True)
    organ_key: Mapped[str] = mapped_column(index=True)
    """The organ's name, case-folded."""
    volume_cc: Mapped[float | None]
    """As adjusted; None unless it was measured."""
    edit_size_mm: Mapped[float | None]
    """What the control chart plots."""
    outcome: Mapped[dict[str, Any]]
    quantiles: Mapped[bytes | None]


class QaSample(Base):
    """Points on an adjusted surface, kept so that a new reference needs no measuring again."""

    __tablename__ = "qa_samples"

    structure_id: Mapped[int] = mapped_column(
        ForeignKey("qa_structures.id", ondelete="CASCADE"), primary_key=True
    )
    points: Mapped[bytes]


class QaReference(Base):
    __tablename__ = "qa_references"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    organ_key: Mapped[str] = mapped_column(index=True)
    case_id: Mapped[int] = mapped_column(ForeignKey("qa_cases.id", ondelete="CASCADE"))
    chosen_by: Mapped[str]
    """Empty where it was chosen for its median volume."""
    vertices: Mapped[bytes]
    faces: Mapped[bytes]


class QaMap(Base):
    """One structure's adjustment at the vertices of the reference that it fits best."""

    __tablename__ = "qa_maps"

    structure_id: Mapped[int] = mapped_column(
        ForeignKey("qa_structures.id", ondelete="CASCADE"), primary_key=True
    )
    reference_id: Mapped[int] = mapped_column(
        ForeignKey("qa_references.id", ondelete="CASCADE"), index=True
    )
    adjustment: Mapped[bytes | None]
    """None where the registration was bad."""


class QaAlert(Base):
    """Drift that has been reported, so that it is reported once."""

    __tablename__ = "qa_alerts"
    __table_args__ = (Index(None, "organ_key", "direction"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    organ_key: Mapped[str]
    direction: Mapped[str]
    first_at: Mapped[datetime]
    last_at: Mapped[datetime]
    """The reviews that it spans."""
