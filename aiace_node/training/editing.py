"""The lesson for the click editor: simulated editing, round after round, on its own output."""

from collections.abc import Generator, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aiace_node.editing.gesture import outline_after, standing
from aiace_node.editing.marks import Mark
from aiace_node.editing.pins import is_met
from aiace_node.editing.splice import answer_field
from aiace_node.editing.window import Plane, View, view_of_clicks, view_of_neighbour
from aiace_node.errors import InputError
from aiace_node.geometry.distance import Field, coverage, signed_distance
from aiace_node.geometry.structure import Polygon
from aiace_node.geometry.trace import trace_slice
from aiace_node.models.manifest import EditorManifest
from aiace_node.models.store import StoredModel
from aiace_node.training.clicks import Clinician, jitter
from aiace_node.training.loop import Forward, Lesson
from aiace_node.training.scenes import Library, Scene

_DESIGN = EditorManifest(
    version="",
    widths=(32, 48, 80, 128, 128),
    windows_hu=((-1000, 1500), (-200, 300), (-40, 120)),
    window_pixels=64,
)
_BATCH = 24
_DESKS = 8 * _BATCH
"""Edits under way at once; taking them in turn keeps successive batches unalike."""

Practice = Generator[tuple[View, Sequence[Polygon]], Field, None]
"""Yields what the network is to see and the true outline, and is sent the network's logits."""


def plan_editor(
    folders: Sequence[Path], base: StoredModel | None, version: str
) -> tuple[EditorManifest, Lesson]:
    design = base.manifest if base else _DESIGN
    if not isinstance(design, EditorManifest):
        raise InputError("--from: with --editor, it must be a click editor")
    manifest = design.model_copy(update={"version": version})
    library = Library(folders)
    waiting: list[tuple[Practice, tuple[View, Sequence[Polygon]]]] = []

    def lesson(forward: Forward, rng: np.random.Generator) -> Tensor:
        while len(waiting) < _DESKS:
            desk = _practise(library, manifest, rng.spawn(1)[0])
            waiting.append((desk, next(desk)))
        batch = [waiting.pop(rng.integers(len(waiting))) for _ in range(_BATCH)]
        desks, tasks = zip(*batch, strict=True)
        answers = forward(torch.stack([view.inputs for view, _ in tasks]))[:, 0]
        for desk, answer in zip(desks, answers.detach().cpu().numpy(), strict=True):
            waiting.append((desk, desk.send(answer)))
        priors = torch.from_numpy(np.stack([view.prior for view, _ in tasks]))
        truths = torch.from_numpy(np.stack([coverage(true, view.window) for view, true in tasks]))
        # A miss beside a click is the one that a clinician sees.
        clicked = torch.from_numpy(np.stack([view.anchors for view, _ in tasks])).to(answers)
        weights = 1 + 12 * F.avg_pool2d(clicked, 7, 1, 3).clamp(max=0.3)
        return _loss(answers + priors.to(answers), truths.to(answers), weights)

    return manifest, lesson


def _loss(logits: Tensor, truths: Tensor, weights: Tensor) -> Tensor:
    chance = logits.sigmoid()
    dice = (2 * (chance * truths).sum((1, 2)) + 20) / ((chance + truths).sum((1, 2)) + 20)
    return 5 * F.binary_cross_entropy_with_logits(logits, truths, weights) + (1 - dice).mean()


def _practise(library: Library, manifest: EditorManifest, rng: np.random.Generator) -> Practice:
    while True:
        scene = library.draw(int(rng.integers(2, 5)) if rng.random() < 0.3 else 1, rng)
        yield from _edit(scene, manifest, rng)


def _edit(scene: Scene, manifest: EditorManifest, rng: np.random.Generator) -> Practice:
    clinician = Clinician(scene.grid, scene.truth[0])
    polygons = scene.start[0] if rng.random() < 0.97 else []
    by_area, sigma_mm = rng.random() < 0.1, max(rng.uniform(-0.3, 0.8), 0)
    marks: list[Mark] = []
    carry_in_round = rng.integers(2)
    for round_ in range(rng.choice([2, 3, 4, 7])):
        choosing = rng if rng.random() < 0.4 else None
        click = clinician.area_click if by_area or rng.random() < 0.03 else clinician.boundary_click
        if (mark := click(polygons, choosing)) is None:
            return
        new = [mark]
        if mark.kind == "boundary" and rng.random() < 0.04:
            new = clinician.stroke(mark, rng.uniform(5, 60))
        new = [jitter(mark, sigma_mm, rng) for mark in new]
        plane = Plane(scene.grid, scene.hu[0].numpy(), polygons)
        if all(is_met(polygons, mark, plane.pixel_mm) for mark in new):
            return
        marks = standing(plane, marks, new)
        view = view_of_clicks(plane, marks, new, manifest, zoom=np.exp(rng.normal(0, 0.15)))
        logits = yield view, clinician.truth
        polygons = outline_after(plane, marks, new, view, logits)
        marks += new
        if round_ == carry_in_round:
            yield from _carry(scene, view, polygons, manifest)


def _carry(
    scene: Scene, view: View, edited: Sequence[Polygon], manifest: EditorManifest
) -> Practice:
    for hu, start, truth in zip(scene.hu[1:], scene.start[1:], scene.truth[1:], strict=True):
        after = signed_distance(edited, view.window)
        view = view_of_neighbour(Plane(scene.grid, hu.numpy(), start), view, after, manifest)
        logits = yield view, truth
        edited = trace_slice(answer_field(view, logits, scene.grid), view.window)
