"""External: the patient's outline, without couch, mask or headrest, by classical means.

Tissue is what is dense and thick. Shells (couch skins, thermoplastic, blankets, wires) are thin,
foam is light, and a solid board is straight, even, and ends in square corners.
"""

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from aiace_node.geometry.image import Floats, Grid, Image, Mask
from aiace_node.geometry.keyhole import nesting_depths
from aiace_node.geometry.raster import rasterise_slice
from aiace_node.geometry.structure import Contours, Polygon
from aiace_node.geometry.trace import trace_slice
from aiace_node.models.boards import boards_within
from aiace_node.models.field_of_view import CUT_OFF, FieldOfView, field_of_view

Hounsfield = NDArray[np.int16]

PIXEL_MM = 2.0
"""The CT is averaged down to about this. Partial volume keeps the skin's place within a pixel."""
SKIN_HU = -400
"""A little over half way from air to tissue, and above what a perforated mask averages to."""
DENSE_HU = -250
ROOM_AIR_HU = -850
SOFT_TISSUE_HU = -170, 100
LUNG_HU = -940
USUAL_LUNG_HU = -900
"""A lung's median is above this even on a deep breath; a couch's foam is mostly below."""
OPEN_AIR_HU = -960
SHELL_MM = 5.0
LIMB_MM = 20.0
OPENING_MM = 14.0
"""Nostrils, lips or a stoma up to this wide are bridged, so that the airway behind is inside."""
OVERHANG_MM = 16.0
BOARD_MM = 60.0
PATIENT_MM = 30.0
LUNG_MM = 20.0
LUNG_MM2 = 2500.0

_AIR_HU = -1000
_SLAB_SLICES = 16
"""What needs no third dimension is done in slabs, which stay in the processor's cache."""
_IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


def body_outline(ct: Image) -> Contours:
    """Outlines without holes, so lungs, airways and bowel gas are inside. Arms are included."""
    small, view = _average_down(ct), field_of_view(ct)
    contours = _outline(small, view)
    boards = [board for board in boards_within(contours, small) if board.is_even]
    for board in boards:
        small.voxels[board.slice_index][rasterise_slice([board.corners], small.grid)] = _AIR_HU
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
        _erase_boards(hu[slab], pixel_mm)
        core[slab] = _erode(hu[slab] > DENSE_HU, shell)
        coarse_core[slab] = _halve(core[slab])
    patient = _patient(coarse_core, coarse_hu, 2 * pixel_mm)
    lungs = _lungs_at_edge(patient, coarse_hu, within_mm[::2, ::2] / (2 * pixel_mm))

    contours = {}
    for slab in slabs:
        cavities = _cavities(patient[slab], coarse_hu[slab], 2 * pixel_mm) | lungs[slab]
        for index, cavity in enumerate(cavities, start=slab.start):
            if not patient[index].any():
                continue
            box = _box_round(patient[index] | cavity, 2 * shell + 2)
            # The half keeps vertices off pixel centres, where the outline would get spikes.
            field = hu[index][box] - np.float32(SKIN_HU + 0.5)
            # Undoes the erosion, and one more step takes in the skin's partly filled pixels.
            body = _dilate(core[index][box] & _double(patient[index], box, field.shape), shell + 1)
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
        clipped = plane[: rows * down].clip(_AIR_HU, 300).astype(np.int16, copy=False)
        strips = clipped.reshape(rows, down, -1).sum(axis=1, dtype=np.int16)
        total = sum(strips[:, start : columns * across : across] for start in range(across))
        np.floor_divide(total, across * down, out=out)
    x_mm, y_mm = grid.to_mm(((across - 1) / 2, (down - 1) / 2)).tolist()
    spacing_mm = grid.spacing_mm[0] * across, grid.spacing_mm[1] * down
    return Image(hu, Grid((x_mm, y_mm), spacing_mm, rows, columns, grid.z_mm))


def _erase_boards(hu: Hounsfield, pixel_mm: float) -> None:
    """Turn flat couch tops and base plates to air, on whichever side the patient lies."""
    dense = hu > DENSE_HU
    overhang, deepest, tall = (round(mm / pixel_mm) for mm in (OVERHANG_MM, BOARD_MM, PATIENT_MM))
    for turned, axis in ((hu, 2), (hu.mT, 1)):
        widths = dense.view(np.uint8).sum(axis=axis, dtype=np.int16)
        for view, width in ((turned, widths), (turned[:, ::-1], widths[:, ::-1])):
            # Going down the rows, a board starts suddenly, and the patient has come before it.
            top = np.minimum(width[:, 4:-1], width[:, 5:])
            starts = (top - width[:, 2:-3] >= 2 * overhang) & (top > 6 * overhang)
            starts &= np.cumsum(width > overhang, axis=1)[:, :-5] >= tall
            for index, row in np.argwhere(starts).tolist():
                _erase_if_board(
                    view[index, row : row + 4], view[index, row + 4 :][:deepest], overhang
                )


def _erase_if_board(above: Hounsfield, rows: Hounsfield, overhang: int) -> None:
    """A board is one even slab from the first of `rows`, with room air above both its ends."""
    dense = rows > DENSE_HU
    solid = np.flatnonzero(dense[0])
    if len(solid) == 0:
        return
    # Screw and pin holes do not end a board.
    ends = np.concatenate([[-1], np.flatnonzero(solid[1:] - solid[:-1] > 4), [len(solid) - 1]])
    longest = (ends[1:] - ends[:-1]).argmax()
    run = slice(solid[ends[longest] + 1], solid[ends[longest + 1]] + 1)
    bare = (above[0, run] < ROOM_AIR_HU) & (above[2, run] < SKIN_HU)
    third = len(bare) // 3
    if third < 2 * overhang or min(bare[:third].sum(), bare[-third:].sum()) < overhang:
        return
    # Dark lungs over a flat back look the same, but have a chest wall beyond them.
    if min(bare.argmax(), bare[::-1].argmax()) >= overhang:
        return
    cover = dense[:, run].mean(axis=1)
    depth = int((cover < 0.9).argmax())
    if depth == 0 or cover[depth : depth + 2].min() > 0.3:
        return
    # The rows at its faces share pixels with air or skin. Between them, a body is never so even.
    inner = rows[1 : depth - 1, run]
    if depth <= 3 or (np.abs(inner - np.median(inner[:, bare])) < 60).mean() > 0.8:
        rows[: depth + 1, run] = _AIR_HU


def _patient(core: Mask, hu: Hounsfield, pixel_mm: float) -> Mask:
    """The thickest part, and any other that is as thick, as round and as soft as a limb."""
    labels, count = ndimage.label(core)
    if count == 0:
        return core
    thick = _erode(core, max(round((LIMB_MM - SHELL_MM) / pixel_mm / 2), 1))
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


def _cavities(patient: Mask, hu: Hounsfield, pixel_mm: float) -> Mask:
    """Air and lung that belong to the patient but are open to the outside within their slice."""
    reach = max(round(OPENING_MM / pixel_mm / 2), 1)
    closed = _erode(_dilate(patient, reach), reach)
    labels, count = ndimage.label(~closed, _IN_PLANE)
    enclosed = np.ones(count + 1, dtype=np.bool_)
    enclosed[labels[:, [0, -1]]] = enclosed[labels[:, :, [0, -1]]] = False
    enclosed[0] = False
    holes = enclosed[labels]
    filled = closed | holes
    # Reaching into the surrounding tissue ties a cavity to it; the erosion spares the skin.
    cavities = _dilate(holes, 2 * reach) & _erode(filled, 1)

    radius = max(round((LUNG_MM / pixel_mm - 1) / 2), 1)
    light = (hu > LUNG_HU) & ~filled
    bulky = _dilate(_erode(light, radius), radius)
    for index in np.flatnonzero((bulky & _dilate(filled, 1)).any(axis=(1, 2))):
        if (lung := _cut_lungs(bulky[index], filled[index], pixel_mm)).any():
            lung = _dilate(lung, radius) & light[index]
            cavities[index] |= lung | (_dilate(lung, 2 * radius) & _erode(lung | filled[index], 1))
    return cavities


def _cut_lungs(light: Mask, patient: Mask, pixel_mm: float) -> Mask:
    """A lung that the field of view cuts open has the patient round most of it; foam has not."""
    labels, count = ndimage.label(light)
    rim = light & _dilate(np.pad(~light, 1, constant_values=True), 1)[1:-1, 1:-1]
    whole = np.bincount(labels[rim], minlength=count + 1)
    touching = np.bincount(labels[rim & _dilate(patient, 2)], minlength=count + 1)
    large = np.bincount(labels[light], minlength=count + 1) * pixel_mm**2 > LUNG_MM2
    return np.asarray((large & (touching > 0.6 * whole))[labels])


def _lungs_at_edge(patient: Mask, hu: Hounsfield, within_pixels: Floats) -> Mask:
    """Lungs that a small field of view has cut most of the chest wall from.

    They hold no open air and reach into a hollow of the patient, where a couch lies beneath.
    """
    seen = np.pad(within_pixels[1:-1, 1:-1] > 1.5, 1)
    lungs, in_hollow = np.zeros_like(patient), np.zeros_like(patient)
    for index in np.flatnonzero((patient & ~seen).any(axis=(1, 2))):
        labels, count = ndimage.label(seen & ~patient[index])
        # Pixels beside the skin are partly tissue.
        clear = ~_dilate(patient[index], 1)
        owner, values = labels[clear], hu[index][clear]
        size, dense, air = (
            np.bincount(owner, weights, count + 1)
            for weights in (None, values > USUAL_LUNG_HU, values < OPEN_AIR_HU)
        )
        is_lung = (dense > 0.5 * size) & (air < 0.15 * size)
        is_lung[0] = False
        if is_lung.any():
            rim = np.argwhere(patient[index] & ~_erode(np.pad(patient[index], 1), 1)[1:-1, 1:-1])
            hull = shapely.MultiPoint(rim).convex_hull
            in_hollow[index][clear] = shapely.contains_xy(hull, *np.nonzero(clear))
            lungs[index] = is_lung[labels]
    if not lungs.any():
        return lungs
    # In 3D, since on some slices a lung has nothing but a convex heart beside it.
    labels, count = ndimage.label(lungs)
    size, hollow = (np.bincount(labels[m], minlength=count + 1) for m in (lungs, lungs & in_hollow))
    return _dilate((hollow > 0.05 * size)[labels], 2)


def _dilate(mask: Mask, steps: int) -> Mask:
    """Within each slice, by a square. Shifts are many times quicker than scipy's general filter."""
    for _ in range(steps):
        wide = mask.copy()
        wide[..., 1:] |= mask[..., :-1]
        wide[..., :-1] |= mask[..., 1:]
        mask = wide.copy()
        mask[..., 1:, :] |= wide[..., :-1, :]
        mask[..., :-1, :] |= wide[..., 1:, :]
    return mask


def _erode(mask: Mask, steps: int) -> Mask:
    """The image's border does not erode: what it cuts off goes on beyond it."""
    return ~_dilate(~mask, steps)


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
