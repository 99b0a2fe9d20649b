"""POST /api/v1/edit: clicks in, contours out. It holds no state."""

import codecs
import time
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from pydantic import BaseModel, Field, ValidationError

from aiace_node.dicom.series import MAX_SLICES
from aiace_node.editing.request import Click, Spread
from aiace_node.geometry.image import SAME_SLICE_MM
from aiace_node.store.tokens import User
from aiace_node.web import wire
from aiace_node.web.context import WebNode
from aiace_node.web.held_ct import held_ct
from aiace_node.web.refusals import Refusal, first_fault

MOST_NEW_CLICKS_ON_THE_LOOP = 8
MOST_CLICKS_ON_THE_LOOP = 40
MOST_POLYGONS_ON_THE_LOOP = 100
MOST_POINTS_ON_THE_LOOP = 10_000

_EXAMPLE = {
    "series_uid": "1.2.3",
    "structure": "Parotid_L",
    "contours": [[[51.2, -70.1, -322.5], [55.0, -68.3, -322.5], [52.9, -61.0, -322.5]]],
    "clicks": [{"point": [58.4, -66.0, -322.5], "kind": "boundary"}],
}


class SpreadBody(wire.Body):
    z_range: tuple[wire.Millimetres, wire.Millimetres]
    locked_z: list[wire.Millimetres] = Field([], max_length=MAX_SLICES)


class EditRequest(wire.Body, json_schema_extra={"examples": [_EXAMPLE]}):
    series_uid: wire.Uid
    structure: wire.Name
    contours: wire.Polygons = Field(
        description="The structure as it stands; the clicked slice is enough. "
        "Nested polygons are holes."
    )
    clicks: wire.Clicks = Field(
        min_length=1, description="Every click so far on that slice, newest last."
    )
    new_clicks: int = Field(
        1, strict=True, ge=1, description="How many of the last clicks are yet to be applied."
    )
    spread: SpreadBody | None = Field(
        None, description="Lets the edit reach other slices; `contours` must be complete there."
    )
    observer: wire.Name | None = Field(
        None, description="Who clicked, where the token is a plugin's."
    )


class EditedSlice(BaseModel):
    z: float
    contours: list[list[tuple[float, float, float]]]


class EditAnswer(BaseModel):
    slices: list[EditedSlice]
    model_version: str


class _DirectRoute(APIRoute):
    """Parses and validates in one pass, and skips the solving of dependencies that it lacks."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        async def handle(request: Request) -> Response:
            text = (await request.body()).removeprefix(codecs.BOM_UTF8)
            try:
                body = EditRequest.model_validate_json(text)
            except ValidationError as error:
                raise first_fault(error.errors()) from None
            return await edit(body, request)

        return handle


router = APIRouter(tags=["Editing"], route_class=_DirectRoute)


@router.post("/edit", response_model=EditAnswer)
async def edit(body: EditRequest, request: Request) -> Response:
    """Moves a contour to follow clicks, and answers with the slices that changed.

    Coordinates are DICOM patient millimetres.
    """
    node: WebNode = request.app.state.node
    if not _is_quick(body):
        return await run_in_threadpool(_edit, node, request.user, body)
    # Hopping to a thread and back would cost a click more than waiting for it costs anybody else.
    return _edit(node, request.user, body)


def _is_quick(body: EditRequest) -> bool:
    return (
        body.spread is None
        and body.new_clicks <= MOST_NEW_CLICKS_ON_THE_LOOP
        and len(body.clicks) <= MOST_CLICKS_ON_THE_LOOP
        and len(body.contours) <= MOST_POLYGONS_ON_THE_LOOP
        and sum(map(len, body.contours)) <= MOST_POINTS_ON_THE_LOOP
    )


def _edit(node: WebNode, user: User, body: EditRequest) -> Response:
    started = time.perf_counter()
    if user.series_uid not in (None, body.series_uid):
        raise Refusal(403, "This link opens one case only.", "series_uid")
    ct = held_ct(node.store, body.series_uid)
    contours = wire.read_contours(body.contours, ct.grid, "contours")
    for z_mm, plane in contours.items():
        if body.spread or abs(z_mm - body.clicks[-1].point[2]) <= SAME_SLICE_MM:
            wire.require_untangled(plane, z_mm, "contours")
    editor = node.editor  # Once, as a new model may take its place at any moment.
    changed = editor.edit(
        ct.grid,
        ct.read_slice,
        contours,
        [Click(click.point, click.kind) for click in body.clicks],
        body.new_clicks,
        Spread(body.spread.z_range, tuple(body.spread.locked_z)) if body.spread else None,
    )
    node.edit_log.audit(user, "edited", ct.uid, "Contours")
    duration_s = time.perf_counter() - started
    node.metrics.edit_seconds.observe(duration_s)
    node.edit_log.record(
        series_uid=body.series_uid,
        observer=body.observer or user.name,
        token_id=user.token_id,
        structure=body.structure,
        clicks=[vars(click) for click in body.clicks[-body.new_clicks :]],
        changed_slices=len(changed),
        duration_ms=duration_s * 1000,
        model_version=editor.version,
    )
    return wire.json_response(
        {"slices": wire.write_slices(changed), "model_version": editor.version}
    )
