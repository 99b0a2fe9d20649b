"""Opening a case in the editor."""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from aiace_node.geometry.structure import Structure, same_contours
from aiace_node.routing.template import made_from
from aiace_node.store import drafts
from aiace_node.store.drafts import Draft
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
from aiace_node.web.refusals import Refusal
from aiace_node.web.series import describe

router = APIRouter(prefix="/drafts", tags=["Drafts"])


class Opening(wire.Body):
    series_uid: wire.Uid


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


def find(session: Session, draft_id: str, *, lock: bool = False) -> Draft:
    if (draft := session.get(Draft, draft_id, with_for_update=lock or None)) is None:
        raise Refusal(404, "The node has no such draft or hand-over.")
    return draft


def usual_destinations(node: WebNode, results: Sequence[Result]) -> list[str]:
    """Where the newest of `results` that went anywhere was sent."""
    sent_to = [[delivery.destination for delivery in result.deliveries] for result in results]
    latest = next(filter(None, reversed(sent_to)), [])
    return [name for name in latest if name in node.settings.destinations]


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
                "made_from": made_from(template, row.name) if follows else [],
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
