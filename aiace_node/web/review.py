"""The decision on a draft: accept it as a new structure set, or reject it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field
from pydicom.uid import generate_uid
from sqlalchemy.orm import Session

from aiace_node.dicom.rtstruct_write import Holes, write_structure_set
from aiace_node.pipeline.qa import submit_review
from aiace_node.qa.records import Review
from aiace_node.routing.template import follow_edits
from aiace_node.store import drafts
from aiace_node.store.drafts import Draft
from aiace_node.store.events import record_event
from aiace_node.store.results import SavedFiles, add_accepted, cancel_deliveries, save_files
from aiace_node.store.series import changing, get_series, live_results, results_of
from aiace_node.store.tables import Result
from aiace_node.store.tokens import User
from aiace_node.web import wire
from aiace_node.web.context import CurrentNode, CurrentUser, WebNode
from aiace_node.web.drafts import find, usual_destinations
from aiace_node.web.held_ct import held_ct
from aiace_node.web.layers import layers_of, structures_beneath, template_beneath
from aiace_node.web.refusals import Refusal, invalid

router = APIRouter(prefix="/drafts/{draft_id}", tags=["Drafts"])


class Decision(wire.Body):
    revision: int = Field(description="The one that was reviewed.")


class Acceptance(Decision):
    send_to: Annotated[list[str], Field(max_length=100)] | None = Field(
        None, description="By default, where the series' contours went before."
    )


class Rejection(Decision):
    reason: wire.Reason


@router.post("/accept")
def accept(draft_id: str, body: Acceptance, node: CurrentNode, user: CurrentUser) -> dict[str, Any]:
    """Writes a new structure set, sends it or hands it back, and logs the pair for QA."""
    with node.store.read() as session:
        draft = find(session, draft_id)
        drafts.require_current(session, draft, body.revision)
        live = live_results(session, get_series(session, draft.series_uid))
        send_to = _destinations(node, draft, body, live)
        _require_release(draft, live, user)
        files = _write(node, session, draft, draft.observer or user.name, send_to)
    try:
        with node.store.write() as session:
            draft = _decide(session, draft_id, body, user, "accepted")
            predecessor = session.get(Result, draft.result_id) if draft.result_id else None
            result = add_accepted(
                session,
                draft.series_uid,
                draft.series_revision,
                files,
                draft.updated_by,
                predecessor,
            )
            for held in live if send_to else ():
                if held.state != "current":
                    why = f"Accepted in the editor. It was waiting because: {held.hold_reason}"
                    record_event(session, "released", draft.series_uid, why, user.name)
            record_event(session, "accepted", draft.series_uid, files.label, draft.updated_by)
            submit_review(session, result.path, _review(session, draft))
    except Exception:
        files.delete(node.store)
        raise
    return _outcome(draft) | {"send_to": send_to, "result_id": result.id}


@router.post("/reject")
def reject(draft_id: str, body: Rejection, node: CurrentNode, user: CurrentUser) -> dict[str, Any]:
    """Rejects the whole set, stops it where it has yet to be sent, and logs the reason for QA."""
    if not body.reason.strip():
        raise invalid("reason", "say why; it goes on record")
    with node.store.write() as session:
        draft = _decide(session, draft_id, body, user, "rejected")
        draft.reason = body.reason.strip()
        record_event(session, "rejected", draft.series_uid, draft.reason, draft.updated_by)
        with changing(session, draft.series_uid) as series:
            for result in live_results(session, series):
                if draft.observer is None:
                    cancel_deliveries(result)
                if result.id == draft.result_id:
                    review = replace(_review(session, draft), set_rejection=draft.reason)
                    submit_review(session, result.path, review)
    return _outcome(draft)


@router.post("/reopen")
def reopen(draft_id: str, body: Decision, node: CurrentNode, user: CurrentUser) -> dict[str, Any]:
    """Lets a rejected set be edited after all."""
    with node.store.write() as session:
        draft = find(session, draft_id, lock=True)
        if draft.observer:
            raise Refusal(409, "A hand-over cannot be reopened; run the script again.")
        drafts.require_current(session, draft, body.revision, "rejected")
        # QA adds reviews up, and the rejection has already told it of these.
        for row in drafts.structures_of(session, draft).values():
            row.clicks = 0
        draft.state, draft.reason, draft.seconds = "open", "", 0
        drafts.touch(draft, user.name)
    return _outcome(draft)


def _decide(
    session: Session, draft_id: str, body: Decision, user: User, state: drafts.DraftState
) -> Draft:
    draft = find(session, draft_id, lock=True)
    drafts.require_current(session, draft, body.revision)
    draft.state = state
    drafts.touch(draft, draft.observer or user.name)
    return draft


def _destinations(
    node: WebNode, draft: Draft, body: Acceptance, live: Sequence[Result]
) -> list[str]:
    if draft.observer:
        return []
    if body.send_to is None:
        return usual_destinations(node, live)
    if set(body.send_to) - set(node.settings.destinations):
        raise invalid("send_to", f"the destinations are {', '.join(node.settings.destinations)}")
    return list(dict.fromkeys(body.send_to))


def _require_release(draft: Draft, live: Sequence[Result], user: User) -> None:
    """Accepting contours that are held or kept back would release them."""
    waiting = any(result.state != "current" for result in live)
    if waiting and draft.observer is None and user.role != "administrator":
        detail = "These contours await release, so only an administrator can accept them."
        raise Refusal(403, f"{detail} Your edits are saved.")


def _write(
    node: WebNode, session: Session, draft: Draft, author: str, send_to: Sequence[str]
) -> SavedFiles:
    ct = held_ct(node.store, draft.series_uid)
    layers = layers_of(session, draft, structures_beneath(node.store, session, draft, ct.grid), ct)
    structures = [
        replace(layer.outcome, name=wire.dicom_text(layer.row.name))
        for layer in layers
        if not layer.row.rejected and (layer.contours or not layer.row.added)
    ]
    if not any(structure.contours for structure in structures):
        raise Refusal(409, "There are no contours to accept. Draw some, or reject the set.")
    results = results_of(session, draft.series_uid)
    predecessor = next((result for result in results if result.id == draft.result_id), None)
    edited = {layer.row.name for layer in layers if layer.is_edited}
    structures = follow_edits(template_beneath(session, draft), structures, edited, ct.grid)
    editor_name = node.settings.http.editor_model
    uid = generate_uid(prefix=None)
    label = f"AIACE review {1 + sum(result.kind == 'accepted' for result in results)}"

    def write(holes: Holes) -> bytes:
        return write_structure_set(
            ct.series,
            structures,
            model_name=(predecessor and predecessor.model_name) or editor_name,
            model_version=(predecessor and predecessor.model_version) or node.editor.version,
            label=label,
            description=f"Accepted by {wire.dicom_text(author)} in the editor "
            f"({editor_name} {node.editor.version}).",
            sop_instance_uid=uid,
            predecessor_uid=predecessor.sop_instance_uid if predecessor else None,
            operator=wire.dicom_text(author),
            holes=holes,
        )

    return save_files(node.store, node.settings, uid, label, send_to, write)


def _review(session: Session, draft: Draft) -> Review:
    rows = drafts.structures_of(session, draft).values()
    return Review(
        observer=draft.updated_by,
        in_editor=True,
        clicks={row.name: row.clicks for row in rows if row.clicks},
        seconds=draft.seconds,
        rejections={row.name: row.rejected for row in rows if row.rejected},
    )


def _outcome(draft: Draft) -> dict[str, Any]:
    return {
        "revision": draft.revision,
        "state": draft.state,
        "reason": draft.reason,
        "updated_by": draft.updated_by,
    }
