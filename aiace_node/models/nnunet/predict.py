"""From a CT to each structure's field, as nnU-Net's predictor would label it."""

from collections.abc import Iterator

import numpy as np
import torch

from aiace_node.geometry.image import Image
from aiace_node.geometry.measure import occupied_box
from aiace_node.models.engine import Engine
from aiace_node.models.manifest import AXIS_OF, NnUNetManifest
from aiace_node.models.nnunet.labels import LabelMap
from aiace_node.models.nnunet.scale import Axis, logit_positions, network_input
from aiace_node.models.nnunet.window import slide


def find_labels(
    ct: Image, engine: Engine, manifest: NnUNetManifest
) -> Iterator[tuple[str, Image | None]]:
    """One at a time, as there may be a hundred. Each covers only its part of the CT's grid."""
    ct = ct.crop(occupied_box(ct.voxels != 0) or (slice(None), slice(None), slice(None)))
    order = [AXIS_OF[side] for side in manifest.axes]
    backwards = [axis for axis, side in enumerate(manifest.axes) if side in "RAI"]
    axes = [
        Axis.of(ct.grid.axes_mm[ours][:: -1 if axis in backwards else 1], manifest.spacing_mm[axis])
        for axis, ours in enumerate(order)
    ]
    hu = torch.from_numpy(np.ascontiguousarray(ct.voxels))

    def label() -> LabelMap:
        turned = hu.to(engine.volumes_on).permute(order).flip(backwards).contiguous()
        slabs = slide(network_input(turned, axes, manifest), engine, manifest)
        return LabelMap(slabs, logit_positions(axes, manifest), manifest.region_values)

    labels = engine.within_memory(label)
    for structure in manifest.labels:
        if (found := labels.field(structure.values)) is None:
            yield structure.name, None
            continue
        field, box = found
        parts = {}
        for axis, ours in enumerate(order):
            length = ct.grid.shape[ours]
            start, stop, _ = box[axis].indices(length)
            parts[ours] = slice(length - stop, length - start) if axis in backwards else box[axis]
        voxels = np.flip(field, tuple(backwards)).transpose(np.argsort(order))
        grid = ct.grid.crop((parts[0], parts[1], parts[2]))
        yield structure.name, Image(np.ascontiguousarray(voxels), grid)
