"""One click or stroke on one slice: what still counts before it, and the outline after it."""

from collections.abc import Sequence

import numpy as np
import shapely

from aiace_node.editing.marks import Mark, are_close, points, surviving
from aiace_node.editing.nudge import nudge
from aiace_node.editing.pieces import with_lost_pieces
from aiace_node.editing.pins import ON_OUTLINE_PIXELS, contains, is_met, obey, pin
from aiace_node.editing.plane import Plane
from aiace_node.editing.splice import answer_field, splice
from aiace_node.editing.window import Gesture, View
from aiace_node.geometry.distance import Field
from aiace_node.geometry.region import nearest_on_outline, to_region
from aiace_node.geometry.structure import Polygon


def standing(plane: Plane, earlier: Sequence[Mark], new: Sequence[Mark]) -> list[Mark]:
    """The earlier marks that still count once `new` is made.

    Requests hold no state, so the outline itself tells what a later mark has undone: an inside or
    outside mark that is no longer true, and a boundary mark that has lost its outline to a close
    mark or to one of another kind.
    """
    alive = set(surviving([*earlier, *new], plane.pixel_mm)) - set(new)
    xy_mm = points(earlier)
    on_outline = nearest_on_outline(plane.polygons, xy_mm)[0] <= ON_OUTLINE_PIXELS * plane.pixel_mm

    def holds(index: int) -> bool:
        if earlier[index].kind != "boundary":
            return is_met(plane.polygons, earlier[index], plane.pixel_mm)
        later = slice(index + 1, None)
        return bool(on_outline[index]) or (
            all(mark.kind == "boundary" for mark in earlier[later])
            and not are_close(xy_mm[later], xy_mm[index], plane.pixel_mm).any()
        )

    return [mark for index, mark in enumerate(earlier) if mark in alive and holds(index)]


def outline_after(gesture: Gesture, view: View, logits: Field) -> list[Polygon]:
    """The network's answer, made to obey the marks."""
    plane, earlier, new = view.plane, gesture.earlier, gesture.new
    polygons = splice(plane.polygons, view.window, answer_field(view, logits, new[0].kind))
    if len(plane.polygons) > 1:  # The piece that is clicked on may go anywhere, or go.
        pieces = shapely.get_parts(to_region(plane.polygons))
        clicks = shapely.MultiPoint(points(new))
        nearest = min(pieces, key=clicks.distance, default=clicks)
        polygons = with_lost_pieces(view, polygons, nearest)
    if new[0].kind == "boundary":
        pins = points(surviving([*earlier, *new], plane.pixel_mm), "boundary")
        polygons = pin(polygons, pins, plane.pixel_mm, gesture.reach)
        if gesture.is_on_outline:
            return nudge(plane.polygons, polygons, pins, plane.pixel_mm, gesture.reach)
        return polygons
    (mark,) = new
    gone = _vanished(plane.polygons, polygons, mark)
    pins = points(earlier, "boundary")
    pins = pins[nearest_on_outline(gone, pins)[0] > ON_OUTLINE_PIXELS * plane.pixel_mm]
    # The dot keeps clear of every pin, since one that near has been replaced.
    return obey(pin(polygons, pins, plane.pixel_mm, gesture.reach), mark, plane.pixel_mm)


def _vanished(before: Sequence[Polygon], after: Sequence[Polygon], mark: Mark) -> list[Polygon]:
    """The island that an outside mark removed whole, or the hole that an inside mark filled."""
    around = [polygon for polygon in before if contains([polygon], np.array(mark.xy_mm))]
    if not around:
        return []
    innermost = min(around, key=lambda polygon: to_region([polygon]).area)
    area = to_region([innermost])
    filled = (area & to_region(after)).area / area.area if area.area else 0.0
    return [innermost] if (filled < 0.01 if mark.kind == "outside" else filled > 0.99) else []
