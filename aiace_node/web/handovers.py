"""A planning system's plugin hands its structures to the editor, and takes the edited ones back.

Answers have fixed keys and no nulls, so that a script without a JSON package can read them.
"""

import asyncio
import time
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from aiace_node.geometry.image import Grid
from aiace_node.geometry.keyhole import nesting_depths, split_keyholes
from aiace_node.geometry.structure import Contours, Structure
from aiace_node.store import drafts, tokens
from aiace_node.store.drafts import Draft, HandedOver
from aiace_node.store.series import get_series
from aiace_node.store.tables import now
from aiace_node.web import wire
from aiace_node.web.context import CurrentNode, CurrentUser, WebNode
from aiace_node.web.drafts import find
from aiace_node.web.held_ct import held_ct
from aiace_node.web.layers import layers_of, pack, structures_beneath
from aiace_node.web.refusals import Refusal, invalid
from aiace_node.web.sessions import link_path

router = APIRouter(prefix="/handovers", tags=["Hand-overs"])

POLL_S = 0.25


class HandedStructure(wire.Body):
    name: wire.Name
    color: wire.Color = (255, 255, 0)
    locked: bool = Field(False, description="Shown, but not editable.")
    contours: wire.Polygons = Field(description="All slices; nested polygons are holes.")


class Handover(wire.Body):
    series_uid: wire.Uid
    patient_id: Annotated[str, Field(max_length=256)]
    frame_of_reference_uid: wire.Uid
    observer: wire.Name = Field(description="Who is logged in to the planning system.")
    structures: Annotated[list[HandedStructure], Field(max_length=wire.MAX_STRUCTURES)]


@router.post("", status_code=201)
def hand_over(body: Handover, node: CurrentNode, user: CurrentUser) -> dict[str, str]:
    """Answers with a path that opens the editor on this case alone, once, within five minutes."""
    ct = held_ct(node.store, body.series_uid)
    if body.patient_id.strip() != ct.series.header.patient_id:
        raise Refusal(409, "The node holds this CT under another patient ID.", "patient_id")
    if body.frame_of_reference_uid != ct.series.header.frame_of_reference_uid:
        detail = "The node holds this CT in another frame of reference."
        raise Refusal(409, detail, "frame_of_reference_uid")
    structures: dict[str, Structure] = {}
    for number, handed in enumerate(body.structures):
        key = wire.dicom_text(handed.name).strip().casefold()
        if not key or key in structures:
            raise invalid(f"structures.{number}.name", f"{handed.name!r} is blank or used twice")
        structures[key] = _read(handed, ct.grid, f"structures.{number}.contours")
    locked = {one.name for one in body.structures if one.locked}
    locked |= {one.name for one in structures.values() if one.description}
    draft = Draft(
        series_uid=ct.uid,
        series_revision=ct.revision,
        observer=body.observer,
        open_by=now() + tokens.LINK_LIFE,
    )
    packed = pack(list(structures.values()))
    with node.store.write() as session:
        series = get_series(session, ct.uid)
        if series.stage == "held":
            raise Refusal(409, f"The node holds this CT back. {series.hold_reason}", "series_uid")
        result = drafts.newest_result(session, series)
        draft.result_id = result.id if result else None
        session.add(draft)
        session.flush()
        session.add(HandedOver(draft_id=draft.id, structures=packed))
        drafts.lay_on(session, draft, list(structures.values()), locked)
    observer = replace(user, name=body.observer, draft_id=draft.id, series_uid=ct.uid)
    link = tokens.start_session(node.store, observer, link_to=f"#/handover/{draft.id}")
    node.edit_log.audit(observer, "received", ct.uid, "Contours from a plugin")
    return {"id": draft.id, "path": link_path(link)}


@router.get("/{handover_id}")
async def wait_for(
    handover_id: str,
    node: CurrentNode,
    user: CurrentUser,
    wait_s: Annotated[float, Query(ge=0, le=60)] = 0,
) -> Response:
    """Waits up to `wait_s` for a decision. Once accepted, it holds each edited structure whole."""
    deadline = time.monotonic() + wait_s
    while await run_in_threadpool(_is_open, node, handover_id) and time.monotonic() < deadline:
        await asyncio.sleep(POLL_S)
    return await run_in_threadpool(_outcome, node, user, handover_id)


@router.delete("/{handover_id}", status_code=204)
def cancel(handover_id: str, node: CurrentNode) -> None:
    """The plugin has stopped waiting. The editor says so, and refuses further work."""
    with node.store.write() as session:
        draft = find(session, handover_id, lock=True)
        if draft.observer and draft.state == "open":
            draft.state, draft.reason = "cancelled", "The planning system's script stopped waiting."


def _read(handed: HandedStructure, grid: Grid, field: str) -> Structure:
    """One that cannot be shown whole gets a remark, and is locked: writing it back would cut it."""
    areas = [polygon for polygon in handed.contours if len(polygon) >= 3]
    on_slices = [polygon for polygon in areas if wire.is_on_a_slice(polygon, grid)]
    contours = wire.read_contours(on_slices, grid, field)
    return Structure(
        handed.name,
        {z: loops for z, plane in contours.items() if (loops := split_keyholes(plane))},
        handed.color,
        description="Partial: contours off the CT's slices are left out"
        if len(on_slices) < len(areas)
        else "",
    )


def _is_open(node: WebNode, handover_id: str) -> bool:
    with node.store.read() as session:
        return drafts.standing(session, find(session, handover_id))[0] == "open"


def _outcome(node: WebNode, user: tokens.User, handover_id: str) -> Response:
    with node.store.read() as session:
        draft = find(session, handover_id)
        ct = held_ct(node.store, draft.series_uid)
        state, reason = drafts.standing(session, draft)
        layers = []
        if state == "accepted":
            if ct.revision != draft.series_revision:
                raise Refusal(409, "The CT on the node has changed since these were accepted.")
            beneath = structures_beneath(node.store, session, draft, ct.grid)
            layers = layers_of(session, draft, beneath, ct)
            node.edit_log.audit(user, "downloaded", ct.uid, "Contours for a plugin")
    structures = [
        {
            "name": layer.row.name,
            "color": layer.beneath.color,
            "added": layer.row.added,
            "contours": _outermost_first(layer.contours),
        }
        for layer in layers
        if layer.is_edited
    ]
    return wire.json_response(
        {
            "state": state,
            "reason": reason,
            "series_uid": ct.uid,
            "patient_id": ct.series.header.patient_id,
            "frame_of_reference_uid": ct.series.header.frame_of_reference_uid,
            "structures": structures,
        }
    )


def _outermost_first(contours: Contours) -> list[dict[str, Any]]:
    """Adding and subtracting in this order rebuilds islands within holes too."""
    listed = []
    for z_mm, plane in sorted(contours.items()):
        depths = nesting_depths(plane)
        for index in depths.argsort(kind="stable"):
            points = wire.write_points(plane[index], z_mm)
            listed.append({"z": z_mm, "hole": bool(depths[index] % 2), "points": points})
    return listed
