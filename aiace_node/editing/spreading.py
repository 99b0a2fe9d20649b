"""An edit in 3D: handed on from slice to slice, and fading with distance."""

from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from aiace_node.editing.pieces import lost_pieces, with_lost_pieces
from aiace_node.editing.splice import answer_field, splice
from aiace_node.editing.window import Gesture, Handover, View, view_of_neighbour
from aiace_node.geometry.distance import Field, signed_distance
from aiace_node.geometry.structure import Polygon
from aiace_node.geometry.trace import trace_slice
from aiace_node.models.manifest import EditorManifest

_SETTLED_PIXELS = 0.5
"""Spreading stops at the first slice that would move less than this."""


def spread_mm(moved_mm: float) -> float:
    """How far along z an edit that moved the outline this much can carry."""
    return min(12 + 2.5 * moved_mm, 40)


def carry(
    clicked: View,
    gesture: Gesture,
    outlines: Mapping[int, Sequence[Polygon]],
    path: Sequence[int],
    locked: Collection[int],
    manifest: EditorManifest,
) -> Generator[View, Field, dict[int, list[Polygon]]]:
    """Along `path`, which leads away from the clicked slice; `outlines` has that slice edited.

    Yields what the network is to see, is sent its logits, and returns the slices that changed.
    """
    start, changed = clicked.plane, {}
    before, after = start.polygons, outlines[start.index]
    moved_mm = _largest_move_mm(clicked, signed_distance(after, clicked.window))
    for index in path:
        plane = replace(start, index=index, polygons=outlines.get(index, []))
        carried_mm = plane.z_mm - start.z_mm
        limit_mm = moved_mm * (1 - (carried_mm / spread_mm(moved_mm)) ** 2)
        # An edit within the structure does not lengthen it, and a new end leaves the rest alone.
        if limit_mm <= 0 or bool(before) != bool(plane.polygons):
            break
        ahead = index + int(np.sign(carried_mm))
        last = Handover(before, after, carried_mm, outlines.get(ahead, []), ahead in locked)
        view = view_of_neighbour(plane, gesture, last, manifest)
        field = answer_field(view, (yield view), gesture.new[0].kind)
        wanted = signed_distance(trace_slice(field, view.window), view.window)
        wanted_mm = _largest_move_mm(view, wanted)
        if wanted_mm < _SETTLED_PIXELS * plane.pixel_mm:
            break
        if plane.polygons and wanted_mm > limit_mm:
            limit = limit_mm / view.window.spacing_mm[0]
            field = view.before + (wanted - view.before).clip(-limit, limit)
        polygons = splice(plane.polygons, view.window, field)
        changed[index] = with_lost_pieces(view, polygons, lost_pieces(before, after, view.window))
        before, after = plane.polygons, changed[index]
    return changed


def _largest_move_mm(view: View, after: Field) -> float:
    """The thickness of what was added or removed, which also suits a piece that came or went."""
    flipped = (view.before > 0) != (after > 0)
    depth = np.minimum(np.abs(after), np.abs(view.before))
    pixels = np.minimum(np.abs(after - view.before), 2 * depth + 1)[flipped]
    return float(pixels.max(initial=0)) * view.window.spacing_mm[0]
