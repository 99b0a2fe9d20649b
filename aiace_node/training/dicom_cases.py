"""DICOM cases: a CT series with the structure set that was drawn on it."""

from pathlib import Path

from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.dicom.series import CtSeries
from aiace_node.errors import InputError
from aiace_node.geometry.image import Image
from aiace_node.geometry.raster import rasterise
from aiace_node.training.cases import CT, nifti_files, read_mask


def read_masks(path: Path, series: CtSeries) -> dict[str, Image]:
    """The masks of a series, from an RTSTRUCT file or from a folder of NIfTI masks."""
    if path.is_dir():
        files = nifti_files(path)
        return {name: read_mask(file, series.grid) for name, file in files.items() if name != CT}
    drawn = read_structure_set(path)
    if series.header.frame_of_reference_uid not in drawn.frame_of_reference_uids:
        raise InputError(f"{path}: it was not drawn on this CT (another frame of reference)")
    unusable = {*drawn.unreadable, *drawn.ambiguous_names}
    return {
        structure.name: Image(rasterise(structure.contours, series.grid), series.grid)
        for structure in drawn.structures
        if structure.contours and structure.name not in unusable
    }
