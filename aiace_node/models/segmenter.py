"""A CT in, structures out, with whatever makes them doubtful."""

from dataclasses import dataclass

import numpy as np

from aiace_node.errors import InputError
from aiace_node.geometry.image import Grid, Image
from aiace_node.geometry.structure import Contours, Structure
from aiace_node.geometry.trace import trace
from aiace_node.models.body import body_outline
from aiace_node.models.engine import Engine
from aiace_node.models.manifest import EXTERNAL, SegmentationManifest
from aiace_node.models.organs import find_organs
from aiace_node.models.plausibility import judge
from aiace_node.models.store import StoredModel

_AIR_MM = 12.0
"""How much air the network sees round the body."""


@dataclass(frozen=True)
class Segmentation:
    structures: list[Structure]
    """External, then every organ of the model; one that was not found has no contours."""
    warnings: list[str]
    holds: list[str]
    """Reasons why these structures must not leave before a person has looked."""


class Segmenter:
    def __init__(self, model: StoredModel) -> None:
        if not isinstance(model.manifest, SegmentationManifest):
            raise InputError(f"{model.name} is a click editor; choose a segmentation model")
        self.model = model
        self._manifest = model.manifest
        self._engine = Engine(model)
        self.device_name = self._engine.device.name
        # The first pass starts thread pools and loads kernels; no patient should wait for that.
        grid = Grid((0, 0), (2, 2), 48, 48, np.arange(32) * 2.0)
        find_organs(Image(np.zeros(grid.shape, np.int16), grid), self._engine, self._manifest)

    def segment(self, ct: Image, body: Contours | None = None) -> Segmentation:
        """`body` is External, where it has been drawn already."""
        body = body_outline(ct) if body is None else body
        fields = find_organs(_round_body(ct, body), self._engine, self._manifest)
        verdict = judge(fields, ct.grid, self._manifest)
        organs = [
            Structure(
                name,
                trace(verdict.found[name]) if name in verdict.found else {},
                description=verdict.remarks.get(name, ""),
            )
            for name in fields
        ]
        return Segmentation(
            structures=[Structure(EXTERNAL, body, roi_type="EXTERNAL"), *organs],
            warnings=[f"{name}: {remark}" for name, remark in verdict.remarks.items()],
            holds=verdict.holds if body else ["There is no body in the images.", *verdict.holds],
        )


def _round_body(ct: Image, body: Contours) -> Image:
    if not body:
        return ct
    vertices = np.concatenate([polygon for plane in body.values() for polygon in plane])
    low, high = (*vertices.min(axis=0), min(body)), (*vertices.max(axis=0), max(body))
    return ct.crop(ct.grid.box(np.array(low) - _AIR_MM, np.array(high) + _AIR_MM))
