"""The parts that requests and answers share, their limits, and contours to and from JSON."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import shapely
from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from aiace_node.dicom.header import MAX_POSITION_MM
from aiace_node.editing.request import Kind
from aiace_node.geometry.image import SAME_SLICE_MM, Grid
from aiace_node.geometry.region import is_simple
from aiace_node.geometry.structure import Contours, Polygon
from aiace_node.web.refusals import invalid

MAX_CLICKS = 200
MAX_POLYGONS = 20_000
MAX_SLICE_POINTS = 50_000
MAX_SLICE_POLYGONS = 1000
MAX_SLICE_CROSSINGS = 500
MAX_STRUCTURES = 500

_ONE_LINE = r"^[^\x00-\x1f\x7f]*$"

Millimetres = Annotated[
    float, Field(strict=True, allow_inf_nan=False, ge=-MAX_POSITION_MM, le=MAX_POSITION_MM)
]
Point = tuple[Millimetres, Millimetres, Millimetres]
Points = Annotated[list[Point], Field(fail_fast=True, max_length=MAX_SLICE_POINTS)]
Polygons = Annotated[list[Points], Field(fail_fast=True, max_length=MAX_POLYGONS)]
Uid = Annotated[str, Field(max_length=64, pattern=r"^[0-9.]+$")]
Name = Annotated[str, Field(min_length=1, max_length=64, pattern=_ONE_LINE)]
Reason = Annotated[str, Field(max_length=500, pattern=_ONE_LINE)]
Channel = Annotated[int, Field(ge=0, le=255)]
Color = tuple[Channel, Channel, Channel]


class Body(BaseModel):
    # A misspelt option must not be silently ignored.
    model_config = ConfigDict(extra="forbid")


class ClickBody(Body):
    point: Point
    kind: Kind = "boundary"


Clicks = Annotated[list[ClickBody], Field(fail_fast=True, max_length=MAX_CLICKS)]


def read_contours(
    polygons: Sequence[Sequence[Point]], grid: Grid, field: str
) -> dict[float, list[Polygon]]:
    """Keyed by the z of the grid's own slices. Refuses a polygon that is not on one."""
    contours: dict[float, list[Polygon]] = {}
    counts: dict[float, int] = {}
    for number, polygon in enumerate(polygons):
        if len(polygon) > 3 and polygon[0] == polygon[-1]:
            polygon = polygon[:-1]
        if len(polygon) < 3:
            raise invalid(f"{field}.{number}", "a polygon needs at least 3 points")
        x, y, z = zip(*polygon, strict=True)
        if max(z) - min(z) > SAME_SLICE_MM:
            raise invalid(f"{field}.{number}", "its points are not on one axial plane")
        z_mm = slice_z(z[0], grid, f"{field}.{number}")
        counts[z_mm] = counts.get(z_mm, 0) + len(x)
        if counts[z_mm] > MAX_SLICE_POINTS:
            raise invalid(field, f"the slice at z = {z_mm:g} has over {MAX_SLICE_POINTS} points")
        contours.setdefault(z_mm, []).append(np.array((x, y)).T.copy())
    return contours


def slice_z(z_mm: float, grid: Grid, field: str) -> float:
    if (index := grid.slice_at(z_mm)) is None:
        nearest = grid.z_mm[grid.nearest_slice(z_mm)]
        raise invalid(field, f"z = {z_mm:g} is not on a slice; the nearest is at {nearest:g} mm")
    return float(grid.z_mm[index])


def require_untangled(plane: Sequence[Polygon], z_mm: float, field: str) -> None:
    """Set operations on a scribble of a few hundred points would run for minutes."""
    where = f"the slice at z = {z_mm:g} has over"
    if len(plane) > MAX_SLICE_POLYGONS:
        raise invalid(field, f"{where} {MAX_SLICE_POLYGONS} polygons")
    if is_simple(plane):
        return
    rings = [np.concatenate([polygon, polygon[:1]]) for polygon in plane]
    ends = np.concatenate([np.stack([ring[:-1], ring[1:]], axis=1) for ring in rings])
    edges = np.asarray(shapely.linestrings(ends))
    tree, crossings = shapely.STRtree(edges), 0
    # A few at a time, so that a tangle is refused before all its crossings are found.
    for start in range(0, len(edges), 16):
        crossings += tree.query(edges[start : start + 16], predicate="crosses").shape[1]
        if crossings > 2 * MAX_SLICE_CROSSINGS:
            raise invalid(field, f"{where} {MAX_SLICE_CROSSINGS} places where outlines cross")


def write_points(polygon: Polygon, z_mm: float) -> list[tuple[float, float, float]]:
    return [(x, y, z_mm) for x, y in polygon.tolist()]


def write_slices(contours: Contours) -> list[dict[str, Any]]:
    return [
        {"z": z, "contours": [write_points(polygon, z) for polygon in contours[z]]}
        for z in sorted(map(float, contours))
    ]


def json_response(content: object) -> Response:
    """For contours: FastAPI's own encoder would visit every coordinate in Python."""
    return Response(to_json(content), media_type="application/json")


def is_on_a_slice(polygon: Sequence[Point], grid: Grid) -> bool:
    z = [point[2] for point in polygon]
    return max(z) - min(z) <= SAME_SLICE_MM and grid.slice_at(z[0]) is not None


def dicom_text(text: str) -> str:
    """DICOM separates values with a backslash, which Windows user names contain."""
    return text.replace("\\", "/")
