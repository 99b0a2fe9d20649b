"""Work in the browser's editor, saved change by change until it is accepted or rejected.

A draft lies on top of a result, or of the structures that a plugin handed over, and holds only
what differs from them. A series has one draft that everybody shares, and one for each hand-over.
"""

import secrets
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import ForeignKey, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from aiace_node.geometry.structure import Structure
from aiace_node.store.series import StateError, get_series, live_results
from aiace_node.store.tables import Base, Result, Series, now

DraftState = Literal["open", "accepted", "rejected", "cancelled"]


class Draft(Base):
    __tablename__ = "drafts"

    id: Mapped[str] = mapped_column(primary_key=True, default=lambda: secrets.token_hex(16))
    series_uid: Mapped[str] = mapped_column(
        ForeignKey("series.uid", ondelete="CASCADE"), index=True
    )
    series_revision: Mapped[int]
    result_id: Mapped[int | None] = mapped_column(
        ForeignKey("results.id", ondelete="SET NULL"), index=True
    )
    """The series' newest result when the draft was opened."""
    observer: Mapped[str | None]
    """Who is logged in to the planning system; None unless this is a hand-over."""
    open_by: Mapped[datetime | None]
    """When the hand-over's link runs out; None once somebody has opened it."""
    state: Mapped[DraftState] = mapped_column(default="open")
    reason: Mapped[str] = mapped_column(default="")
    notice: Mapped[str] = mapped_column(default="")
    revision: Mapped[int] = mapped_column(default=0)
    """Rises with every change. Each change names the one that it was made on."""
    batch_id: Mapped[str] = mapped_column(default="")
    seconds: Mapped[float] = mapped_column(default=0)
    created_at: Mapped[datetime] = mapped_column(default=now)
    updated_at: Mapped[datetime] = mapped_column(default=now)
    updated_by: Mapped[str] = mapped_column(default="")


class HandedOver(Base):
    """Apart from the draft's row, which SQLite writes whole with every change."""

    __tablename__ = "handed_over"

    draft_id: Mapped[str] = mapped_column(
        ForeignKey("drafts.id", ondelete="CASCADE"), primary_key=True
    )
    structures: Mapped[str]
    """The plugin's, as JSON."""


class DraftStructure(Base):
    __tablename__ = "draft_structures"

    draft_id: Mapped[str] = mapped_column(
        ForeignKey("drafts.id", ondelete="CASCADE"), primary_key=True
    )
    name: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int]
    color: Mapped[str]
    """Red, green and blue, as six hexadecimal digits."""
    added: Mapped[bool] = mapped_column(default=False)
    locked: Mapped[bool] = mapped_column(default=False)
    rejected: Mapped[str] = mapped_column(default="")
    """Why."""
    clicks: Mapped[int] = mapped_column(default=0)


class DraftSlice(Base):
    """One structure on one slice, as edited."""

    __tablename__ = "draft_slices"

    draft_id: Mapped[str] = mapped_column(
        ForeignKey("drafts.id", ondelete="CASCADE"), primary_key=True
    )
    name: Mapped[str] = mapped_column(primary_key=True)
    image_path: Mapped[str] = mapped_column(primary_key=True)
    """The file that it was drawn on. Files never change, but a UID or a z can be sent again."""
    content: Mapped[dict[str, Any]]


def newest_result(session: Session, series: Series) -> Result | None:
    live = live_results(session, series)
    return live[-1] if live else None


def shared_draft(session: Session, series_uid: str) -> Draft | None:
    query = select(Draft).where(Draft.series_uid == series_uid, Draft.observer.is_(None))
    return session.scalar(query.order_by(Draft.created_at.desc()).limit(1))


def last_worked_on(session: Session, series_uids: Collection[str]) -> dict[str, Draft]:
    """For each series, the draft that a person last changed or decided on, if any."""
    query = select(Draft).where(
        Draft.series_uid.in_(series_uids), Draft.updated_by != "", Draft.state != "cancelled"
    )
    return {draft.series_uid: draft for draft in session.scalars(query.order_by(Draft.updated_at))}


def structures_of(session: Session, draft: Draft) -> dict[str, DraftStructure]:
    query = select(DraftStructure).where(DraftStructure.draft_id == draft.id)
    return {row.name: row for row in session.scalars(query.order_by(DraftStructure.position))}


def slices_of(session: Session, draft: Draft) -> Sequence[DraftSlice]:
    return session.scalars(select(DraftSlice).where(DraftSlice.draft_id == draft.id)).all()


def is_outdated(session: Session, draft: Draft) -> bool:
    """Whether the images, or the result beneath a shared draft, changed since it was opened."""
    series = get_series(session, draft.series_uid)
    if series.revision != draft.series_revision:
        return True
    newest = newest_result(session, series)
    return draft.observer is None and draft.result_id != (newest and newest.id)


def standing(session: Session, draft: Draft) -> tuple[DraftState, str]:
    """Its state and the reason, allowing for the ways in which a hand-over ends by itself."""
    if draft.observer and draft.state == "open":
        if draft.open_by and draft.open_by < now():
            return "cancelled", "Nobody opened the editor before its link expired."
        if is_outdated(session, draft):
            return "cancelled", "The CT on the node has changed."
    return draft.state, draft.reason


def require_current(
    session: Session, draft: Draft, revision: int, state: DraftState = "open"
) -> None:
    """Raises `StateError` unless the draft is still as the caller last saw it."""
    present, reason = standing(session, draft)
    if present == "cancelled":
        raise StateError(f"this hand-over has ended. {reason}")
    if present != state and present != "open":
        raise StateError(f"this case has been {present} by {draft.updated_by}")
    if is_outdated(session, draft):
        raise StateError("the images or their contours have been replaced since you opened them")
    if revision != draft.revision or present != state:
        who = draft.updated_by or "somebody"
        raise StateError(f"this case has been changed in another window, by {who}")


def touch(draft: Draft, user: str) -> None:
    draft.revision += 1
    draft.batch_id, draft.updated_by, draft.updated_at = "", user, now()


def lay_on(
    session: Session, draft: Draft, beneath: Sequence[Structure], locked: Collection[str] = ()
) -> None:
    """Gives the draft a row for each structure beneath it, and keeps those that were worked on."""
    rows = structures_of(session, draft)
    drawn = {piece.name for piece in slices_of(session, draft)}
    for position, structure in enumerate(beneath):
        row = rows.pop(structure.name, None) or DraftStructure(
            draft_id=draft.id, name=structure.name
        )
        row.position, row.color = position, bytes(structure.color).hex()
        row.added, row.locked = False, structure.name in locked
        session.add(row)
    for position, row in enumerate(rows.values(), start=len(beneath)):
        if row.name in drawn or row.rejected:
            row.position, row.added = position, True
        else:
            session.delete(row)


def open_shared(
    session: Session, series: Series, result: Result | None, beneath: Sequence[Structure]
) -> Draft:
    """The series' draft on `result`. Unfinished work on an older one is carried over to it."""
    place = series.revision, result.id if result else None
    draft = shared_draft(session, series.uid)
    if draft and draft.state != "accepted" and (draft.series_revision, draft.result_id) == place:
        if not draft.updated_by:
            draft.updated_at = now()  # Retention must not take the images from under its reader.
        return draft
    if draft and draft.state == "open":
        draft.revision += 1
        if slices_of(session, draft):
            draft.notice = (
                "The images or the contours beneath these edits have been replaced. Edits on "
                "images that stayed the same were kept: check every structure again."
            )
    else:
        draft = Draft(series_uid=series.uid, series_revision=series.revision)
        session.add(draft)
        session.flush()
    draft.series_revision, draft.result_id = place
    lay_on(session, draft, beneath)
    return draft
