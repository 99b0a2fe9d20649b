"""A whole edit, with the network left out, so that training practises what the editor does."""

from collections.abc import Collection, Generator, Sequence
from itertools import takewhile

from aiace_node.editing.gesture import outline_after, standing
from aiace_node.editing.marks import Mark, gestures, points, surviving
from aiace_node.editing.pins import is_met, pin
from aiace_node.editing.plane import Plane, ReadSlice
from aiace_node.editing.request import Click, EditError, Spread
from aiace_node.editing.spreading import carry
from aiace_node.editing.window import Gesture, View, view_of_gesture
from aiace_node.geometry.distance import Field
from aiace_node.geometry.image import SAME_SLICE_MM, Grid
from aiace_node.geometry.structure import Contours, Polygon
from aiace_node.models.manifest import EditorManifest


def edit_steps(
    manifest: EditorManifest,
    grid: Grid,
    read_slice: ReadSlice,
    contours: Contours,
    clicks: Sequence[Click],
    new_clicks: int,
    spread: Spread | None,
    zoom: float = 1.0,
) -> Generator[View, Field, dict[float, list[Polygon]]]:
    """Yields what the network is to see, is sent its logits, and returns the changed slices."""
    if not 1 <= new_clicks <= len(clicks):
        raise EditError("new_clicks", f"it must be from 1 to {len(clicks)}, the clicks sent")
    clicked = _clicked_slice(grid, clicks)
    outlines = _by_slice(grid, contours)
    locked = {_slice_at(grid, z, "spread.locked_z") for z in spread.locked_z_mm} if spread else ()
    paths = _paths(grid, clicked, spread, locked) if spread else []
    marks = [Mark(click.point_mm[:2], click.kind) for click in clicks]
    earlier = marks[:-new_clicks]
    changed = {clicked: outlines.get(clicked, [])}

    for new in gestures(marks[-new_clicks:]):
        plane = Plane(grid, read_slice, clicked, changed[clicked])
        earlier = standing(plane, earlier, new)
        if new[0].kind != "boundary" and is_met(plane.polygons, new[0], plane.pixel_mm):
            pins = points(surviving([*earlier, *new], plane.pixel_mm), "boundary")
            changed[clicked] = pin(plane.polygons, pins, plane.pixel_mm)
        else:
            gesture = Gesture.on(plane, earlier, new, zoom)
            view = view_of_gesture(plane, gesture, manifest)
            changed[clicked] = outline_after(gesture, view, (yield view))
            for path in [] if gesture.is_on_outline else paths:
                now = outlines | changed
                changed |= yield from carry(view, gesture, now, path, locked, manifest)
        earlier = [*earlier, *new]
    return {float(grid.z_mm[index]): changed[index] for index in sorted(changed)}


def _clicked_slice(grid: Grid, clicks: Sequence[Click]) -> int:
    slices = []
    for number, click in enumerate(clicks):
        field, (x, y, z) = f"clicks.{number}.point", click.point_mm
        column, row = grid.to_pixels((x, y))
        if not (-0.5 <= column <= grid.columns - 0.5 and -0.5 <= row <= grid.rows - 0.5):
            raise EditError(field, f"x = {x:g}, y = {y:g} mm is off the image")
        slices.append(_slice_at(grid, z, field))
        if slices[-1] != slices[0]:
            raise EditError(field, "it is on another slice; send the clicks of one slice only")
    return slices[0]


def _by_slice(grid: Grid, contours: Contours) -> dict[int, list[Polygon]]:
    outlines: dict[int, list[Polygon]] = {}
    for z_mm, polygons in contours.items():
        areas = [polygon for polygon in polygons if len(polygon) > 2]
        outlines.setdefault(_slice_at(grid, z_mm, "contours"), []).extend(areas)
    return outlines


def _paths(grid: Grid, clicked: int, spread: Spread, locked: Collection[int]) -> list[list[int]]:
    """From the clicked slice, down and up as far as the range goes and no lock is met."""
    low_mm, high_mm = sorted(spread.z_range_mm)
    free = (grid.z_mm >= low_mm - SAME_SLICE_MM) & (grid.z_mm <= high_mm + SAME_SLICE_MM)
    if not free[clicked]:
        raise EditError("spread.z_range", "it must include the clicked slice")
    free[list(locked)] = False
    ways = (range(clicked - 1, -1, -1), range(clicked + 1, len(free)))
    return [list(takewhile(lambda index: free[index], way)) for way in ways]


def _slice_at(grid: Grid, z_mm: float, field: str) -> int:
    index = grid.slice_at(z_mm)
    if index is None:
        nearest_mm = grid.z_mm[grid.nearest_slice(z_mm)]
        raise EditError(field, f"z = {z_mm:g} mm is on no slice; the nearest is {nearest_mm:g} mm")
    return index
