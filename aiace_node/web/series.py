"""A held CT: its identity, its geometry and its pixels."""

import math
import time
from typing import Any

import numpy as np
from fastapi import APIRouter, Response

from aiace_node.dicom.elements import parse
from aiace_node.dicom.header import COMPRESSED
from aiace_node.dicom.pixels import load_slice
from aiace_node.geometry.image import Grid
from aiace_node.web.context import CurrentNode, CurrentUser
from aiace_node.web.held_ct import HeldCt, held_ct
from aiace_node.web.refusals import Refusal
from aiace_node.web.wire import MAX_CLICKS

router = APIRouter(prefix="/series/{series_uid}", tags=["Series"])

OVERVIEW_SIDE = 256
OVERVIEW_VOXELS = 16 * 2**20


@router.get("")
def get_series(series_uid: str, node: CurrentNode, user: CurrentUser) -> dict[str, Any]:
    """The patient, frame of reference and grid. Columns run along +x, and rows along +y."""
    ct = held_ct(node.store, series_uid)
    node.edit_log.audit(user, "viewed", ct.uid, "Images")
    return describe(ct)


@router.get("/slices/{index}", response_class=Response)
def get_slice(
    series_uid: str, index: int, node: CurrentNode, user: CurrentUser, version: int | None = None
) -> Response:
    """Hounsfield units as little-endian 16-bit integers, row by row. Slice 0 is the lowest."""
    ct = _at_version(held_ct(node.store, series_uid), version)
    if not 0 <= index < len(ct.grid.z_mm):
        raise Refusal(404, f"The series has slices 0 to {len(ct.grid.z_mm) - 1}.", "index")
    node.edit_log.audit(user, "viewed", ct.uid, "Images")
    return _pixels(ct.read_slice(index))


@router.get("/overview", response_class=Response)
def get_overview(
    series_uid: str, node: CurrentNode, user: CurrentUser, version: int | None = None
) -> Response:
    """Every slice in that same form, with only each `overview_step`th row and column."""
    ct = _at_version(held_ct(node.store, series_uid), version)
    node.edit_log.audit(user, "viewed", ct.uid, "Images")
    step = _overview_step(ct.grid)
    slices = []
    for index, (_, header) in enumerate(ct.series.slices):
        started = time.thread_time()
        # Past the cache, which is for the slices being edited.
        slices.append(load_slice(ct.series, index)[::step, ::step].copy())
        if header.transfer_syntax_uid in COMPRESSED:
            # Decoders keep the interpreter, so a click would wait out a slice at each of its steps.
            time.sleep((time.thread_time() - started) / 2)
    return _pixels(np.array(slices))


def describe(ct: HeldCt) -> dict[str, Any]:
    header, grid = ct.series.header, ct.grid
    image, _ = parse(ct.series.slices[0].path.read_bytes())
    return {
        "series_uid": ct.uid,
        "version": ct.revision,
        "patient_id": header.patient_id,
        "patient_name": header.patient_name,
        "patient_birth_date": header.patient_birth_date,
        "patient_position": image.ascii("PatientPosition"),
        "frame_of_reference_uid": header.frame_of_reference_uid,
        "description": header.series_description or header.protocol_name,
        "study_date": header.study_date,
        "origin_mm": grid.origin_mm,
        "spacing_mm": grid.spacing_mm,
        "rows": grid.rows,
        "columns": grid.columns,
        "z_mm": grid.z_mm.tolist(),
        "overview_step": _overview_step(grid),
        "max_clicks": MAX_CLICKS,
    }


def _overview_step(grid: Grid) -> int:
    for_size = math.sqrt(math.prod(grid.shape) / OVERVIEW_VOXELS)
    return math.ceil(max(for_size, max(grid.rows, grid.columns) / OVERVIEW_SIDE))


def _at_version(ct: HeldCt, version: int | None) -> HeldCt:
    """An index means another slice once images have been added."""
    if version not in (None, ct.revision):
        raise Refusal(409, "The images have changed since this case was opened.", "version")
    return ct


def _pixels(units: np.ndarray) -> Response:
    return Response(
        units.astype("<i2", copy=False).tobytes(), media_type="application/octet-stream"
    )
