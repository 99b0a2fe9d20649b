"""A case as a planning system holds it, in millimetres, and what a plugin did to it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from skimage.measure import points_in_poly

from aiace_node.resources import bundled

PLUGINS = bundled("routing_rules").parent / "plugins"
ORIGIN_MM = (-20.0, 100.0)
ROWS, COLUMNS = 48, 64


@dataclass
class Roi:
    name: str
    loops: list
    approved: bool = False
    locked: bool = False


@dataclass
class Scenario:
    url: str
    token: str
    patient_id: str
    series_uid: str
    frame_uid: str
    z_mm: list
    """In the order of the image's planes: descending if it is feet first."""
    rois: list = field(default_factory=list)
    user: str = "CLINIC\\planner"


class Outcome(NamedTuple):
    message: str
    written: dict
    """For each structure that was written to: {z: mask} as it then stands."""


def box(left, top, right, bottom, z):
    """The outline of columns left..right-1 and rows top..bottom-1."""
    x0, y0 = ORIGIN_MM[0] - 0.5, ORIGIN_MM[1] - 0.5
    corners = (left, top), (right, top), (right, bottom), (left, bottom)
    return [[x0 + column, y0 + row, z] for column, row in corners]


def filled(loop):
    centres = np.indices((ROWS, COLUMNS))[::-1].reshape(2, -1).T + ORIGIN_MM
    return points_in_poly(centres, np.array(loop)[:, :2]).reshape(ROWS, COLUMNS)


def masks_of(loops):
    """Nested loops are holes."""
    masks = {}
    for loop in loops:
        z = round(loop[0][2], 3)
        masks[z] = masks.get(z, False) ^ filled(loop)
    return masks
