"""Carries a case's adjustment onto a reference shape: rigid ICP, then locally affine ICP.

Points are matched in both directions, by position and normal together, and each match is weighted
by how well the normals agree. The locally affine step follows the idea of Feldmar and Ayache: an
affine map is fitted round each of a few nodes, and the maps are blended.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from aiace_node.geometry.image import Floats
from aiace_node.geometry.surface import Indices, Mesh
from aiace_node.qa.shapes import Sample, evenly

_FITTED_POINTS = 400
_NODES = 32
_RIGID_ROUNDS = 4
_REACH = (2.0, 1.0, 0.7, 0.5, 0.4, 0.35, 0.3, 0.3)
"""How far each node's affine map reaches in each round, in radii of the organ."""
_MAX_STRETCH = 3.0
_MAX_MISFIT = 0.12


@dataclass(frozen=True, eq=False)
class Registered:
    adjustment_mm: Floats
    """At each vertex of the reference."""
    misfit: float
    """The share of either surface that found no partner on the other, whichever is larger."""
    cost: float
    """Lowest for the reference that is most like the case: misfit, deformation and stretch."""

    @property
    def is_bad(self) -> bool:
        return self.misfit > _MAX_MISFIT


def register(reference: Mesh, case: Sample) -> Registered:
    fitted = evenly(reference.area_mm2, _FITTED_POINTS)
    theirs = evenly(np.ones(len(case.points_mm)), _FITTED_POINTS)
    target, target_normals = case.points_mm[theirs], case.normals[theirs]
    radius_mm = float(np.sqrt(target.var(axis=0).sum()))

    # Matching sizes first keeps a long cord from sliding along a short one.
    points = reference.vertices_mm - reference.vertices_mm[fitted].mean(axis=0)
    stretch = (target.std(axis=0) + 0.5) / (points[fitted].std(axis=0) + 0.5)
    allowed = stretch.clip(1 / _MAX_STRETCH, _MAX_STRETCH)
    points = points * allowed + target.mean(axis=0)
    normals = reference.normals / allowed
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    area_mm2 = reference.area_mm2.sum() * np.prod(allowed) ** (2 / 3)
    gap_mm = float(np.sqrt(area_mm2 / _FITTED_POINTS))

    def matches() -> tuple[Floats, Floats, Floats]:
        return _match(points[fitted], normals[fitted], target, target_normals, gap_mm)

    for _ in range(_RIGID_ROUNDS):
        rotation, shift = _fit_rigid(*matches())
        points, normals = points @ rotation + shift, normals @ rotation
    placed = points[fitted]
    nodes = _spread_out(placed)
    for reach in _REACH:
        centres = points[fitted[nodes]]
        points = points + _fit_local(*matches(), centres, reach * radius_mm, points)

    ours = np.hstack([points, Mesh(points, reference.faces).normals * gap_mm])
    cases = np.hstack([case.points_mm, case.normals * gap_mm])
    apart, nearest = map(np.asarray, KDTree(cases, balanced_tree=False).query(ours))
    back = np.asarray(KDTree(ours, balanced_tree=False).query(cases[theirs])[0])
    limit_mm = gap_mm + 1
    misfit = float(max(np.mean(apart[fitted] > limit_mm), np.mean(back > limit_mm)))
    if (stretch != allowed).any():
        misfit = 1
    bent = np.linalg.norm(points[fitted] - placed, axis=1).mean() / (radius_mm + 1e-6)
    cost = misfit + bent + np.log(stretch).std() / 2
    return Registered(case.adjustment_mm[nearest], misfit, float(cost))


def _match(
    points: Floats, normals: Floats, target: Floats, target_normals: Floats, gap_mm: float
) -> tuple[Floats, Floats, Floats]:
    """Pairs of points, from each side to its nearest on the other, and their weights."""
    a = np.hstack([points, normals * 2 * gap_mm]).astype(np.float32)
    b = np.hstack([target, target_normals * 2 * gap_mm]).astype(np.float32)
    # For a few hundred points in six dimensions, one product beats a tree.
    cost = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T
    ours = np.concatenate([np.arange(len(a)), cost.argmin(axis=0)])
    theirs = np.concatenate([cost.argmin(axis=1), np.arange(len(b))])
    agreement = (normals[ours] * target_normals[theirs]).sum(axis=1)
    return points[ours], target[theirs], agreement.clip(0) ** 2 + 1e-3


def _fit_rigid(points: Floats, target: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Rotation and shift, by Kabsch's method."""
    here, there = (np.average(p, axis=0, weights=weights) for p in (points, target))
    covariance = ((points - here) * weights[:, None]).T @ (target - there)
    # Patients lie alike, so a round organ, which fits at any angle, should stay as it is.
    u, _, vt = np.linalg.svd(covariance + 0.05 * np.trace(covariance) * np.eye(3))
    rotation = u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
    return rotation, there - here @ rotation


def _spread_out(points: Floats) -> Indices:
    """Nodes, each the point farthest from those before it."""
    chosen, apart = [0], np.full(len(points), np.inf)
    while len(chosen) < _NODES:
        apart = np.minimum(apart, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(int(apart.argmax()))
    return np.array(chosen)


def _fit_local(
    points: Floats, target: Floats, weights: Floats, centres: Floats, reach_mm: float, at: Floats
) -> Floats:
    """The displacement at `at` of the blended affine maps that best take `points` to `target`."""

    def terms(xyz: Floats) -> tuple[Floats, Floats]:
        squared = cdist(xyz, centres, "sqeuclidean") / (2 * reach_mm**2)
        closeness = np.exp(-squared.clip(max=50).astype(np.float32))
        return closeness, np.column_stack([xyz / reach_mm, np.ones(len(xyz))])

    closeness, x = terms(points)
    weighted = (closeness * weights[:, None]).T
    normal = (weighted @ (x[:, :, None] * x[:, None, :]).reshape(-1, 16)).reshape(-1, 4, 4)
    right = (weighted @ (x[:, :, None] * (target - points)[:, None, :]).reshape(-1, 12)).reshape(
        -1, 4, 3
    )
    # Holds back the linear part, which a flat patch of surface leaves undetermined.
    normal += normal[:, 3:, 3:] * np.diag([0.02, 0.02, 0.02, 0]) + 1e-6 * np.eye(4)
    maps = np.linalg.solve(normal, right)
    closeness, x = terms(at)
    blended = (closeness @ maps.reshape(-1, 12)).reshape(-1, 4, 3)
    return np.asarray(np.einsum("ni,nij->nj", x, blended) / closeness.sum(axis=1, keepdims=True))
