"""The tables of the main flow: objects in, series, jobs, results, deliveries out, and events.

Everything that belongs to a series changes under that series' row lock (`series.changing`).
"""

from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

from sqlalchemy import JSON, DateTime, Dialect, ForeignKey, Index, MetaData, Text, TypeDecorator
from sqlalchemy.event import listens_for
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

Stage = Literal["receiving", "held", "unmatched", "complete", "discarded"]
State = Literal[
    "receiving",
    "held",
    "unmatched",
    "queued",
    "segmenting",
    "kept",
    "sending",
    "done",
    "failed",
    "discarded",
]
ObjectKind = Literal["slice", "conflict", "structure_set", "left_out"]
JobState = Literal["queued", "running", "done", "failed", "cancelled"]
ResultKind = Literal["automatic", "accepted"]
ResultState = Literal["held", "kept", "current", "superseded", "cancelled"]
DeliveryState = Literal["waiting", "pending", "sent", "failed", "cancelled"]

# Ids name workflows and files, so SQLite must not give a deleted row's id to a new one.
NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


def now() -> datetime:
    return datetime.now(UTC)


class UtcDateTime(TypeDecorator[datetime]):
    """An aware time on every database; SQLite has no time zones."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class CleanText(TypeDecorator[str]):
    """Text that every database takes: PostgreSQL refuses a NUL, which some scanners leave in."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}")


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_N_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: CleanText,
        Literal: Text,
        datetime: UtcDateTime,
        list[str]: JSON,
        dict[str, Any]: JSON,
    }


class Series(Base):
    """A CT series, from its first image on."""

    __tablename__ = "series"
    # With the text in them, a search reads the index and only those rows that match.
    __table_args__ = (
        Index(None, "received_at", "search_text"),
        Index(None, "state", "received_at", "search_text"),
    )

    uid: Mapped[str] = mapped_column(primary_key=True)
    patient_name: Mapped[str] = mapped_column(default="")
    patient_id: Mapped[str] = mapped_column(default="", index=True)
    protocol: Mapped[str] = mapped_column(default="")
    description: Mapped[str] = mapped_column(default="")
    source: Mapped[str]
    calling_ae_title: Mapped[str]
    called_ae_title: Mapped[str]
    image_count: Mapped[int] = mapped_column(default=0)
    expired_images: Mapped[int] = mapped_column(default=0)
    """How many of those retention has deleted. Their rows stay, for the geometry."""
    revision: Mapped[int] = mapped_column(default=0)
    """Rises whenever the images change. Jobs, results and caches name the one they were made of."""
    stage: Mapped[Stage] = mapped_column(default="receiving")
    """How far intake has come."""
    quiet_at: Mapped[datetime | None] = mapped_column(index=True)
    """When to judge whether it is complete; None once judged, and while a sender is connected."""
    hold_reason: Mapped[str] = mapped_column(default="")
    """Why it is held or unmatched."""
    releasable: Mapped[bool] = mapped_column(default=True)
    released_revision: Mapped[int | None]
    """The revision whose geometry an administrator vouched for."""
    rule_name: Mapped[str | None]
    rule_is_chosen: Mapped[bool] = mapped_column(default=False)
    """Someone picked the rule by hand, so late images get it too."""
    state: Mapped[State] = mapped_column(default="receiving")
    """With `reason`, what people see: a summary of stage, job, result and deliveries."""
    reason: Mapped[str] = mapped_column(default="")
    search_text: Mapped[str] = mapped_column(default="")
    """Patient, protocol, description and UID. Case-folded here, as SQLite folds only ASCII."""
    received_at: Mapped[datetime] = mapped_column(default=now)
    updated_at: Mapped[datetime] = mapped_column(default=now, index=True)

    @property
    def is_settled(self) -> bool:
        """Whether the images are known to be whole, so that contours on them may leave."""
        return self.stage in ("complete", "unmatched")


@listens_for(Series, "before_insert")
@listens_for(Series, "before_update")
def _renew_search_text(_mapper: object, _connection: object, series: Series) -> None:
    texts = series.patient_name, series.patient_id, series.protocol, series.description, series.uid
    # PostgreSQL limits the size of an index entry.
    series.search_text = " ".join(text.casefold()[:128] for text in texts if text)


class OpenTransfer(Base):
    """An association or a pass over a folder that has not ended. After a crash, one that broke."""

    __tablename__ = "open_transfers"

    folder: Mapped[str] = mapped_column(primary_key=True)
    source: Mapped[str]
    calling_ae_title: Mapped[str]
    called_ae_title: Mapped[str]
    quiet_seconds: Mapped[float]


class Arrival(Base):
    """What one transfer brought to one series. Kept until the series is known to be whole."""

    __tablename__ = "arrivals"

    series_uid: Mapped[str] = mapped_column(
        ForeignKey("series.uid", ondelete="CASCADE"), primary_key=True
    )
    transfer: Mapped[str] = mapped_column(primary_key=True, index=True)
    first_at: Mapped[datetime] = mapped_column(default=now)
    last_at: Mapped[datetime] = mapped_column(default=now)
    is_open: Mapped[bool] = mapped_column(default=True)
    fault: Mapped[str | None]
    """What went wrong; None after a clean release with every image accepted."""
    image_uids: Mapped[list[str]] = mapped_column(default=list)
    new_images: Mapped[int] = mapped_column(default=0)
    """How many of `image_uids` we did not have."""
    lost_uids: Mapped[list[str]] = mapped_column(default=list)
    """Images that were refused or cut off."""


class ReceivedObject(Base):
    """A file in the spool, exactly as it came."""

    __tablename__ = "objects"
    __table_args__ = (
        Index(None, "series_uid", "sop_instance_uid"),
        Index(None, "kind", "received_at"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[ObjectKind]
    series_uid: Mapped[str]
    sop_instance_uid: Mapped[str]
    path: Mapped[str] = mapped_column(unique=True)
    header: Mapped[str | None]
    """A slice's `ImageHeader` as JSON."""
    note: Mapped[str] = mapped_column(default="")
    """Why it was left out."""
    expired_digest: Mapped[str | None]
    """Of a slice's pixels, once retention has deleted its file."""
    source: Mapped[str]
    received_at: Mapped[datetime] = mapped_column(default=now)


class Job(Base):
    """One run of one rule on one revision of a series."""

    __tablename__ = "jobs"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    series_uid: Mapped[str] = mapped_column(
        ForeignKey("series.uid", ondelete="CASCADE"), index=True
    )
    revision: Mapped[int]
    rule_name: Mapped[str]
    rule: Mapped[dict[str, Any]]
    """The rule as it stood when the series was routed; the job runs from this copy."""
    model_name: Mapped[str]
    model_version: Mapped[str | None]
    device: Mapped[str | None]
    state: Mapped[JobState] = mapped_column(default="queued", index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str] = mapped_column(default="")
    created_at: Mapped[datetime] = mapped_column(default=now)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None] = mapped_column(index=True)


class Result(Base):
    """A structure set that we wrote. Its file never changes."""

    __tablename__ = "results"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    series_uid: Mapped[str] = mapped_column(
        ForeignKey("series.uid", ondelete="CASCADE"), index=True
    )
    revision: Mapped[int]
    kind: Mapped[ResultKind]
    job_id: Mapped[int | None] = mapped_column(
        ForeignKey("jobs.id", ondelete="SET NULL"), unique=True
    )
    predecessor_id: Mapped[int | None] = mapped_column(
        ForeignKey("results.id", ondelete="SET NULL"), index=True
    )
    """The result that this one replaces or corrects."""
    sop_instance_uid: Mapped[str] = mapped_column(unique=True)
    label: Mapped[str]
    path: Mapped[str]
    rule_name: Mapped[str | None]
    model_name: Mapped[str | None]
    model_version: Mapped[str | None]
    author: Mapped[str | None]
    state: Mapped[ResultState] = mapped_column(default="current")
    hold_reason: Mapped[str] = mapped_column(default="")
    warnings: Mapped[list[str]] = mapped_column(default=list)
    created_at: Mapped[datetime] = mapped_column(default=now)

    deliveries: Mapped[list["Delivery"]] = relationship(
        lazy="selectin", order_by="Delivery.id", cascade="all, delete-orphan"
    )

    @property
    def is_live(self) -> bool:
        """Whether it fits the images as they now are, and no later job has replaced it."""
        return self.state in ("held", "kept", "current")


class Delivery(Base):
    """One result on its way to one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "state", "destination"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    result_id: Mapped[int] = mapped_column(ForeignKey("results.id", ondelete="CASCADE"), index=True)
    destination: Mapped[str]
    path: Mapped[str]
    """The result's file, with holes written the way this destination wants them."""
    state: Mapped[DeliveryState] = mapped_column(default="waiting")
    """`waiting` for its result's release or for its series to settle; `pending` has a task."""
    ticket: Mapped[int] = mapped_column(default=0)
    """Numbers its tasks. Only the newest may send, so a retry by hand cannot double up."""
    attempts: Mapped[int] = mapped_column(default=0)
    ct_forwarded: Mapped[bool] = mapped_column(default=False)
    may_have_arrived: Mapped[bool] = mapped_column(default=False)
    """Set before the first byte leaves, since the answer can be lost."""
    error: Mapped[str] = mapped_column(default="")
    failing_since: Mapped[datetime | None]
    next_try_at: Mapped[datetime | None]
    sent_at: Mapped[datetime | None] = mapped_column(index=True)


class Worker(Base):
    """A worker's sign of life, kept only where the database is shared."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    seen_at: Mapped[datetime]
    """By the database's clock, since the machines' own may disagree."""


class Event(Base):
    """Something that people should know about, or that one of them did."""

    __tablename__ = "events"
    __table_args__ = (Index(None, "announced", "id"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=now, index=True)
    kind: Mapped[str]
    series_uid: Mapped[str | None] = mapped_column(index=True)
    message: Mapped[str]
    actor: Mapped[str | None]
    announced: Mapped[bool] = mapped_column(default=False)
    """The webhook has taken it, or is not to have it."""
