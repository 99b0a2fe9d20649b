"""The click editor."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiace_node.editing.gesture import outline_after, standing
from aiace_node.editing.marks import Mark, gestures, points, surviving
from aiace_node.editing.pins import is_met, pin
from aiace_node.editing.request import Click, EditError, Spread
from aiace_node.editing.splice import answer_field, splice
from aiace_node.editing.window import Plane, View, view_of_clicks, view_of_neighbour
from aiace_node.errors import InputError
from aiace_node.geometry.distance import Field, signed_distance
from aiace_node.geometry.image import SAME_SLICE_MM, Grid
from aiace_node.geometry.structure import Contours, Polygon
from aiace_node.geometry.trace import trace_slice
from aiace_node.models.engine import Engine
from aiace_node.models.manifest import EditorManifest
from aiace_node.models.store import StoredModel

ReadSlice = Callable[[int], NDArray[Any]]

_SETTLED_PIXELS = 0.5
"""Spreading stops at the first slice that would move less than this."""


def spread_mm(moved_mm: float) -> float:
    """How far along z an edit that moved the outline this much can carry."""
    return min(12 + 2.5 * moved_mm, 40)


class Editor:
    """Holds no state between edits, so threads can share it."""

    def __init__(self, model: StoredModel) -> None:
        if not isinstance(model.manifest, EditorManifest):
            raise InputError(f"{model.name} is a segmentation model; choose a click editor")
        self.version = model.version
        self._manifest = model.manifest
        self._engine = Engine(model)
        self.device_name = self._engine.device.name
        # The first pass loads kernels; nobody's first click should wait for that.
        grid = Grid((0, 0), (1, 1), 32, 32, np.zeros(1))
        self.edit(grid, lambda _: np.zeros((32, 32), np.int16), {}, [Click((16, 16, 0))])

    def edit(
        self,
        grid: Grid,
        read_slice: ReadSlice,
        contours: Contours,
        clicks: Sequence[Click],
        new_clicks: int = 1,
        spread: Spread | None = None,
    ) -> dict[float, list[Polygon]]:
        """The clicked slice and any others that changed, by z."""
        if not 1 <= new_clicks <= len(clicks):
            raise EditError("new_clicks", f"it must be from 1 to {len(clicks)}, the clicks sent")
        clicked = _clicked_slice(grid, clicks)
        outlines = _by_slice(grid, contours)
        paths = _paths(grid, clicked, spread) if spread else []
        marks = [Mark(click.point_mm[:2], click.kind) for click in clicks]
        earlier, hu = marks[:-new_clicks], read_slice(clicked)
        changed = {clicked: outlines.get(clicked, [])}

        for new in gestures(marks[-new_clicks:]):
            plane = Plane(grid, hu, changed[clicked])
            earlier = standing(plane, earlier, new)
            if all(is_met(plane.polygons, mark, plane.pixel_mm) for mark in new):
                pins = points(surviving([*earlier, *new], plane.pixel_mm), "boundary")
                changed[clicked] = pin(plane.polygons, pins, plane.pixel_mm)
            else:
                view = view_of_clicks(plane, earlier, new, self._manifest)
                changed[clicked] = outline_after(plane, earlier, new, view, self._ask(view))
                for path in paths:
                    changed |= self._carry(grid, read_slice, outlines | changed, path, view)
            earlier += new
        return {float(grid.z_mm[index]): changed[index] for index in sorted(changed)}

    def _carry(
        self,
        grid: Grid,
        read_slice: ReadSlice,
        outlines: dict[int, list[Polygon]],
        path: Sequence[int],
        view: View,
    ) -> dict[int, list[Polygon]]:
        """Hand the edit on from `path[0]`, slice to slice, each moving less than the last may."""
        window, changed = view.window, {}
        after = signed_distance(outlines[path[0]], window)
        moved = _largest_move(view.before, after)
        extent_mm = spread_mm(moved * window.spacing_mm[0])
        for index in path[1:]:
            limit = moved * (1 - ((grid.z_mm[index] - grid.z_mm[path[0]]) / extent_mm) ** 2)
            if limit <= 0:
                break
            plane = Plane(grid, read_slice(index), outlines.get(index, []))
            if not plane.polygons and (view.before > 0).any():
                break  # The structure ends here, and the edit was not about its end.
            last = after - view.before
            view = view_of_neighbour(plane, view, after, self._manifest)
            answer = answer_field(view, self._ask(view), grid)
            # Only the edit is carried: the same way as on the last slice, and no further.
            wanted = signed_distance(trace_slice(answer, window), window) - view.before
            after = view.before + wanted.clip(np.minimum(last, 0), np.maximum(last, 0))
            moves_mm = _largest_move(view.before, after) * window.spacing_mm[0]
            if moves_mm < _SETTLED_PIXELS * plane.pixel_mm:
                break
            field = view.before + (after - view.before).clip(-limit, limit)
            changed[index] = splice(plane.polygons, window, field if plane.polygons else answer)
        return changed

    def _ask(self, view: View) -> Field:
        return self._engine.run(view.inputs[None])[0, 0].float().cpu().numpy()


def _largest_move(before: Field, after: Field) -> float:
    flipped = (before > 0) != (after > 0)
    return float(np.abs(after - before)[flipped].max(initial=0))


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


def _paths(grid: Grid, clicked: int, spread: Spread) -> list[list[int]]:
    """From the clicked slice, down and up as far as the range goes and no lock is met."""
    low_mm, high_mm = sorted(spread.z_range_mm)
    free = (grid.z_mm >= low_mm - SAME_SLICE_MM) & (grid.z_mm <= high_mm + SAME_SLICE_MM)
    if not free[clicked]:
        raise EditError("spread.z_range", "it must include the clicked slice")
    free[[_slice_at(grid, z_mm, "spread.locked_z") for z_mm in spread.locked_z_mm]] = False
    ways = (range(clicked - 1, -1, -1), range(clicked + 1, len(free)))
    return [[clicked, *takewhile(lambda index: free[index], way)] for way in ways]


def _slice_at(grid: Grid, z_mm: float, field: str) -> int:
    index = grid.slice_at(z_mm)
    if index is None:
        nearest_mm = grid.z_mm[grid.nearest_slice(z_mm)]
        raise EditError(field, f"z = {z_mm:g} mm is on no slice; the nearest is {nearest_mm:g} mm")
    return index
