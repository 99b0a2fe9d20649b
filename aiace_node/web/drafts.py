"""Opening a case in the editor, and saving each change to it."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import Field
from sqlalchemy import delete
from sqlalchemy.orm import Session

from aiace_node.dicom.series import MAX_SLICES
from aiace_node.geometry.structure import Structure, same_contours
from aiace_node.routing.template import Template
from aiace_node.store import drafts
from aiace_node.store.drafts import Draft, DraftSlice, DraftStructure
from aiace_node.store.series import get_series, live_results
from aiace_node.store.tables import Result
from aiace_node.web import wire
from aiace_node.web.context import CurrentNode, CurrentUser, WebNode
from aiace_node.web.held_ct import HeldCt, held_ct
from aiace_node.web.layers import (
    layers_of,
    structures_beneath,
    structures_in,
    template_beneath,
)
from aiace_node.web.refusals import Refusal, invalid
from aiace_node.web.series import describe

router = APIRouter(prefix="/drafts", tags=["Drafts"])

MAX_NEW_NAME_LENGTH = 16


class Opening(wire.Body):
    series_uid: wire.Uid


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


@router.post("")
def open_draft(body: Opening, node: CurrentNode, user: CurrentUser) -> Response:
    """The series' shared draft, begun on its newest contours if there is none."""
    ct = held_ct(node.store, body.series_uid)
    with node.store.read() as session:
        result = drafts.newest_result(session, get_series(session, ct.uid))
    beneath = structures_in(node.store, result, ct.grid)
    with node.store.write() as session:
        series = get_series(session, ct.uid)
        session.refresh(series, with_for_update=True)
        if series.revision != ct.revision:
            raise Refusal(409, "The series is still arriving. Try again in a moment.")
        draft = drafts.open_shared(session, series, result, beneath)
    node.edit_log.audit(user, "viewed", ct.uid, "Contours")
    with node.store.read() as session:
        return _whole(node, session, draft, beneath, ct)


@router.get("/{draft_id}")
def get_draft(draft_id: str, node: CurrentNode, user: CurrentUser) -> Response:
    """The draft with all its contours. A hand-over's id is its draft's."""
    with node.store.write() as session:
        draft = find(session, draft_id)
        if drafts.standing(session, draft)[0] == "open":
            draft.open_by = None
    ct = held_ct(node.store, draft.series_uid)
    with node.store.read() as session:
        draft = find(session, draft_id)
        if draft.series_revision != ct.revision:
            raise Refusal(409, "The images have changed since this case was opened.")
        beneath = structures_beneath(node.store, session, draft, ct.grid)
        node.edit_log.audit(user, "viewed", ct.uid, "Contours")
        return _whole(node, session, draft, beneath, ct)


@router.get("/{draft_id}/status", status_code=204)
def check_draft(draft_id: str, revision: int, node: CurrentNode) -> None:
    """409, with the cause, once a change made on `revision` would be refused."""
    with node.store.read() as session:
        drafts.require_current(session, find(session, draft_id), revision)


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


def find(session: Session, draft_id: str, *, lock: bool = False) -> Draft:
    if (draft := session.get(Draft, draft_id, with_for_update=lock or None)) is None:
        raise Refusal(404, "The node has no such draft or hand-over.")
    return draft


def usual_destinations(node: WebNode, results: Sequence[Result]) -> list[str]:
    """Where the newest of `results` that went anywhere was sent."""
    sent_to = [[delivery.destination for delivery in result.deliveries] for result in results]
    latest = next(filter(None, reversed(sent_to)), [])
    return [name for name in latest if name in node.settings.destinations]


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


def _whole(
    node: WebNode, session: Session, draft: Draft, beneath: Sequence[Structure], ct: HeldCt
) -> Response:
    series = get_series(session, ct.uid)
    results = live_results(session, series)
    originals = _originals(node, draft, results, ct)
    template = template_beneath(session, draft)
    structures = []
    for layer in layers_of(session, draft, beneath, ct):
        row = layer.row
        # One that a person has corrected no longer follows its inputs.
        follows = layer.beneath.algorithm != "SEMIAUTOMATIC" and not row.added
        structures.append(
            show(layer.beneath, originals.get(row.name))
            | {
                "added": row.added,
                "locked": row.locked,
                "rejected": row.rejected,
                "made_from": _sources(template, row.name) if follows else [],
                "edits": list(layer.edits.values()),
            }
        )
    state, reason = drafts.standing(session, draft)
    warnings = [draft.notice, *(result.hold_reason for result in results if result.state == "held")]
    if not draft.observer and any(result.state != "current" for result in results):
        warnings.append("These contours await release: only an administrator can accept them.")
    if series.stage == "held":
        warnings.append(f"This series is held, so it cannot be accepted. {series.hold_reason}")
    elif series.state in ("receiving", "queued", "segmenting"):
        warnings.append(f"This series is still {series.state}, so what you see may be replaced.")
    return wire.json_response(
        {
            "id": draft.id,
            "revision": draft.revision,
            "state": state,
            "reason": reason,
            "updated_by": draft.updated_by,
            "handover": draft.observer is not None,
            "source": _source(draft, results),
            "warnings": list(filter(None, warnings)),
            "destinations": list(node.settings.destinations),
            "send_to": usual_destinations(node, results),
            "series": describe(ct),
            "structures": structures,
        }
    )


def show(structure: Structure, original: Structure | None) -> dict[str, Any]:
    """A structure for the browser, with the model's own contour where that differs."""
    shown = {
        "name": structure.name,
        "color": structure.color,
        "description": structure.description,
        "slices": wire.write_slices(structure.contours),
    }
    if original and not same_contours(original.contours, structure.contours):
        shown["original"] = wire.write_slices(original.contours)
    return shown


def _sources(template: Template, name: str) -> list[str]:
    """The structures, as they are named in the set, that a derived one is made from."""
    if name not in template or not template[name].is_derived:
        return []
    sent_as = {e.source: key for key, e in template.items() if e.source and not e.is_derived}
    direct = [sent_as.get(other, other) for other in template[name].inputs(name) if other != name]
    return [*direct, *(further for other in direct for further in _sources(template, other))]


def _originals(
    node: WebNode, draft: Draft, results: Sequence[Result], ct: HeldCt
) -> dict[str, Structure]:
    automatic = [result for result in results if result.kind == "automatic"]
    if draft.observer or not automatic or automatic[-1].id == draft.result_id:
        return {}
    return {one.name: one for one in structures_in(node.store, automatic[-1], ct.grid)}


def _source(draft: Draft, results: Sequence[Result]) -> str:
    if draft.observer:
        return "from the planning system"
    for result in results:
        if result.id == draft.result_id:
            by_model = f"{result.model_name} {result.model_version}"
            return f"accepted by {result.author}" if result.author else by_model
    return ""
