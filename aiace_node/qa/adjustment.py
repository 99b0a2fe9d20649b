"""How one structure was adjusted: the signed distance over its surface, and the usual metrics."""

from dataclasses import dataclass

import numpy as np

from aiace_node.errors import InputError
from aiace_node.geometry import metrics
from aiace_node.geometry.image import Floats, Grid, Image
from aiace_node.geometry.measure import volume_cc
from aiace_node.geometry.metrics import Distances
from aiace_node.geometry.outline import Outline, outline_of
from aiace_node.geometry.raster import rasterise
from aiace_node.geometry.structure import Contours, bounds_mm, same_contours
from aiace_node.geometry.surface import Surface, distance_mm, is_outside, surface_of
from aiace_node.qa.records import Measures

_SPECK_MM = 0.5
"""Planning systems drop and make polygons this small by themselves."""

_CORNER_MM = 1.0
"""How much deeper an edge may cut a corner. Eclipse resamples to every second pixel, and was seen
to cut 1.2 mm off tips."""

_STEP_MM = 1.0
_SUBDIVIDE_BELOW_VOXELS = 500_000


class NotMeasurable(InputError):
    """A structure has outlines, but no surface on this CT."""


@dataclass(frozen=True, eq=False)
class Adjustment:
    unchanged: bool
    measures: Measures
    surface: Surface | None
    """Of the adjusted structure; None when not a vertex differs, so there is nothing to measure."""
    signed: Distances
    """At each vertex of `surface`; positive where the edit enlarged the structure."""


def measure(
    automatic: Contours, adjusted: Contours, grid: Grid, unchanged_mm: float, tolerance_mm: float
) -> Adjustment:
    """Compares two non-empty structures whose planes are keyed by `grid`'s own z."""
    automatic, adjusted = without_specks(automatic), without_specks(adjusted)
    if not automatic or not adjusted:
        raise NotMeasurable("its outlines are all specks")
    grid = crop_to(grid, automatic, adjusted)
    dice, automatic_cc, adjusted_cc = overlap(automatic, adjusted, grid)
    if same_contours(automatic, adjusted):
        same = Measures(1, 0, 0, 1, 0, automatic_cc, adjusted_cc)
        return Adjustment(True, same, None, Distances(np.zeros(1), np.ones(1)))

    masks = rasterise(automatic, grid), rasterise(adjusted, grid)
    if not (masks[0].any() and masks[1].any()):
        raise NotMeasurable("it covers no voxel of the CT")
    old_outline, new_outline = outline_of(automatic, _STEP_MM), outline_of(adjusted, _STEP_MM)
    changed, added_mm = _redrawn(old_outline, new_outline, unchanged_mm)

    old, new = surface_of(masks[0], old_outline, grid), surface_of(masks[1], new_outline, grid)
    there = Distances(distance_mm(new.vertices_mm, old), new.area_mm2)
    back = Distances(distance_mm(old.vertices_mm, new), old.area_mm2)
    farthest, on = max((there, new), (back, old), key=lambda way: way[0].mm.max())
    drawn_z_mm = np.array([*automatic, *adjusted])
    largest_z_mm = on.vertices_mm[farthest.mm.argmax(), 2]
    signed = Distances(np.where(is_outside(new, old), there.mm, -there.mm), new.area_mm2)
    p10_mm, median_mm, p90_mm = signed.percentile([10, 50, 90]).tolist()
    measures = Measures(
        dice=dice,
        hd95_mm=metrics.hd95_mm(there, back),
        mean_surface_distance_mm=metrics.mean_surface_distance_mm(there, back),
        surface_dice=metrics.surface_dice(there, back, tolerance_mm),
        added_path_length_mm=added_mm,
        automatic_cc=automatic_cc,
        adjusted_cc=adjusted_cc,
        largest_mm=float(farthest.mm.max()),
        largest_at_z_mm=float(drawn_z_mm[np.abs(drawn_z_mm - largest_z_mm).argmin()]),
        cranial_extension_mm=max(adjusted) - max(automatic),
        caudal_extension_mm=min(automatic) - min(adjusted),
        p10_mm=p10_mm,
        median_mm=median_mm,
        p90_mm=p90_mm,
    )
    return Adjustment(not changed, measures, new, signed)


def is_unchanged(a: Contours, b: Contours, unchanged_mm: float) -> bool:
    """Whether `b` is on the same slices as `a`, and no more than a resampling of it."""
    a, b = without_specks(a), without_specks(b)
    if a.keys() != b.keys():
        return False
    if same_contours(a, b):
        return True
    return not _redrawn(outline_of(a, _STEP_MM), outline_of(b, _STEP_MM), unchanged_mm)[0]


def crop_to(grid: Grid, *structures: Contours) -> Grid:
    """The part of `grid` round the structures, with a voxel to spare."""
    low, high = bounds_mm(*structures)
    spare = np.array([*grid.spacing_mm, grid.thickness_mm.max() * 2])
    cropped = grid.crop(grid.box(low - spare, high + spare))
    if 0 in cropped.shape:
        raise NotMeasurable("it lies outside the CT")
    return cropped


def overlap(a: Contours, b: Contours, grid: Grid) -> tuple[float, float, float]:
    """Dice and both volumes in cc, on a grid cropped to the two."""
    if np.prod(grid.shape) < _SUBDIVIDE_BELOW_VOXELS:
        # In a small organ, the voxels that a harmless resampling flips are a sizeable share.
        grid = grid_with_step(grid, 1 / 3)
    first = rasterise(a, grid)
    masks = first, first if same_contours(a, b) else rasterise(b, grid)
    a_cc, b_cc = (volume_cc(Image(mask, grid)) for mask in masks)
    return metrics.dice(*masks), a_cc, b_cc


def grid_with_step(grid: Grid, pixels: float) -> Grid:
    """The same slices, covered by pixels that are `pixels` of the present ones wide."""
    x_mm, y_mm = grid.to_mm([(pixels - 1) / 2] * 2)
    return Grid(
        origin_mm=(float(x_mm), float(y_mm)),
        spacing_mm=(grid.spacing_mm[0] * pixels, grid.spacing_mm[1] * pixels),
        rows=int(np.ceil(grid.rows / pixels - 1e-6)),
        columns=int(np.ceil(grid.columns / pixels - 1e-6)),
        z_mm=grid.z_mm,
    )


def without_specks(contours: Contours) -> Contours:
    planes = {
        z_mm: [p for p in plane if len(p) > 2 and (p.max(axis=0) - p.min(axis=0)).max() > _SPECK_MM]
        for z_mm, plane in contours.items()
    }
    return {z_mm: plane for z_mm, plane in planes.items() if plane}


def _redrawn(old: Outline, new: Outline, unchanged_mm: float) -> tuple[bool, float]:
    """Whether anything moved, and the length of new outline that did.

    Resampling leaves its vertices on the old outline, but the edges between them cut corners.
    """
    cut_mm = unchanged_mm + _CORNER_MM
    apart_mm = _apart_mm(new, old, unchanged_mm, cut_mm)
    beyond = apart_mm > unchanged_mm
    moved = (apart_mm > cut_mm) | (beyond & beyond[new.vertices].any(axis=0))
    changed = moved.any() or (_apart_mm(old, new, cut_mm, cut_mm) > cut_mm).any()
    return bool(changed), float(new.length_mm[moved].sum())


def _apart_mm(outline: Outline, other: Outline, from_mm: float, to_mm: float) -> Floats:
    """Distances to `other` on the same slice, exact between `from_mm` and `to_mm`."""
    limit_mm = to_mm + _STEP_MM
    apart_mm = other.distance_mm(outline.xy_mm, outline.z_mm, limit_mm)
    # The nearest point may belong to another piece than the nearest one, as at a repeated vertex.
    doubt = np.isfinite(apart_mm) & (apart_mm > from_mm)
    apart_mm[doubt] = other.distance_mm(outline.xy_mm[doubt], outline.z_mm[doubt], limit_mm, 4)
    return apart_mm
