"""The worklist, and what an administrator can do from it."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import FileResponse
from pydantic import Field

from aiace_node.pipeline import actions
from aiace_node.store import drafts, worklist
from aiace_node.store.drafts import Draft
from aiace_node.store.tables import Result, Series, State
from aiace_node.web import wire
from aiace_node.web.context import Administrator, CurrentNode, CurrentUser
from aiace_node.web.refusals import Refusal

router = APIRouter(tags=["Worklist"])


class Justified(wire.Body):
    reason: wire.Reason


class RuleChoice(wire.Body):
    rule: Annotated[str, Field(max_length=255)]


@router.get("/series")
def list_series(
    node: CurrentNode,
    user: CurrentUser,
    search: Annotated[str, Query(max_length=200)] = "",
    state: Annotated[list[State] | None, Query()] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> list[dict[str, Any]]:
    """Newest first. Each word of `search` must be in the patient's name or ID, protocol or UID."""
    with node.store.read() as session:
        page = worklist.list_series(
            session, states=state or (), search=search, limit=limit, offset=offset
        )
        uids = [series.uid for series in page]
        results, reviews = (
            worklist.results_by_series(session, uids),
            drafts.last_worked_on(session, uids),
        )
    node.edit_log.audit(user, "viewed", None, "Worklist")
    return [_row(series, results[series.uid], reviews.get(series.uid)) for series in page]


@router.get("/series/{series_uid}/history")
def get_history(series_uid: str, node: CurrentNode, user: CurrentUser) -> dict[str, Any]:
    """Every structure set made for a series, and its events, oldest first."""
    with node.store.read() as session:
        history = worklist.history(session, series_uid)
    node.edit_log.audit(user, "viewed", series_uid, "History")
    return {
        "results": [
            _pick(result, "id label state author model_name model_version created_at")
            | {"deliveries": _deliveries([result])}
            for result in history.results
        ],
        "events": [_pick(event, "at kind message actor") for event in history.events],
        "left_out": [one.note for one in history.left_out],
    }


@router.get("/results/{result_id}", response_class=FileResponse)
def download(
    result_id: Annotated[int, Field(ge=0, lt=2**31)], node: CurrentNode, user: CurrentUser
) -> FileResponse:
    """A structure set as a DICOM file, unless it is held, kept back, superseded or cancelled."""
    with node.store.read() as session:
        result = session.get(Result, result_id)
    if result is None:
        raise Refusal(404, "The node has no such structure set.", "result_id")
    if result.state != "current":
        raise Refusal(409, f"That structure set is {result.state}, so it does not leave the node.")
    name = f"RS.{result.sop_instance_uid}.dcm"
    node.edit_log.audit(user, "downloaded", result.series_uid, name)
    return FileResponse(node.store.path(result.path), media_type="application/dicom", filename=name)


@router.get("/rules")
def list_rules(node: CurrentNode) -> list[dict[str, str]]:
    return [{"name": rule.name, "summary": rule.summary} for rule in node.rules]


@router.post("/series/{series_uid}/retry", status_code=204)
def retry(series_uid: str, node: CurrentNode, user: Administrator) -> None:
    """Routes an unmatched series afresh, runs a failed job again, or sends what is unsent."""
    actions.retry(node, series_uid, user.name)


@router.post("/series/{series_uid}/release", status_code=204)
def release(series_uid: str, body: Justified, node: CurrentNode, user: Administrator) -> None:
    """Lets a held series, or a held or kept-back result, go on."""
    actions.release(node, series_uid, user.name, body.reason)


@router.post("/series/{series_uid}/run", status_code=204)
def run_with_rule(
    series_uid: str, body: RuleChoice, node: CurrentNode, user: Administrator
) -> None:
    """Segments with a rule, matching or not."""
    actions.run_with_rule(node, series_uid, body.rule, user.name)


@router.post("/series/{series_uid}/discard", status_code=204)
def discard(series_uid: str, body: Justified, node: CurrentNode, user: Administrator) -> None:
    """Deletes the images, so that the series can be sent afresh."""
    actions.discard(node, series_uid, user.name, body.reason)


def _row(series: Series, results: Sequence[Result], draft: Draft | None) -> dict[str, Any]:
    live = [result for result in results if result.is_live]
    withdrawn = [result for result in results if result.state == "superseded"]
    review = None
    # A decision on images or contours that were since replaced says nothing of the present ones.
    if draft and (draft.state == "open" or _still_stands(draft, series, live)):
        review = _pick(draft, "state reason updated_by updated_at")
    return _pick(
        series,
        "patient_name patient_id protocol description source image_count rule_name state reason "
        "received_at",
    ) | {
        "series_uid": series.uid,
        "viewable": series.image_count > 0
        and not series.expired_images
        and (series.stage != "held" or series.releasable),
        "settled": series.is_settled,
        "releasable": series.stage != "held" or series.releasable,
        "warnings": [
            *(f'Do not use the earlier set "{result.label}".' for result in withdrawn),
            *(warning for result in live for warning in result.warnings),
        ],
        "deliveries": _deliveries(live),
        "review": review,
    }


def _still_stands(draft: Draft, series: Series, live: Sequence[Result]) -> bool:
    newer = [r for r in live if r.kind == "automatic" and r.created_at > draft.updated_at]
    return draft.series_revision == series.revision and not newer


def _deliveries(results: Sequence[Result]) -> list[dict[str, Any]]:
    """The newest to each destination."""
    newest = {one.destination: one for result in results for one in result.deliveries}
    return [_pick(one, "destination state error sent_at next_try_at") for one in newest.values()]


def _pick(row: object, columns: str) -> dict[str, Any]:
    return {column: getattr(row, column) for column in columns.split()}
