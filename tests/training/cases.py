"""Small made-up patients: a bright rod to the left, and a dark one to the right."""

import numpy as np

from aiace_node.geometry.image import Grid, Image
from aiace_node.training.cases import write_nifti

GRID = Grid((-60.0, -40.0), (3.0, 3.0), 32, 40, 100 + 3.0 * np.arange(24))


def patient(seed):
    """HU, and the masks by name."""
    rng = np.random.default_rng(seed)
    z, y, x = np.indices(GRID.shape)
    hu = np.where(((x - 20) / 18) ** 2 + ((y - 16) / 14) ** 2 < 1, 40, -1000)
    masks = {}
    for name, column, value in ("Rod", 28, 800), ("Fat", 12, -150):
        centre = rng.normal((column, 16), 1)
        masks[name] = (np.hypot(x - centre[0], y - centre[1]) < 4) & (z > 4) & (z < 19)
        hu[masks[name]] = value
    return hu.astype(np.int16), masks


def write_cases(folder, count, names=("Rod", "Fat")):
    for seed in range(count):
        hu, masks = patient(seed)
        write_nifti(Image(hu, GRID), folder / f"p{seed}" / "ct.nii.gz")
        for name in names:
            mask = Image(masks[name].astype(np.uint8), GRID)
            write_nifti(mask, folder / f"p{seed}" / f"{name}.nii.gz")
    return folder
