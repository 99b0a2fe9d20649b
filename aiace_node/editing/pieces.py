"""Whole pieces of a structure: a click on one side of a jaw must not erase the other."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from aiace_node.editing.window import View
from aiace_node.geometry.image import Floats, Grid
from aiace_node.geometry.region import Region, change_within, to_region
from aiace_node.geometry.structure import Polygon

_LOST = 0.3
"""A piece is lost when less than this share of it is in the new outline, or has moved beside it."""
_BESIDE_PIXELS = 2
_SPECK = 0.25
"""Of the largest piece's area, within the window."""


def lost_pieces(before: Sequence[Polygon], after: Sequence[Polygon], window: Grid) -> Region:
    """Those that are no specks."""
    old, new = to_region(before), to_region(after)
    pieces = shapely.get_parts(old)
    corners = window.to_mm([(0, 0), (window.columns, window.rows)])
    areas = shapely.area(shapely.intersection(pieces, shapely.box(*corners.ravel())))
    pieces = pieces[areas > _SPECK * areas.max(initial=0)]
    pieces = pieces[_share_within(pieces, new) < _LOST]
    if len(pieces):
        moved = (new - old).buffer(-window.spacing_mm[0] / 4, 1)
        beside = moved.buffer(_BESIDE_PIXELS * window.spacing_mm[0], 2)
        pieces = pieces[_share_within(pieces, new | beside) < _LOST]
    return shapely.MultiPolygon(list(pieces))


def with_lost_pieces(view: View, after: list[Polygon], rejected: Region) -> list[Polygon]:
    """Put back what `after` has lost of the view's outline, unless it touches `rejected`."""
    lost = shapely.get_parts(lost_pieces(view.plane.polygons, after, view.window))
    back = shapely.MultiPolygon(list(lost[~shapely.intersects(lost, rejected)]))
    return after if back.is_empty else change_within(after, back, lambda region: region | back)


def _share_within(pieces: NDArray[np.object_], region: Region) -> Floats:
    return np.asarray(shapely.area(shapely.intersection(pieces, region)) / shapely.area(pieces))
