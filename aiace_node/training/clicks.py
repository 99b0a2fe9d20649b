"""A simulated clinician, who sees the true outline and clicks where the contour is most wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial import KDTree

from aiace_node.editing.marks import Mark
from aiace_node.editing.request import Click, Kind
from aiace_node.geometry.image import Floats, Grid, Mask
from aiace_node.geometry.raster import rasterise_slice
from aiace_node.geometry.region import to_outline
from aiace_node.geometry.structure import Polygon


@dataclass(frozen=True)
class Clinician:
    """Given a generator, large errors are likely to be chosen; given none, the largest is."""

    grid: Grid
    truth: Sequence[Polygon]

    @cached_property
    def mask(self) -> Mask:
        return rasterise_slice(self.truth, self.grid)

    @cached_property
    def _outline(self) -> KDTree:
        return KDTree(self._points_on(self.truth))

    def boundary_click(
        self, polygons: Sequence[Polygon], rng: np.random.Generator | None = None
    ) -> Mark | None:
        """The true boundary at the largest error, whether too little was drawn or too much.

        A stray island gets an outside click and a stray hole an inside one. None: nothing to fix.
        """
        if not self.truth:
            return self.area_click(polygons, rng)
        true = self._outline.data
        if not polygons:
            return _mark(true[rng.integers(len(true)) if rng else 0], "boundary")
        drawn = self._points_on(polygons)
        excess_mm, nearest = self._outline.query(drawn)
        choice = _choose(np.concatenate([KDTree(drawn).query(true)[0], excess_mm]), rng)
        if choice < len(true):
            return _mark(true[choice], "boundary")
        choice -= len(true)
        return self._stray_click(polygons, drawn[choice]) or _mark(
            true[nearest[choice]], "boundary"
        )

    def area_click(
        self, polygons: Sequence[Polygon], rng: np.random.Generator | None = None
    ) -> Mark | None:
        """An inside or outside click, deep in what is wrong."""
        drawn = rasterise_slice(polygons, self.grid)
        return self._click_within([drawn & ~self.mask, self.mask & ~drawn], rng)

    def stroke(self, start: Mark, length_mm: float) -> list[Mark]:
        """Boundary clicks along the true outline, round the point `start`."""
        lines, point = shapely.get_parts(to_outline(self.truth)), shapely.Point(start.xy_mm)
        line = lines[shapely.distance(lines, point).argmin()]
        offsets_mm = np.arange(0, min(length_mm, line.length), 2.5)
        along_mm = (line.project(point) + offsets_mm - offsets_mm.mean()) % line.length
        path = shapely.get_coordinates(shapely.line_interpolate_point(line, along_mm))
        return [_mark(xy_mm, "boundary") for xy_mm in path]

    def _stray_click(self, polygons: Sequence[Polygon], on_outline: Floats) -> Mark | None:
        lines = shapely.get_parts(to_outline(polygons))
        polygon = polygons[int(shapely.distance(lines, shapely.Point(on_outline)).argmin())]
        within = rasterise_slice([polygon], self.grid)
        wrong = within & (rasterise_slice(polygons, self.grid) != self.mask)
        if (within & ~wrong).any():
            return None
        return self._click_within([wrong & ~self.mask, wrong & self.mask], None)

    def _click_within(self, errors: Sequence[Mask], rng: np.random.Generator | None) -> Mark | None:
        """`errors` is what was drawn too much, then too little."""
        boxes = ndimage.find_objects((errors[0] | errors[1]).view(np.uint8))
        if not boxes:
            return None
        rows, columns = boxes[0]
        depth = np.stack(
            [ndimage.distance_transform_edt(np.pad(e[rows, columns], 1)) for e in errors]
        )
        missing, row, column = np.unravel_index(_choose(depth.ravel(), rng), depth.shape)
        xy_mm = self.grid.to_mm((columns.start + column - 1, rows.start + row - 1))
        return _mark(xy_mm, "inside" if missing else "outside")

    def _points_on(self, polygons: Sequence[Polygon]) -> Floats:
        dense = shapely.segmentize(to_outline(polygons), 1.5 * min(self.grid.spacing_mm))
        return shapely.get_coordinates(dense)


def jitter(mark: Mark, sigma_mm: float, rng: np.random.Generator) -> Mark:
    return _mark(rng.normal(mark.xy_mm, sigma_mm), mark.kind)


def click_at(mark: Mark, z_mm: float, grid: Grid) -> Click:
    last = (grid.columns - 1, grid.rows - 1)
    x_mm, y_mm = np.clip(mark.xy_mm, grid.origin_mm, grid.to_mm(last)).tolist()
    return Click((x_mm, y_mm, z_mm), mark.kind)


def _choose(errors: Floats, rng: np.random.Generator | None) -> int:
    if rng is None or errors.max() == 0:
        return int(errors.argmax())
    odds = (errors / errors.max()) ** 4
    return int(rng.choice(len(errors), p=odds / odds.sum()))


def _mark(xy_mm: Floats, kind: Kind) -> Mark:
    return Mark((float(xy_mm[0]), float(xy_mm[1])), kind)
