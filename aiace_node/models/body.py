"""External: the patient's outline, without couch, mask or headrest, by classical means.

Tissue is what is dense and thick. Shells (couch skins, thermoplastic, blankets, wires) are thin,
foam is light, and a solid board is straight, even, and ends in square corners.
"""

import numpy as np
from scipy import ndimage

from aiace_node.geometry.image import AIR_HU, Grid, Hounsfield, Image, Mask
from aiace_node.geometry.keyhole import nesting_depths
from aiace_node.geometry.morphology import dilate, erode
from aiace_node.geometry.raster import rasterise_slice
from aiace_node.geometry.structure import Contours, Polygon
from aiace_node.geometry.trace import trace_slice
from aiace_node.models.boards import boards_within, erase_level_boards
from aiace_node.models.cavities import lungs_at_edge, open_cavities
from aiace_node.models.densities import DENSE_HU, SKIN_HU, SOFT_TISSUE_HU
from aiace_node.models.field_of_view import CUT_OFF, FieldOfView, field_of_view

PIXEL_MM = 2.0
"""The CT is averaged down to about this. Partial volume keeps the skin's place within a pixel."""
SHELL_MM = 5.0
LIMB_MM = 20.0

_SLAB_SLICES = 16
"""What needs no third dimension is done in slabs, which stay in the processor's cache."""


def body_outline(ct: Image) -> Contours:
    """Outlines without holes, so lungs, airways and bowel gas are inside. Arms are included."""
    small, view = _average_down(ct), field_of_view(ct)
    contours = _outline(small, view)
    boards = [board for board in boards_within(contours, small) if board.is_even]
    for board in boards:
        small.voxels[board.slice_index][rasterise_slice([board.corners], small.grid)] = AIR_HU
    return _outline(small, view) if boards else contours


def body_remark(ct: Image, body: Contours) -> str:
    """What makes External unfit for a dose calculation as it stands; empty if nothing does."""
    drawn = np.flatnonzero([z_mm in body for z_mm in ct.grid.z_mm.tolist()])
    counts = {
        CUT_OFF: field_of_view(ct).cut_slices(body),
        "May include a board": len({board.slice_index for board in boards_within(body, ct)}),
        "Missing": int((np.diff(drawn) - 1).sum()),
    }
    return "; ".join(
        f"{what} on {count} slice{'s' * (count > 1)}" for what, count in counts.items() if count
    )


def _outline(small: Image, view: FieldOfView) -> Contours:
    within_mm = view.within_circle_mm(small.grid.x_mm, small.grid.y_mm[:, None])
    # No field is steeper at the skin, so this moves nothing but what is beyond the circle.
    ceiling = (within_mm.clip(-2, 2) * 1000).astype(np.float32)
    hu, pixel_mm = small.voxels, max(small.grid.spacing_mm)
    shell = max(round((SHELL_MM / pixel_mm - 1) / 2 + 0.25), 1)
    slabs = [slice(start, start + _SLAB_SLICES) for start in range(0, len(hu), _SLAB_SLICES)]
    # Questions of connection are settled on pixels twice the size, at a quarter of the cost.
    coarse_hu = hu[:, ::2, ::2]
    core, coarse_core = np.empty(hu.shape, np.bool_), np.empty(coarse_hu.shape, np.bool_)
    for slab in slabs:
        erase_level_boards(hu[slab], pixel_mm)
        core[slab] = erode(hu[slab] > DENSE_HU, shell)
        coarse_core[slab] = _halve(core[slab])
    patient = _patient(coarse_core, coarse_hu, 2 * pixel_mm)
    lungs = lungs_at_edge(patient, coarse_hu, within_mm[::2, ::2] / (2 * pixel_mm))

    contours = {}
    for slab in slabs:
        cavities = open_cavities(patient[slab], coarse_hu[slab], 2 * pixel_mm) | lungs[slab]
        for index, cavity in enumerate(cavities, start=slab.start):
            if not patient[index].any():
                continue
            box = _box_round(patient[index] | cavity, 2 * shell + 2)
            # The half keeps vertices off pixel centres, where the outline would get spikes.
            field = hu[index][box] - np.float32(SKIN_HU + 0.5)
            # Undoes the erosion, and one more step takes in the skin's partly filled pixels.
            body = dilate(core[index][box] & _double(patient[index], box, field.shape), shell + 1)
            np.minimum(field, -100, out=field, where=~body)
            field[_double(cavity, box, field.shape)] = -SKIN_HU
            np.minimum(field, ceiling[box], out=field)
            if outlines := _outermost(trace_slice(field, small.grid.crop((slice(None), *box)))):
                contours[float(small.grid.z_mm[index])] = outlines
    return contours


def _average_down(ct: Image) -> Image:
    grid = ct.grid
    across, down = (int(np.clip(round(PIXEL_MM / mm), 1, 5)) for mm in grid.spacing_mm)
    across, down = min(across, grid.columns), min(down, grid.rows)
    rows, columns = grid.rows // down, grid.columns // across
    hu = np.empty((len(grid.z_mm), rows, columns), dtype=np.int16)
    for plane, out in zip(ct.voxels, hu, strict=True):
        # Clipping keeps bone and metal from pushing the skin outwards, and the sums within 16 bits.
        clipped = plane[: rows * down].clip(AIR_HU, 300).astype(np.int16, copy=False)
        strips = clipped.reshape(rows, down, -1).sum(axis=1, dtype=np.int16)
        total = sum(strips[:, start : columns * across : across] for start in range(across))
        np.floor_divide(total, across * down, out=out)
    x_mm, y_mm = grid.to_mm(((across - 1) / 2, (down - 1) / 2)).tolist()
    spacing_mm = grid.spacing_mm[0] * across, grid.spacing_mm[1] * down
    return Image(hu, Grid((x_mm, y_mm), spacing_mm, rows, columns, grid.z_mm))


def _patient(core: Mask, hu: Hounsfield, pixel_mm: float) -> Mask:
    """The thickest part, and any other that is as thick, as round and as soft as a limb."""
    labels, count = ndimage.label(core)
    if count == 0:
        return core
    thick = erode(core, max(round((LIMB_MM - SHELL_MM) / pixel_mm / 2), 1))
    owner, values = labels[thick], hu[thick]
    size = np.bincount(owner, minlength=count + 1)
    is_soft = (SOFT_TISSUE_HU[0] < values) & (values < SOFT_TISSUE_HU[1])
    soft = np.bincount(owner[is_soft], minlength=count + 1)
    keep = soft > 0.3 * size
    boxes = ndimage.find_objects(labels)
    for label in np.flatnonzero(keep):
        shadow = (labels[boxes[label - 1]] == label).any(axis=0)
        keep[label] = max(shadow.shape) ** 2 < 7 * shadow.sum()
    # Whatever its shape: the trunk may have a wide couch stuck to it, while an arm has not.
    keep[(soft if soft.any() else np.bincount(labels[core])).argmax()] = True
    return np.asarray(keep[labels])


def _halve(mask: Mask) -> Mask:
    rows = mask[:, ::2].copy()
    rows[:, : mask.shape[1] // 2] |= mask[:, 1::2]
    halved = rows[:, :, ::2].copy()
    halved[:, :, : mask.shape[2] // 2] |= rows[:, :, 1::2]
    return halved


def _box_round(halved: Mask, margin: int) -> tuple[slice, slice]:
    """In whole pixels, with an even start."""
    rows, columns = (np.flatnonzero(halved.any(axis=axis)) * 2 for axis in (1, 0))
    return (
        slice(max(rows[0] - margin, 0), rows[-1] + margin + 2),
        slice(max(columns[0] - margin, 0), columns[-1] + margin + 2),
    )


def _double(halved: Mask, box: tuple[slice, slice], shape: tuple[int, ...]) -> Mask:
    part = halved[box[0].start // 2 : box[0].stop // 2, box[1].start // 2 : box[1].stop // 2]
    return part.repeat(2, axis=1).repeat(2, axis=0)[: shape[0], : shape[1]]


def _outermost(outlines: list[Polygon]) -> list[Polygon]:
    """Without holes, and without specks of a pixel or two beside the skin."""
    outlines = [outline for outline in outlines if len(outline) > 8]
    return [outlines[index] for index in np.flatnonzero(nesting_depths(outlines) == 0)]
