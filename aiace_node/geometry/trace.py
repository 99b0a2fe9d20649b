"""The one tracer: outlines of a mask, or of where a continuous field is positive."""

from typing import Any, cast

import contourpy
import numpy as np
from numpy.typing import NDArray

from aiace_node.geometry.image import Grid, Image
from aiace_node.geometry.structure import Polygon


def trace(field: Image) -> dict[float, list[Polygon]]:
    """The outlines on every slice that has any."""
    planes = (trace_slice(plane, field.grid) for plane in field.voxels)
    return {float(z): plane for z, plane in zip(field.grid.z_mm, planes, strict=True) if plane}


def trace_slice(field: NDArray[Any], grid: Grid) -> list[Polygon]:
    """Closed outlines round the pixels above zero.

    They pass through a continuous field's zero crossings, and along the outer edges of a mask's
    pixels. At the image's border they close along the pixels' outer edge.
    """
    inside = field if field.dtype == np.bool_ else field > 0
    if not inside.any():
        return []
    rows = np.flatnonzero(inside.any(axis=1))
    columns = np.flatnonzero(inside[rows[0] : rows[-1] + 1].any(axis=0))
    top, left = max(rows[0] - 1, 0), max(columns[0] - 1, 0)
    part = field[top : rows[-1] + 2, left : columns[-1] + 2]
    values = np.full((part.shape[0] + 2, part.shape[1] + 2), -1.0)
    values[1:-1, 1:-1] = part - 0.5 if field.dtype == np.bool_ else part
    values[[0, -1]] = -np.abs(values[[1, -2]])
    values[:, [0, -1]] = -np.abs(values[:, [1, -2]])
    # An exact zero would put several vertices on one pixel centre.
    values[values == 0] = -1e-6
    # contourpy.contour_generator spends longer on masked arrays than the tracing takes.
    indices = np.indices(values.shape, dtype=np.float64)
    generator = contourpy.SerialContourGenerator(
        indices[1],
        indices[0],
        values,
        None,  # type: ignore[arg-type]
        corner_mask=False,
        line_type=contourpy.LineType.Separate,
        fill_type=contourpy.FillType.OuterOffset,
        quad_as_tri=False,
        z_interp=contourpy.ZInterp.Linear,
    )
    lines = cast(list[Polygon], generator.lines(0.0))
    return [grid.to_mm(line[:-1] + np.array([left - 1, top - 1])) for line in lines]
