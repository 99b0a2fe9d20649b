"""A sheet of axial slices with their contours, seen from the feet."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from aiace_node.geometry.image import SAME_SLICE_MM, Floats, Image
from aiace_node.geometry.structure import Structure, bounds_mm

_COLUMNS, _ROWS = 4, 2
_PANEL_MM = 220
_OVERSAMPLING = 2
"""Pillow draws no smooth lines, so the sheet is drawn large and then reduced."""
_PANEL_PIXELS = 400 * _OVERSAMPLING
_TEXT_PIXELS = 16 * _OVERSAMPLING
_WINDOW_HU = (-160, 240)


def draw_contours(ct: Image, structures: Sequence[Structure]) -> PIL.Image.Image:
    organs = [s for s in structures if s.contours and s.roi_type != "EXTERNAL"]
    low, high = bounds_mm(*(organ.contours for organ in organs))
    corner_mm = (low + high - _PANEL_MM)[:2] / 2
    # Each slice counts once for every organ on it, so the panels gather where most is drawn.
    count = _COLUMNS * _ROWS
    levels_mm = np.quantile([z for s in organs for z in s.contours], np.linspace(0.96, 0.2, count))

    height = _ROWS * _PANEL_PIXELS
    sheet = PIL.Image.new("RGB", (_COLUMNS * _PANEL_PIXELS, height + 3 * _TEXT_PIXELS))
    font = ImageFont.load_default(_TEXT_PIXELS)
    for number, level_mm in enumerate(levels_mm):
        index = ct.grid.nearest_slice(level_mm)
        panel = _panel(ct, index, corner_mm, structures)
        pen, edge, middle = ImageDraw.Draw(panel), _TEXT_PIXELS, _PANEL_PIXELS / 2
        pen.text((edge, edge), f"z {ct.grid.z_mm[index]:g} mm", "white", font, "lm")
        for x, side in ((edge, "R"), (_PANEL_PIXELS - edge, "L")):
            pen.text((x, middle), side, "white", font, "mm")
        row, column = divmod(number, _COLUMNS)
        sheet.paste(panel, (column * _PANEL_PIXELS, row * _PANEL_PIXELS))
    pen, left = ImageDraw.Draw(sheet), float(_TEXT_PIXELS)
    for structure in structures:
        pen.text((left, height + _TEXT_PIXELS), structure.name, structure.color, font)
        left += font.getlength(structure.name) + 2 * _TEXT_PIXELS
    return sheet.reduce(_OVERSAMPLING)


def _panel(
    ct: Image, index: int, corner_mm: Floats, structures: Sequence[Structure]
) -> PIL.Image.Image:
    grey = np.interp(ct.voxels[index], _WINDOW_HU, (0, 255)).astype(np.uint8)
    # Pillow counts from a pixel's corner, the grid from its centre.
    box = ct.grid.to_pixels([corner_mm, corner_mm + _PANEL_MM]) + 0.5
    panel = PIL.Image.fromarray(grey).transform(
        (_PANEL_PIXELS, _PANEL_PIXELS),
        PIL.Image.Transform.EXTENT,
        box.ravel().tolist(),
        PIL.Image.Resampling.BILINEAR,
    )
    panel = panel.convert("RGB")
    pen = ImageDraw.Draw(panel)
    for structure in structures:
        for z_mm, plane in structure.contours.items():
            for polygon in plane if abs(z_mm - ct.grid.z_mm[index]) <= SAME_SLICE_MM else ():
                loop = (np.vstack([polygon, polygon[:2]]) - corner_mm) * _PANEL_PIXELS / _PANEL_MM
                pen.line(loop.ravel().tolist(), structure.color, 3, "curve")
    return panel
