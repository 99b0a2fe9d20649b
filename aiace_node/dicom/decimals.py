"""Decimal strings (DS), by the hundred thousand."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from aiace_node.geometry.image import Floats
from aiace_node.geometry.structure import Polygon

DS_CHARACTERS = 16
"""Eclipse refuses a file that has a longer one."""

_TABLE_MM = 4000


def parse_decimals(text: bytes) -> Floats:
    """Raises ValueError unless every value between backslashes is a number."""
    return np.array(text.split(b"\\") if text else [], dtype=np.float64)


def format_decimal(value: float) -> bytes:
    """The shortest string that reads back as `value`, or else the closest that fits."""
    text = repr(float(value)).removesuffix(".0")
    if len(text) > DS_CHARACTERS:
        text = f"{value:.15f}"[:DS_CHARACTERS].rstrip("0").rstrip(".")
    return text.encode()


def format_contours(polygons: Sequence[Polygon], z_mm: Sequence[float]) -> list[bytes]:
    """Each polygon's ContourData.

    A coordinate that a decimal string can hold exactly, as any that was read from one, is kept
    exactly. Computed ones are rounded to a micrometre.
    """
    if not polygons:
        return []
    sizes = [len(polygon) for polygon in polygons]
    xy = _format_coordinates(np.concatenate(polygons, dtype=np.float64))
    z = np.array([format_decimal(z) for z in z_mm])
    # Fixed-width cells, padded with zero bytes, let numpy lay out the text of every point at once.
    fields = [
        ("x", xy.dtype),
        ("a", "S1"),
        ("y", xy.dtype),
        ("b", "S1"),
        ("z", z.dtype),
        ("c", "S1"),
    ]
    points = np.empty(len(xy), dtype=fields)
    points["x"], points["y"], points["z"] = xy[:, 0], xy[:, 1], np.repeat(z, sizes)
    points["a"] = points["b"] = points["c"] = b"\\"
    points["c"][np.cumsum(sizes) - 1] = b"\n"
    return points.tobytes().translate(None, b"\0").split(b"\n")[:-1]


def _format_coordinates(values_mm: Floats) -> NDArray[np.bytes_]:
    microns = np.rint(values_mm * 1000)
    whole, fraction = np.divmod(np.abs(microns).astype(np.int32), 1000)
    wholes, fractions = _tables()
    cells = np.empty(values_mm.shape, dtype=[("whole", wholes.dtype), ("rest", fractions.dtype)])
    cells["whole"] = wholes[np.minimum(whole, _TABLE_MM - 1) + _TABLE_MM * (microns < 0)]
    cells["rest"] = fractions[fraction]
    text = cells.view(f"S{cells.itemsize}")

    digits_before_point = np.searchsorted([10, 100, 1000, 10_000], whole, side="right") + 1
    scale = (10.0 ** np.arange(16))[DS_CHARACTERS - 1 - digits_before_point - (values_mm < 0)]
    fits = np.rint(values_mm * scale) / scale == values_mm
    longer = (fits & (microns / 1000 != values_mm)) | (whole >= _TABLE_MM)
    if longer.any():
        text = text.astype(f"S{DS_CHARACTERS}")
        text[longer] = [format_decimal(value) for value in values_mm[longer].tolist()]
    return text


@cache
def _tables() -> tuple[NDArray[np.bytes_], NDArray[np.bytes_]]:
    wholes = [f"{sign}{number}" for sign in ("", "-") for number in range(_TABLE_MM)]
    fractions = [f".{number:03}".rstrip(".0") for number in range(1000)]
    return np.array(wholes, dtype=np.bytes_), np.array(fractions, dtype=np.bytes_)
