"""The part of the image that the scanner reconstructed, and where it cuts the patient off."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from aiace_node.geometry.image import Floats, Grid, Image
from aiace_node.geometry.structure import Contours

CUT_OFF = "Cut off by the field of view"

_PADDING_HU = -1000
_SAMPLED_SLICES, _SAMPLED_SIDE = 8, 256
_SMALLEST_RADIUS_MM = 50.0
_AT_EDGE_MM = 2.5
_CUT_MM = 20.0
"""Skin that runs along the edge for this long has been cut; less may only graze it."""


@dataclass(frozen=True)
class FieldOfView:
    """The image, less whatever lies outside the scanner's circle."""

    grid: Grid
    centre_mm: tuple[float, float] = (0, 0)
    radius_mm: float = np.inf

    def within_circle_mm(self, x_mm: Floats, y_mm: Floats) -> Floats:
        """The distance to the circle, negative outside it."""
        x0_mm, y0_mm = self.centre_mm
        return self.radius_mm - np.hypot(x_mm - x0_mm, y_mm - y0_mm)

    def cut_slices(self, contours: Contours) -> int:
        """On how many slices the outline follows the edge of the circle or of the image."""
        first = self.grid.to_mm((0, 0))
        last = self.grid.to_mm((self.grid.columns - 1, self.grid.rows - 1))

        def along_edge_mm(outline: Floats) -> float:
            to_border_mm = np.minimum(outline - first, last - outline).min(axis=1)
            at_edge = np.minimum(to_border_mm, self.within_circle_mm(*outline.T)) < _AT_EDGE_MM
            steps = np.diff(outline, axis=0)[at_edge[1:] & at_edge[:-1]]
            return float(np.hypot(*steps.T).sum())

        return sum(sum(map(along_edge_mm, plane)) > _CUT_MM for plane in contours.values())


def field_of_view(ct: Image) -> FieldOfView:
    """Outside its circle a scanner writes one value on every slice, where real air has noise."""
    slices, rows, columns = ct.grid.shape
    step = max(max(rows, columns) // _SAMPLED_SIDE, 1)
    sample = ct.crop(np.s_[:: max(slices // _SAMPLED_SLICES, 1), ::step, ::step])
    padding_hu = sample.voxels[0][[0, 0, -1, -1], [0, -1, 0, -1]].min()
    seen = ndimage.binary_fill_holes((sample.voxels != padding_hu).any(axis=0))
    rim = seen & ~ndimage.binary_erosion(seen, border_value=1)
    if padding_hu > _PADDING_HU or rim.sum() < 32:
        return FieldOfView(ct.grid)
    # Fitted, since the circle is off centre wherever the reconstruction was.
    points = sample.grid.to_mm(np.argwhere(rim)[:, ::-1])
    terms = np.column_stack([2 * points, np.ones(len(points))])
    centre = np.linalg.lstsq(terms, (points**2).sum(axis=1))[0][:2]
    radii_mm, pixel_mm = np.hypot(*(points - centre).T), max(sample.grid.spacing_mm)
    radius_mm = float(np.median(radii_mm))
    is_round = np.percentile(np.abs(radii_mm - radius_mm), 90) < pixel_mm
    # A round phantom without noise has no air inside its circle.
    has_air = (sample.voxels[:, ndimage.binary_erosion(seen, iterations=3)] < -500).any()
    if not (is_round and has_air and radius_mm > _SMALLEST_RADIUS_MM):
        return FieldOfView(ct.grid)
    return FieldOfView(ct.grid, (centre[0], centre[1]), radius_mm + pixel_mm / 2)
