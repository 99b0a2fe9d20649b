"""Air and lung that belong inside External, though tissue does not close round them."""

import numpy as np
import shapely
from scipy import ndimage

from aiace_node.geometry.image import Floats, Hounsfield, Mask
from aiace_node.geometry.morphology import dilate, erode
from aiace_node.models.densities import LUNG_HU, OPEN_AIR_HU, USUAL_LUNG_HU

OPENING_MM = 14.0
"""Nostrils, lips or a stoma up to this wide are bridged, so that the airway behind is inside."""
LUNG_MM = 20.0
LUNG_MM2 = 2500.0

_IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


def open_cavities(patient: Mask, hu: Hounsfield, pixel_mm: float) -> Mask:
    """Air and lung that belong to the patient but are open to the outside within their slice."""
    reach = max(round(OPENING_MM / pixel_mm / 2), 1)
    closed = erode(dilate(patient, reach), reach)
    labels, count = ndimage.label(~closed, _IN_PLANE)
    enclosed = np.ones(count + 1, dtype=np.bool_)
    enclosed[labels[:, [0, -1]]] = enclosed[labels[:, :, [0, -1]]] = False
    enclosed[0] = False
    holes = enclosed[labels]
    filled = closed | holes
    # Reaching into the surrounding tissue ties a cavity to it; the erosion spares the skin.
    cavities = dilate(holes, 2 * reach) & erode(filled, 1)

    radius = max(round((LUNG_MM / pixel_mm - 1) / 2), 1)
    light = (hu > LUNG_HU) & ~filled
    bulky = dilate(erode(light, radius), radius)
    for index in np.flatnonzero((bulky & dilate(filled, 1)).any(axis=(1, 2))):
        if (lung := _cut_lungs(bulky[index], filled[index], pixel_mm)).any():
            lung = dilate(lung, radius) & light[index]
            cavities[index] |= lung | (dilate(lung, 2 * radius) & erode(lung | filled[index], 1))
    return cavities


def _cut_lungs(light: Mask, patient: Mask, pixel_mm: float) -> Mask:
    """A lung that the field of view cuts open has the patient round most of it; foam has not."""
    labels, count = ndimage.label(light)
    rim = light & dilate(np.pad(~light, 1, constant_values=True), 1)[1:-1, 1:-1]
    whole = np.bincount(labels[rim], minlength=count + 1)
    touching = np.bincount(labels[rim & dilate(patient, 2)], minlength=count + 1)
    large = np.bincount(labels[light], minlength=count + 1) * pixel_mm**2 > LUNG_MM2
    return np.asarray((large & (touching > 0.6 * whole))[labels])


def lungs_at_edge(patient: Mask, hu: Hounsfield, within_pixels: Floats) -> Mask:
    """Lungs that a small field of view has cut most of the chest wall from.

    They hold no open air and reach into a hollow of the patient, where a couch lies beneath.
    """
    seen = np.pad(within_pixels[1:-1, 1:-1] > 1.5, 1)
    lungs, in_hollow = np.zeros_like(patient), np.zeros_like(patient)
    for index in np.flatnonzero((patient & ~seen).any(axis=(1, 2))):
        labels, count = ndimage.label(seen & ~patient[index])
        # Pixels beside the skin are partly tissue.
        clear = ~dilate(patient[index], 1)
        owner, values = labels[clear], hu[index][clear]
        size, dense, air = (
            np.bincount(owner, weights, count + 1)
            for weights in (None, values > USUAL_LUNG_HU, values < OPEN_AIR_HU)
        )
        is_lung = (dense > 0.5 * size) & (air < 0.15 * size)
        is_lung[0] = False
        if is_lung.any():
            rim = np.argwhere(patient[index] & ~erode(np.pad(patient[index], 1), 1)[1:-1, 1:-1])
            hull = shapely.MultiPoint(rim).convex_hull
            in_hollow[index][clear] = shapely.contains_xy(hull, *np.nonzero(clear))
            lungs[index] = is_lung[labels]
    if not lungs.any():
        return lungs
    # In 3D, since on some slices a lung has nothing but a convex heart beside it.
    labels, count = ndimage.label(lungs)
    size, hollow = (np.bincount(labels[m], minlength=count + 1) for m in (lungs, lungs & in_hollow))
    return dilate((hollow > 0.05 * size)[labels], 2)
