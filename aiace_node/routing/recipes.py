"""How a template's structure is made from others."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Annotated, Any, Self

import shapely
from pydantic import BeforeValidator, Field, model_validator

from aiace_node.geometry.image import Grid
from aiace_node.geometry.margin import Margin, add_margin
from aiace_node.geometry.region import Region, to_polygons, to_region
from aiace_node.geometry.structure import Contours
from aiace_node.models.manifest import EXTERNAL
from aiace_node.toml_file import ONE_OR_MORE, Table

_SLIVER_MM2 = 0.05

Millimetres = Annotated[float, Field(ge=-100, le=100, strict=True)]
Names = Annotated[tuple[str, ...], ONE_OR_MORE]


class Margins(Table):
    left: Millimetres = 0
    right: Millimetres = 0
    anterior: Millimetres = 0
    posterior: Millimetres = 0
    superior: Millimetres = 0
    inferior: Millimetres = 0

    @property
    def margin(self) -> Margin:
        return Margin(**self.model_dump())

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if min(self.margin) < 0 < max(self.margin):
            raise ValueError("it cannot both grow and shrink; do that in two structures")
        return self


def _all_round(margin: Any) -> Any:
    if isinstance(margin, dict | Margins):
        return margin
    if type(margin) not in (int, float) or not abs(margin) <= 100:
        raise ValueError("should be millimetres from -100 to 100, or { left = 5, superior = 3 }")
    return dict.fromkeys(Margins.model_fields, margin)


class Recipe(Table):
    """Its steps are taken in this order. Each name is an earlier structure's, or a model's."""

    source: str | None = None
    """What it starts from, where that has another name."""
    union: Names = ()
    intersection: Names = ()
    margin_mm: Annotated[Margins, BeforeValidator(_all_round)] = Margins()
    subtract: Names = ()
    crop_to_body: bool = False

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if sum(map(bool, (self.source, self.union, self.intersection))) > 1:
            raise ValueError("give only one of source, union and intersection")
        if 1 in (len(self.union), len(self.intersection)):
            raise ValueError("a union or an intersection needs two names or more")
        return self

    @property
    def is_derived(self) -> bool:
        steps = self.union, self.intersection, self.subtract, self.crop_to_body
        return any(steps) or any(self.margin_mm.margin)

    def starts(self, name: str) -> tuple[str, ...]:
        return self.union or self.intersection or (self.source or name,)

    def inputs(self, name: str) -> tuple[str, ...]:
        return (*self.starts(name), *self.subtract, *[EXTERNAL] * self.crop_to_body)

    def make(self, name: str, inputs: Mapping[str, Contours], grid: Grid) -> Contours:
        join = _intersect if self.intersection else _unite
        contours = reduce(join, (inputs[start] for start in self.starts(name)))
        if any(self.margin_mm.margin):
            contours = add_margin(contours, self.margin_mm.margin, grid)
        contours = reduce(_subtract, (inputs[other] for other in self.subtract), contours)
        return _intersect(contours, inputs[EXTERNAL]) if self.crop_to_body else contours

    def describe(self, name: str) -> str:
        parts = [(" and " if self.intersection else " + ").join(self.starts(name))]
        if any(sides := self.margin_mm.margin):
            low, high = sorted(map(abs, (min(sides), max(sides))))
            size = f"{high:g}" if low == high else f"{low:g} to {high:g}"
            parts.append(f"{'shrunk' if min(sides) < 0 else 'grown'} {size} mm")
        parts += [f"minus {other}" for other in self.subtract]
        return ", ".join(parts + ["in the body"] * self.crop_to_body)


def _unite(a: Contours, b: Contours) -> Contours:
    return {**a, **b, **_on_shared_planes(shapely.union, a, b)}


def _intersect(a: Contours, b: Contours) -> Contours:
    return {z: plane for z, plane in _on_shared_planes(shapely.intersection, a, b).items() if plane}


def _subtract(a: Contours, b: Contours) -> Contours:
    planes = {**a, **_on_shared_planes(shapely.difference, a, b)}
    return {z: plane for z, plane in planes.items() if plane}


def _on_shared_planes(
    operation: Callable[[Region, Region], Region], a: Contours, b: Contours
) -> Contours:
    planes = {z: to_polygons(operation(to_region(a[z]), to_region(b[z]))) for z in a if z in b}
    return {
        z: [polygon for polygon in plane if shapely.Polygon(polygon).area > _SLIVER_MM2]
        for z, plane in planes.items()
    }
