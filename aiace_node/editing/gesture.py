"""One click or stroke on one slice: what still counts before it, and the outline after it."""

from collections.abc import Sequence

import numpy as np

from aiace_node.editing.marks import Mark, points, surviving
from aiace_node.editing.pins import ON_OUTLINE_PIXELS, contains, is_met, obey, pin
from aiace_node.editing.splice import answer_field, splice
from aiace_node.editing.window import Plane, View
from aiace_node.geometry.distance import Field
from aiace_node.geometry.region import nearest_on_outline, to_region
from aiace_node.geometry.structure import Polygon


def standing(plane: Plane, earlier: Sequence[Mark], new: Sequence[Mark]) -> list[Mark]:
    """The earlier marks that still count once `new` is made.

    Requests hold no state, so the outline itself tells what a later mark of the opposite sense has
    undone: an inside or outside mark that is no longer true, and a boundary mark that an inside or
    outside mark has left without an outline.
    """
    alive = set(surviving([*earlier, *new], plane.pixel_mm)) - set(new)
    apart_mm = nearest_on_outline(plane.polygons, points(earlier))[0]
    last_area_mark = max((i for i, m in enumerate(earlier) if m.kind != "boundary"), default=-1)
    kept = []
    for index, mark in enumerate(earlier):
        if mark.kind == "boundary":
            holds = index > last_area_mark or apart_mm[index] <= ON_OUTLINE_PIXELS * plane.pixel_mm
        else:
            holds = is_met(plane.polygons, mark, plane.pixel_mm)
        if holds and mark in alive:
            kept.append(mark)
    return kept


def outline_after(
    plane: Plane, earlier: Sequence[Mark], new: Sequence[Mark], view: View, logits: Field
) -> list[Polygon]:
    """The network's answer, made to obey the marks."""
    polygons = splice(plane.polygons, view.window, answer_field(view, logits, plane.grid))
    if new[0].kind == "boundary":
        pins = points(surviving([*earlier, *new], plane.pixel_mm), "boundary")
        return pin(polygons, pins, plane.pixel_mm)
    (mark,) = new
    gone = _vanished(plane.polygons, polygons, mark)
    pins = points(earlier, "boundary")
    pins = pins[nearest_on_outline(gone, pins)[0] > ON_OUTLINE_PIXELS * plane.pixel_mm]
    # The dot keeps clear of every pin, since one that near has been replaced.
    return obey(pin(polygons, pins, plane.pixel_mm), mark, plane.pixel_mm)


def _vanished(before: Sequence[Polygon], after: Sequence[Polygon], mark: Mark) -> list[Polygon]:
    """The island that an outside mark removed whole, or the hole that an inside mark filled."""
    around = [polygon for polygon in before if contains([polygon], np.array(mark.xy_mm))]
    if not around:
        return []
    innermost = min(around, key=lambda polygon: to_region([polygon]).area)
    area = to_region([innermost])
    filled = (area & to_region(after)).area / area.area if area.area else 0.0
    return [innermost] if (filled < 0.01 if mark.kind == "outside" else filled > 0.99) else []
