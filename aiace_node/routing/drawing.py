"""A CT, its models and a template in; the structures to send out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from aiace_node.geometry.image import Image
from aiace_node.geometry.structure import Structure
from aiace_node.models.lineup import Lineup
from aiace_node.routing.template import Template, apply_template

if TYPE_CHECKING:
    from aiace_node.models.segmenter import Segmenter


@dataclass(frozen=True)
class Drawing:
    structures: list[Structure]
    warnings: list[str]
    """About what is sent and what went into it, not the models' other structures."""
    holds: list[str]


def draw(ct: Image, segmenters: Sequence["Segmenter"], template: Template) -> Drawing:
    first = segmenters[0].segment(ct)
    external = first.structures[0]
    results = [first, *(other.segment(ct, external.contours) for other in segmenters[1:])]
    names = Lineup([segmenter.model for segmenter in segmenters]).structure_names
    drawn = [external, *(organ for result in results for organ in result.structures[1:])]
    drawn = [replace(structure, name=name) for structure, name in zip(drawn, names, strict=True)]
    structures = apply_template(template, drawn, ct.grid)

    used = {other for name, entry in template.items() for other in entry.inputs(name)} or names
    doubtful = [s for s in drawn if s.description and s.name in used]
    doubtful += [
        s for s in structures if template and template[s.name].is_derived and not s.contours
    ]
    holds = [
        f"{segmenter.model.name}: {hold}" if len(segmenters) > 1 else hold
        for segmenter, result in zip(segmenters, results, strict=True)
        for hold in result.holds
    ]
    return Drawing(structures, [f"{s.name}: {s.description}" for s in doubtful], holds)
