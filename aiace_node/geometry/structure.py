"""The one structure type: closed polygons on axial planes, in patient millimetres."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from aiace_node.geometry.image import Floats

Polygon = Floats
"""(n, 2) vertices as (x, y). The last joins the first, and is not a repeat of it."""

Contours = Mapping[float, Sequence[Polygon]]
"""Polygons by z. Even-odd: a polygon inside another is a hole, whatever its winding."""


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str


@dataclass(frozen=True, eq=False)
class Structure:
    name: str
    contours: Contours
    color: tuple[int, int, int] = (255, 255, 0)
    roi_type: str = "ORGAN"
    code: Code | None = None
    description: str = ""
    algorithm: Literal["AUTOMATIC", "SEMIAUTOMATIC", "MANUAL", ""] = "AUTOMATIC"


def same_contours(a: Contours, b: Contours) -> bool:
    """Vertex for vertex."""
    return a.keys() == b.keys() and all(
        len(a[z]) == len(b[z]) and all(map(np.array_equal, a[z], b[z])) for z in a
    )


def bounds_mm(*structures: Contours) -> tuple[Floats, Floats]:
    """The lowest and the highest (x, y, z) of contours that are not all empty."""
    xy = np.concatenate([p for one in structures for plane in one.values() for p in plane])
    z = [z_mm for one in structures for z_mm in one]
    return np.append(xy.min(axis=0), min(z)), np.append(xy.max(axis=0), max(z))
