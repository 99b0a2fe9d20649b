"""The editing test of the AIACE paper: click the largest error until the contour passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from aiace_node.editing.pins import is_met
from aiace_node.editing.request import Click, Spread
from aiace_node.geometry.image import Floats, Image, Mask
from aiace_node.geometry.metrics import border_distances, border_hd95_mm, dice, mask_hd95_mm
from aiace_node.geometry.raster import rasterise, rasterise_slice
from aiace_node.geometry.structure import Contours
from aiace_node.geometry.trace import trace_slice
from aiace_node.training.clicks import Clinician, click_at, jitter

Edit = Callable[[Contours, Sequence[Click], Spread | None], Contours]
"""Any editor, on a CT that it knows: the contours, the slice's clicks, and the slices changed."""

PASS_HD95_MM = 2.5
MOST_CLICKS = 20
SCORED_CLICKS = 3
FEWEST_PIXELS = 25
MOST_ORGAN_CLICKS = 200


@dataclass(frozen=True)
class Trial:
    dice: list[float]
    """After 0 to 3 clicks."""
    hd95_mm: list[float]
    clicks: int
    """To pass: 0 for a slice that passed from the start, 20 for a failure."""
    failed: bool


def scored_slices(truth: Image) -> list[int]:
    return np.flatnonzero(truth.voxels.sum(axis=(1, 2)) >= FEWEST_PIXELS).tolist()


def try_slice(
    edit: Edit,
    truth: Image,
    start: Contours,
    index: int,
    by_area: bool = False,
    jitter_mm: float = 0,
) -> Trial:
    """`by_area`: inside and outside clicks, in place of boundary clicks."""
    grid, true = truth.grid, truth.voxels[index]
    z_mm, rng = float(grid.z_mm[index]), np.random.default_rng(index)
    clinician = Clinician(grid, trace_slice(true, grid))
    choose = clinician.area_click if by_area else clinician.boundary_click
    polygons = start.get(z_mm, [])
    clicks: list[Click] = []
    dices, errors_mm = [], []
    for done in range(MOST_CLICKS + 1):
        drawn = rasterise_slice(polygons, grid)
        dices.append(dice(drawn, true))
        errors_mm.append(mask_hd95_mm(drawn, true, grid.spacing_mm[::-1]))
        if done == MOST_CLICKS or (done >= SCORED_CLICKS and min(errors_mm) < PASS_HD95_MM):
            break
        if mark := choose(polygons):
            clicks.append(click_at(jitter(mark, jitter_mm, rng), z_mm, grid))
            polygons = edit({z_mm: polygons} if polygons else {}, clicks, None)[z_mm]
    passed = [done for done, error_mm in enumerate(errors_mm) if error_mm < PASS_HD95_MM]
    scored = slice(SCORED_CLICKS + 1)
    return Trial(dices[scored], errors_mm[scored], min(passed, default=MOST_CLICKS), not passed)


def try_organ(edit: Edit, truth: Image, start: Contours, spread: bool) -> int:
    """Clicks until the 3D HD95 passes, each on the slice that holds the largest 3D error.

    Clearing a slice that should be empty counts as one click. With `spread`, edits carry to other
    slices, except those that have been worked on.
    """
    grid, contours = truth.grid, dict(start)
    drawn = rasterise(contours, grid)
    clicks: dict[float, list[Click]] = {}
    for done in range(MOST_ORGAN_CLICKS):
        hd95_mm, worst_mm = _errors_by_slice(drawn, truth.voxels, grid.steps_mm)
        if hd95_mm < PASS_HD95_MM:
            return done
        index = int(worst_mm.argmax())
        z_mm = float(grid.z_mm[index])
        reach = Spread((grid.z_mm[0], grid.z_mm[-1]), tuple(clicks)) if spread else None
        here, polygons = clicks.setdefault(z_mm, []), contours.get(z_mm, [])
        changed: Contours = {z_mm: []}
        if truth.voxels[index].any():
            clinician = Clinician(grid, trace_slice(truth.voxels[index], grid))
            mark = clinician.boundary_click(polygons)
            # Nobody goes on clicking where the outline already is.
            if mark is None or is_met(polygons, mark, min(grid.spacing_mm)):
                mark = clinician.area_click(polygons)
            assert mark is not None
            here.append(click_at(mark, z_mm, grid))
            changed = edit(contours, here, reach)
        for changed_mm, outline in changed.items():
            contours[changed_mm] = outline
            drawn[grid.slice_at(changed_mm)] = rasterise_slice(outline, grid)
    return MOST_ORGAN_CLICKS


def _errors_by_slice(drawn: Mask, true: Mask, spacing_mm: Sequence[float]) -> tuple[float, Floats]:
    """The 3D HD95, and each slice's largest 3D error."""
    if not drawn.any():
        return np.inf, true.sum(axis=(1, 2), dtype=np.float64)
    worst_mm, directed = np.zeros(len(true)), border_distances(drawn, true, spacing_mm)
    for voxels, apart_mm in directed:
        # A right voxel is far from the other surface when the next slice is wrong; click there.
        np.maximum.at(worst_mm, voxels[:, 0], apart_mm * (drawn[*voxels.T] != true[*voxels.T]))
    return border_hd95_mm(directed), worst_mm
