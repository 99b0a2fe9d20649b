"""A CT in, structures out, with whatever makes them doubtful."""

from dataclasses import dataclass, replace

import numpy as np

from aiace_node.errors import InputError
from aiace_node.geometry.image import Grid, Image
from aiace_node.geometry.measure import centre_mm
from aiace_node.geometry.structure import Contours, Structure, bounds_mm
from aiace_node.geometry.trace import trace
from aiace_node.models.body import body_outline, body_remark
from aiace_node.models.device import Device
from aiace_node.models.engine import Engine
from aiace_node.models.field_of_view import CUT_OFF, field_of_view
from aiace_node.models.manifest import (
    EXTERNAL,
    EditorManifest,
    NnUNetManifest,
    SegmentationManifest,
)
from aiace_node.models.nnunet.predict import find_labels
from aiace_node.models.organs import find_organs
from aiace_node.models.plausibility import anatomy_holds, cut_off_remark, judge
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
    def __init__(self, model: StoredModel, device: Device | None = None) -> None:
        if isinstance(model.manifest, EditorManifest):
            raise InputError(f"{model.name} is a click editor; choose a segmentation model")
        self.model = model
        self._manifest = model.manifest
        self.engine = Engine(model, device)
        self.device_name = self.engine.device.name
        # The first pass starts thread pools and loads kernels; no patient should wait for that.
        # For an nnU-Net it is a trifle beside the job, and a whole window can take minutes.
        if isinstance(self._manifest, SegmentationManifest):
            grid = Grid((0, 0), (2, 2), 48, 48, np.arange(0, 64, 2, dtype=np.float64))
            self._organs(Image(np.zeros(grid.shape, np.int16), grid), {}, self._manifest)

    def segment(self, ct: Image, body: Contours | None = None) -> Segmentation:
        """`body` is External, where it has been drawn already."""
        body = body_outline(ct) if body is None else body
        if isinstance(self._manifest, SegmentationManifest):
            organs, holds = self._organs(ct, body, self._manifest)
        else:
            organs, holds = self._labels(ct, self._manifest)
        external = Structure(EXTERNAL, body, roi_type="EXTERNAL", description=body_remark(ct, body))
        if CUT_OFF in external.description:
            view = field_of_view(ct)
            organs = [_cut_off(s) if view.cut_slices(s.contours) else s for s in organs]
        return Segmentation(
            structures=[external, *organs],
            warnings=[f"{s.name}: {s.description}" for s in (external, *organs) if s.description],
            holds=holds if body else ["There is no body in the images.", *holds],
        )

    def _organs(
        self, ct: Image, body: Contours, manifest: SegmentationManifest
    ) -> tuple[list[Structure], list[str]]:
        part = _round_body(ct, body)
        fields = self.engine.within_memory(lambda: find_organs(part, self.engine, manifest))
        verdict = judge(fields, ct.grid, manifest)
        organs = [
            Structure(
                name,
                trace(verdict.found[name]) if name in verdict.found else {},
                description=verdict.remarks.get(name, ""),
            )
            for name in fields
        ]
        return organs, verdict.holds

    def _labels(self, ct: Image, manifest: NnUNetManifest) -> tuple[list[Structure], list[str]]:
        """Nothing says how large an nnU-Net's organs should be, so only sides can be checked."""
        organs, centres_mm = [], {}
        for name, field in find_labels(ct, self.engine, manifest):
            if field is None:
                organs.append(Structure(name, {}, description="Not found"))
                continue
            mask = Image(field.voxels > 0, field.grid)
            centres_mm[name] = centre_mm(mask)
            organs.append(Structure(name, trace(field), description=cut_off_remark(mask, ct.grid)))
        if not centres_mm:
            return organs, ["The model found none of its structures. Is this another body region?"]
        holds = anatomy_holds(centres_mm, manifest.relations)
        return organs, [f"{hold} So would a wrong --orientation at import." for hold in holds]


def _cut_off(organ: Structure) -> Structure:
    return replace(organ, description="; ".join(filter(None, [organ.description, CUT_OFF])))


def _round_body(ct: Image, body: Contours) -> Image:
    if not body:
        return ct
    low, high = bounds_mm(body)
    return ct.crop(ct.grid.box(low - _AIR_MM, high + _AIR_MM))
