"""Saving each change that the editor makes to a draft."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import Field
from sqlalchemy import delete
from sqlalchemy.orm import Session

from aiace_node.dicom.series import MAX_SLICES
from aiace_node.store import drafts
from aiace_node.store.drafts import Draft, DraftSlice, DraftStructure
from aiace_node.web import wire
from aiace_node.web.context import CurrentNode, CurrentUser
from aiace_node.web.drafts import find
from aiace_node.web.held_ct import HeldCt, held_ct
from aiace_node.web.refusals import invalid

router = APIRouter(prefix="/drafts", tags=["Drafts"])

MAX_NEW_NAME_LENGTH = 16


class SliceChange(wire.Body):
    z: wire.Millimetres
    contours: wire.Polygons | None = Field(description="null puts the slice back as it was opened.")
    clicks: wire.Clicks = Field([], description="Those that the next edit should still honour.")
    pinned: bool = Field(False, description="Edited directly, so that no spread may change it.")


class Change(wire.Body):
    name: wire.Name = Field(description="A name that the draft lacks adds a structure.")
    color: wire.Color = (255, 255, 0)
    removed: bool = Field(False, description="Takes back an added structure.")
    rejected: wire.Reason | None = Field(None, description="The reason; empty restores it.")
    slices: list[SliceChange] = Field([], max_length=MAX_SLICES)
    new_clicks: Annotated[int, Field(ge=0, le=wire.MAX_CLICKS)] = 0
    seconds: Annotated[float, Field(ge=0, le=3600)] = 0


class Changes(wire.Body):
    revision: int = Field(description="The one that these changes were made on.")
    batch_id: Annotated[str, Field(max_length=64, pattern=r"^[\w-]*$")] = ""
    changes: Annotated[list[Change], Field(max_length=wire.MAX_STRUCTURES)]


@router.post("/{draft_id}/changes")
def save_changes(
    draft_id: str, body: Changes, node: CurrentNode, user: CurrentUser
) -> dict[str, int]:
    """Stores all of the changes or none. 409 if anybody else has changed the draft meanwhile."""
    with node.store.write() as session:
        draft = find(session, draft_id, lock=True)
        is_repeat = body.batch_id and body.batch_id == draft.batch_id
        if not is_repeat:
            drafts.require_current(session, draft, body.revision)
            ct = held_ct(node.store, draft.series_uid)
            for number, change in enumerate(body.changes):
                _apply(session, draft, ct, change, f"changes.{number}")
            drafts.touch(draft, draft.observer or user.name)
            draft.batch_id = body.batch_id
    node.edit_log.audit(user, "edited", draft.series_uid, "Contours")
    return {"revision": draft.revision}


def _apply(session: Session, draft: Draft, ct: HeldCt, change: Change, field: str) -> None:
    row = session.get(DraftStructure, (draft.id, change.name)) or _add(
        session, draft, change, field
    )
    if row.locked or (change.removed and not row.added):
        raise invalid(
            f"{field}.name", f"{row.name} cannot be {'changed' if row.locked else 'removed'}"
        )
    draft.seconds += change.seconds
    row.clicks += change.new_clicks
    if change.rejected is not None:
        row.rejected = change.rejected.strip()
    own_slices = delete(DraftSlice).filter_by(draft_id=draft.id, name=row.name)
    for number, piece in enumerate(change.slices):
        place = f"{field}.slices.{number}"
        z_mm = wire.slice_z(piece.z, ct.grid, f"{place}.z")
        path = ct.stored_paths[int(ct.grid.z_mm.searchsorted(z_mm))]
        session.execute(own_slices.filter_by(image_path=path))
        if piece.contours is None:
            continue
        contours = wire.read_contours(piece.contours, ct.grid, f"{place}.contours")
        if contours.keys() - {z_mm}:
            raise invalid(f"{place}.contours", f"they are not all on the slice at z = {z_mm:g}")
        wire.require_untangled(contours.get(z_mm, []), z_mm, f"{place}.contours")
        content = wire.write_slices({z_mm: contours.get(z_mm, [])})[0]
        content |= piece.model_dump(include={"clicks", "pinned"})
        session.add(DraftSlice(draft_id=draft.id, name=row.name, image_path=path, content=content))
    if change.removed:
        session.execute(own_slices)
        session.delete(row)
    session.flush()


def _add(session: Session, draft: Draft, change: Change, field: str) -> DraftStructure:
    name, rows = change.name, drafts.structures_of(session, draft)
    if len(name) > MAX_NEW_NAME_LENGTH or "\\" in name or name != name.strip():
        cause = f"a new name has up to {MAX_NEW_NAME_LENGTH} characters, no \\ and no outer spaces"
        raise invalid(f"{field}.name", cause)
    if name.casefold() in map(str.casefold, rows):
        raise invalid(f"{field}.name", f"{name} differs from another structure only in letter case")
    if len(rows) >= wire.MAX_STRUCTURES:
        raise invalid(f"{field}.name", f"a set has at most {wire.MAX_STRUCTURES} structures")
    color = bytes(change.color).hex()
    row = DraftStructure(draft_id=draft.id, name=name, position=len(rows), color=color, added=True)
    session.add(row)
    session.flush()
    return row
