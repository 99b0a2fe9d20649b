"""The one structure type: closed polygons on axial planes, in patient millimetres."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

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
