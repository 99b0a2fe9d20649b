"""From logits at the network's resolution to a label for each of the CT's voxels.

The labels are those that interpolating every output over the whole CT would give. But that is done
block by block, and only for the outputs that could win in a block: mostly there is just one.
"""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from aiace_node.geometry.distance import Field
from aiace_node.geometry.image import Box, Floats
from aiace_node.models.resample import interpolate

_BLOCK = 64
_LEAST_LEAD, _MOST_LEAD = 0.01, 1000.0


class LabelMap:
    def __init__(
        self,
        slabs: Iterable[Tensor],
        positions: Sequence[Floats],
        region_values: Sequence[int] | None,
    ) -> None:
        """`positions` are those of the CT's voxels among the logits, axis by axis."""
        shape = [len(axis) for axis in positions]
        self._region_values = region_values
        self._values = np.zeros(shape, np.int16)
        self._leads = np.zeros(shape, np.float16)
        """By how much each voxel's label won, which places the outline between voxels."""
        self._corners: dict[int, list[list[int]]] = {}

        layers, *across = (
            [_Span(axis, i) for i in range(0, len(axis), _BLOCK)] for axis in positions
        )
        held: list[Tensor] = []
        first = 0
        for slab in slabs:
            held.append(slab)
            while layers and layers[0].logits.stop <= first + sum(part.shape[1] for part in held):
                layer = layers.pop(0)
                logits = torch.cat(held, dim=1) if len(held) > 1 else held[0]
                held, first = [logits[:, layer.logits.start - first :]], layer.logits.start
                for a, b in product(*across):
                    near = held[0][:, : layer.logits.stop - first, a.logits, b.logits]
                    self._decide(near, (layer, a, b))

    def field(self, values: Sequence[int]) -> tuple[Field, Box] | None:
        """Positive on the voxels with one of these labels, in a box round them."""
        corners = np.array([c for value in values for c in self._corners.get(value, [])])
        if not len(corners):
            return None
        low, high = (corners.min(axis=0) - 1).clip(0), corners.max(axis=0) + 1
        a, b, c = map(slice, low, high)
        leads = self._leads[a, b, c].astype(np.float32).clip(_LEAST_LEAD, None)
        return np.where(np.isin(self._values[a, b, c], values), leads, -leads), (a, b, c)

    def _decide(self, logits: Tensor, spans: tuple["_Span", ...]) -> None:
        box = tuple(span.voxels for span in spans)
        if self._region_values:
            # Regions are painted in order, so the last output above 0 wins, or else nothing.
            rivals = (logits.amax((1, 2, 3)) > 0).nonzero()[:, 0]
            contested = bool(len(rivals))
        else:
            # What lies below another output at every corner lies below it in between.
            best = logits[logits.sum((1, 2, 3)).argmax()]
            rivals = ((logits - best).amax((1, 2, 3)) >= 0).nonzero()[:, 0]
            contested = rivals.tolist() != [0]
        if not contested:
            return
        places = {1 + axis: (span.places, 1) for axis, span in enumerate(spans)}
        fine = interpolate(logits[rivals], places)
        values = torch.zeros_like(fine[0], dtype=torch.int16)
        leads, top = torch.full_like(fine[0], _MOST_LEAD), torch.full_like(fine[0], -_MOST_LEAD)
        for output, logit in zip(rivals.tolist(), fine, strict=True):
            ahead = logit if self._region_values else logit - top
            values.masked_fill_(
                ahead > 0, self._region_values[output] if self._region_values else output
            )
            leads = torch.where(ahead > 0, ahead, torch.minimum(leads, -ahead))
            top = torch.maximum(top, logit)
        self._values[box] = values.cpu().numpy()
        self._leads[box] = leads.clamp_(max=_MOST_LEAD).half().cpu().numpy()
        for value, found in enumerate(ndimage.find_objects(self._values[box]), start=1):
            if found:
                ends = [
                    (part.start + s.start, part.start + s.stop)
                    for part, s in zip(box, found, strict=True)
                ]
                self._corners.setdefault(value, []).extend(map(list, zip(*ends, strict=True)))


class _Span:
    """A block's voxels along one axis, and the logits that decide them."""

    def __init__(self, positions: Floats, start: int) -> None:
        self.voxels = slice(start, start + _BLOCK)
        # A voxel further each way, so that both sides of an outline at the seam know their lead.
        reach = positions[max(start - 1, 0) : start + _BLOCK + 1]
        self.logits = slice(int(reach[0]), int(np.ceil(reach[-1])) + 1)
        self.places = positions[self.voxels] - self.logits.start
