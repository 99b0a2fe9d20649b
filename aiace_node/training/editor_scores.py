"""Scores of the click editor, beside inside/outside clicks and a drag with no network."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np
import torch

from aiace_node.editing.editor import Editor
from aiace_node.editing.marks import Mark
from aiace_node.editing.pins import contains, drag, obey, pin
from aiace_node.editing.request import Click, Spread
from aiace_node.errors import InputError
from aiace_node.geometry.distance import signed_distance
from aiace_node.geometry.image import Image
from aiace_node.geometry.measure import occupied_box
from aiace_node.geometry.metrics import dice
from aiace_node.geometry.region import nearest_on_outline
from aiace_node.geometry.structure import Contours
from aiace_node.geometry.trace import trace, trace_slice
from aiace_node.training.distortion import distort
from aiace_node.training.protocol import FEWEST_PIXELS, Edit, Trial, scored_slices, try_slice
from aiace_node.training.significance import paired_p

ALL = "all"
JITTER_MM = 0.7
"""The standard deviation of a hand's miss, along x and along y."""
START_DICE = 0.75
_MOST_DRAWS = 30
_MARGIN_PIXELS = 40


@dataclass(frozen=True)
class Task:
    organ: str
    ct: Image
    truth: Image
    start: Contours


def score_editor(editor: Editor, tasks: Iterable[Task]) -> dict[str, Any]:
    """{"methods": {method: {organ: summary}}, "p_values": {hand: {measure: p}}}."""
    trials: dict[str, dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    hands = {"ideal": 0.0, "jittered": JITTER_MM}
    for task in tasks:
        network = editing_with(editor, task.ct)
        methods = {"boundary": network, "inside/outside": network, "drag": dragging(task.ct)}
        for (hand, jitter_mm), (method, edit) in product(hands.items(), methods.items()):
            for index in scored_slices(task.truth):
                by_area = method == "inside/outside"
                trial = try_slice(edit, task.truth, task.start, index, by_area, jitter_mm)
                for organ in (ALL, task.organ):
                    trials[f"{method}, {hand}"][organ].append(trial)
    if not trials:
        raise InputError(f"no structure has both a start and a slice of {FEWEST_PIXELS} pixels")
    return {
        "methods": {
            method: {organ: summarise(some) for organ, some in by_organ.items()}
            for method, by_organ in trials.items()
        },
        "p_values": {
            hand: _compare(trials[f"boundary, {hand}"][ALL], trials[f"inside/outside, {hand}"][ALL])
            for hand in hands
        },
    }


def summarise(trials: Sequence[Trial]) -> dict[str, Any]:
    """Means over slices. An empty contour has no HD95: it is counted, and left out of that mean."""
    errors_mm = np.ma.masked_invalid([trial.hd95_mm for trial in trials])
    return {
        "slices": len(trials),
        "dice": np.mean([trial.dice for trial in trials], axis=0).tolist(),
        "hd95_mm": errors_mm.mean(axis=0).tolist(),
        "empty": (len(trials) - errors_mm.count(axis=0)).tolist(),
        "clicks": fmean(trial.clicks for trial in trials),
        "failed": fmean(trial.failed for trial in trials),
    }


def editing_with(editor: Editor, ct: Image) -> Edit:
    return lambda contours, clicks, spread: editor.edit(
        ct.grid, ct.voxels.__getitem__, contours, clicks, spread=spread
    )


def dragging(ct: Image) -> Edit:
    """What a planning system's nudge tool does: pull the nearest outline to the click."""
    pixel_mm = min(ct.grid.spacing_mm)

    def edit(contours: Contours, clicks: Sequence[Click], _: Spread | None) -> Contours:
        (x_mm, y_mm, z_mm), kind = clicks[-1].point_mm, clicks[-1].kind
        polygons, point = contours.get(z_mm, []), np.array([x_mm, y_mm])
        if kind != "boundary":  # A stray island or hole: delete it.
            others = [polygon for polygon in polygons if not contains([polygon], point)]
            return {
                z_mm: others
                if kind == "outside"
                else obey(polygons, Mark((x_mm, y_mm), kind), pixel_mm)
            }
        if not polygons:
            return {z_mm: pin([], point[None], pixel_mm)}
        (gap_mm,), (start,) = nearest_on_outline(polygons, point[None])
        earlier = np.array([click.point_mm[:2] for click in clicks[:-1]]).reshape(-1, 2)
        apart_mm, held = nearest_on_outline(polygons, earlier)
        return {z_mm: drag(polygons, start, point, 8 + 3 * gap_mm, held[apart_mm < pixel_mm / 2])}

    return edit


def distorted(truth: Image, seed: str) -> Contours:
    """A wrong start for a structure that has none. The same seed gives the same start."""
    box = occupied_box(truth.voxels, _MARGIN_PIXELS)
    if box is None:
        return {}
    drawn = np.flatnonzero(truth.voxels.any(axis=(1, 2)))
    part = truth.crop((slice(drawn[0], drawn[-1] + 1), *box[1:]))
    depth = np.stack(
        [signed_distance(trace_slice(plane, part.grid), part.grid) for plane in part.voxels]
    )
    rng, best = np.random.default_rng(zlib.crc32(seed.encode())), (np.inf, part.voxels)
    # Left to chance, one structure would start all but right and the next beside itself.
    for _ in range(_MOST_DRAWS):
        wrong = distort(torch.from_numpy(depth), rng).numpy() > 0
        off = abs(fmean(map(dice, wrong, part.voxels)) - START_DICE)
        best = min(best, (off, wrong), key=lambda draw: draw[0])
        if off < 0.02:
            break
    return trace(Image(best[1], part.grid))


def _compare(first: Sequence[Trial], second: Sequence[Trial]) -> dict[str, float]:
    """Slice paired with slice, after the last scored click."""
    measures: dict[str, Callable[[Trial], float]] = {
        "dice": lambda trial: trial.dice[-1],
        "hd95_mm": lambda trial: min(trial.hd95_mm[-1], 1e3),
        "clicks": lambda trial: trial.clicks,
    }
    return {name: paired_p([*map(of, first)], [*map(of, second)]) for name, of in measures.items()}
