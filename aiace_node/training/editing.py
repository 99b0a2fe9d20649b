"""The lesson for the click editor: simulated editing, round after round, on its own output."""

from collections import deque
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from aiace_node.editing.pins import is_met
from aiace_node.editing.request import Click, Spread
from aiace_node.editing.steps import edit_steps
from aiace_node.editing.window import View
from aiace_node.errors import InputError
from aiace_node.geometry.distance import Field, signed_distance
from aiace_node.geometry.structure import Polygon
from aiace_node.models.manifest import EditorManifest
from aiace_node.models.segmenter import Segmenter
from aiace_node.models.store import StoredModel
from aiace_node.training.clicks import Clinician, click_at, jitter
from aiace_node.training.loop import Forward, Plan
from aiace_node.training.scenes import Library, Scene

_DESIGN = EditorManifest(
    version="",
    widths=(32, 48, 80, 128, 128),
    windows_hu=((-1000, 1500), (-200, 300), (-40, 120)),
    window_pixels=64,
)
_BATCH = 8
"""Of windows of one size."""
_REPEATS, _REMEMBERED = 2, 400
"""Simulating a batch takes as long as learning from it, so each step also repeats recent ones."""
_DESKS = 256
"""Edits under way at once; taking them in turn keeps successive batches unalike."""

Task = tuple[View, Sequence[Polygon]]
"""What the network is to see, and the true outline."""
Practice = Generator[Task, Field, None]
"""Is sent the network's logits."""


class _Batch(NamedTuple):
    """Each is (window, channel, row, column)."""

    inputs: Tensor
    priors: Tensor
    truths: Tensor
    weights: Tensor


def plan_editor(
    folders: Sequence[Path], base: StoredModel | None, starts: StoredModel | None, version: str
) -> Plan:
    """`starts` is a segmentation model, whose own mistakes are then among those practised on."""
    design = base.manifest if base else _DESIGN
    if not isinstance(design, EditorManifest):
        raise InputError("--from: with --editor, it must be a click editor")
    manifest = design.model_copy(update={"version": version})
    library = Library(folders, Segmenter(starts) if starts else None)
    waiting: list[tuple[Practice, Task]] = []
    recent: deque[_Batch] = deque(maxlen=_REMEMBERED)

    def take(rng: np.random.Generator) -> list[tuple[Practice, Task]]:
        while len(waiting) < _DESKS:
            desk = _practise(library, manifest, rng.spawn(1)[0])
            waiting.append((desk, next(desk)))
        sizes = np.array([view.window.rows for _, (view, _) in waiting])
        size = rng.choice(sizes[np.bincount(sizes)[sizes] >= _BATCH])
        chosen = rng.choice(np.flatnonzero(sizes == size), _BATCH, replace=False)
        return [waiting.pop(index) for index in sorted(chosen, reverse=True)]

    def lesson(forward: Forward, rng: np.random.Generator) -> Tensor:
        desks, tasks = zip(*take(rng), strict=True)
        recent.append(fresh := _batch(tasks))
        answers = forward(fresh.inputs.float())
        for desk, answer in zip(desks, answers[:, 0].detach().cpu().numpy(), strict=True):
            waiting.append((desk, desk.send(answer)))
        loss = _loss(answers, fresh)
        for index in rng.integers(len(recent), size=_REPEATS):
            recent[index] = mirrored = _Batch(*(part.flip(-1) for part in recent[index]))
            loss = loss + _loss(forward(mirrored.inputs.float()), mirrored)
        return loss / (1 + _REPEATS)

    return Plan(manifest, lesson, base is not None)


def _batch(tasks: Sequence[Task]) -> _Batch:
    def stacked(fields: Iterable[NDArray[Any]]) -> Tensor:
        return torch.from_numpy(np.stack(list(fields)))[:, None].float()

    views = [view for view, _ in tasks]
    depth = stacked(signed_distance(true, view.window) for view, true in tasks)
    pixel_mm = stacked(np.full((1, 1), view.window.spacing_mm[0]) for view in views)
    clicks = stacked(view.anchors & (view.anchors.sum() < 200) for view in views)
    # A clinician sees a miss beside a click, and a miss far from the truth, before any other.
    weights = 1 + 12 * F.avg_pool2d(clicks, 7, 1, 3).clamp(max=0.3)
    weights += 0.25 * (depth.abs() * pixel_mm - 1).clamp(0, 10)
    inputs = torch.stack([view.inputs for view in views]).half()
    return _Batch(inputs, stacked(v.prior for v in views), (depth + 0.5).clamp(0, 1), weights)


def _loss(answers: Tensor, batch: _Batch) -> Tensor:
    priors, truths, weights = (part.to(answers) for part in batch[1:])
    logits, axes = answers + priors, (1, 2, 3)
    chance = logits.sigmoid()
    dice = (2 * (chance * truths).sum(axes) + 20) / ((chance + truths).sum(axes) + 20)
    return 4 * F.binary_cross_entropy_with_logits(logits, truths, weights) + (1 - dice).mean()


def _practise(library: Library, manifest: EditorManifest, rng: np.random.Generator) -> Practice:
    while True:
        if rng.random() < 0.17:
            scene = library.draw(9, rng)
            order = rng.choice(9, 4, p=np.array([1, 2, 3, 4, 4, 4, 3, 2, 1]) / 24)
            yield from _edit(scene, order.tolist(), True, manifest, rng)
        else:
            scene = library.draw(4, rng)
            rounds = rng.choice([2, 3, 4, 5, 8], 2, p=[0.15, 0.35, 0.25, 0.15, 0.1])
            yield from _edit(scene, np.repeat([1, 2], rounds).tolist(), False, manifest, rng)


def _edit(
    scene: Scene,
    order: Sequence[int],
    spreads: bool,
    manifest: EditorManifest,
    rng: np.random.Generator,
) -> Practice:
    """One gesture on each of the slices in `order`. Spreading leaves alone those clicked on."""
    grid, heights_mm = scene.grid, scene.grid.z_mm.tolist()
    contours = {z: p for z, p in zip(heights_mm, scene.start, strict=True) if rng.random() < 0.98}
    clinicians = [Clinician(grid, truth) for truth in scene.truth]
    by_area, sigma_mm = rng.random() < 0.08, max(rng.uniform(-0.5, 0.8), 0)
    clicks: dict[float, list[Click]] = {}
    for index in order:
        z_mm, clinician = heights_mm[index], clinicians[index]
        polygons = contours.get(z_mm, [])
        choose = (
            clinician.area_click if by_area or rng.random() < 0.03 else clinician.boundary_click
        )
        mark = choose(polygons, rng if rng.random() < 0.3 else None)
        if mark and is_met(polygons, mark, grid.spacing_mm[0]) and rng.random() < 0.2:
            mark = clinician.area_click(polygons)
        elif clinician.truth and rng.random() < 0.02:  # People also click on what is right.
            mark = clinician.boundary_click([], rng)
        if mark is None:
            continue
        new = [mark]
        if mark.kind == "boundary" and rng.random() < 0.03:
            new = clinician.stroke(mark, rng.uniform(5, 60))
        spread = Spread((0, heights_mm[-1]), tuple(clicks)) if spreads else None
        here = clicks.setdefault(z_mm, [])
        here += [click_at(jitter(mark, sigma_mm, rng), z_mm, grid) for mark in new]
        zoom = np.exp(rng.normal(0, 0.12))
        steps = edit_steps(
            manifest, grid, scene.hu.__getitem__, contours, here, len(new), spread, zoom
        )
        try:
            view = next(steps)
            while True:
                view = steps.send((yield view, scene.truth[view.plane.index]))
        except StopIteration as end:
            contours |= end.value
