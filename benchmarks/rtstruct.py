"""The trial's 14 structures, from file to masks and from masks to file, beside rt-utils.

Both sides have the CT's headers already, and work on whole 512 x 512 x 130 masks.
"""

import tempfile
from pathlib import Path

import numpy as np

from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.geometry.image import Image
from aiace_node.geometry.raster import rasterise
from aiace_node.geometry.structure import Structure
from aiace_node.geometry.trace import trace
from benchmarks.harness import median_seconds, print_table, run_peer, unpacked


def main():
    folder = unpacked("head-neck")
    path, series = folder / "rtstruct-trial.dcm", read_folder(folder / "ct")
    structures = read_structure_set(path).structures
    masks = {s.name: rasterise(s.contours, series.grid).copy() for s in structures}

    def read():
        for structure in read_structure_set(path).structures:
            rasterise(structure.contours, series.grid)

    def write(structures):
        write_structure_set(series, structures, model_name="trial", model_version="1")

    def write_masks():
        write([Structure(name, trace(Image(mask, series.grid))) for name, mask in masks.items()])

    ours = {"read": median_seconds(read), "write": median_seconds(write_masks)}
    from_polygons = median_seconds(lambda: write(structures))
    with tempfile.TemporaryDirectory() as temporary:
        np.savez(Path(temporary, "masks.npz"), **masks)
        theirs = run_peer("rtstruct", folder / "ct", path, Path(temporary, "masks.npz"))
    tasks = {"read": "File to masks", "write": "Masks to file"}
    rows = [(task, ours[key], theirs[key], theirs[key] / ours[key]) for key, task in tasks.items()]
    print_table(
        (f"{len(masks)} structures", "aiace-node, s", "rt-utils, s", "Times faster"),
        [*rows, ("Polygons to file", from_polygons, "", "")],
    )


if __name__ == "__main__":
    main()
