"""Grids and polygons whose coordinates are worked out by hand."""

import numpy as np
from hypothesis import strategies as st

from aiace_node.geometry.image import Grid


def grid(rows=40, columns=50, spacing_mm=(1.0, 1.0), origin_mm=(0.0, 0.0), slices=3):
    return Grid(origin_mm, spacing_mm, rows, columns, 3.0 * np.arange(slices))


def rectangle(left, top, width, height):
    right, bottom = left + width, top + height
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], dtype=float)


def blob(centre, radius, rng=None, points=80):
    """A circle; with `rng`, a lumpy one."""
    angle = np.linspace(0, 2 * np.pi, points, endpoint=False)
    lumps = (
        sum(rng.uniform(0, 0.15) * np.sin(k * angle + rng.uniform(0, 7)) for k in (2, 3, 5))
        if rng
        else 0
    )
    return centre + (radius * (1 + lumps) * np.array([np.cos(angle), np.sin(angle)])).T


generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
