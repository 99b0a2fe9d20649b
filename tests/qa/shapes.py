"""Contours with known answers, worked out without the code under test."""

import numpy as np

from aiace_node.geometry.image import Grid


def grid_of(slice_mm=3.0, pixel_mm=1.0, side_mm=100, height_mm=150):
    side = round(side_mm / pixel_mm)
    return Grid((0.0, 0.0), (pixel_mm, pixel_mm), side, side, np.arange(0.0, height_mm, slice_mm))


def ellipse(x, y, a, b=None, points=90):
    angle = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return np.column_stack([x + a * np.cos(angle), y + (b or a) * np.sin(angle)])


def rectangle(x0, y0, x1, y1):
    return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]], dtype=float)


def ellipsoid(grid, radii, centre=(50.3, 47.1, 45.7)):
    a, b, c = np.broadcast_to(radii, 3)
    heights = {float(z): (z - centre[2]) / c for z in grid.z_mm}
    return {
        z: [ellipse(*centre[:2], a * np.sqrt(1 - h * h), b * np.sqrt(1 - h * h))]
        for z, h in heights.items()
        if abs(h) < 0.995
    }


def cord(grid, first, last):
    """A tube that leans backwards, on slices `first` to `last`."""
    return {float(z): [ellipse(50, 40 + z / 10, 5, 4)] for z in grid.z_mm[first : last + 1]}


def shifted(contours, dx, dy=0.0):
    return {z: [np.add(polygon, (dx, dy)) for polygon in plane] for z, plane in contours.items()}
