"""DICOM cases: a CT series with the structure set that was drawn on it."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from aiace_node.dicom.belonging import mismatch
from aiace_node.dicom.folder import read_headers, scan_folder
from aiace_node.dicom.pixels import load_image
from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.dicom.series import CtSeries, build_series
from aiace_node.errors import InputError
from aiace_node.geometry.image import Image
from aiace_node.geometry.raster import rasterise
from aiace_node.models.manifest import EXTERNAL
from aiace_node.training.cases import nifti_files
from aiace_node.training.records import Record, nifti_masks, nifti_records


def find_records(folder: Path) -> list[Record]:
    """The NIfTI cases below `folder`; where there are none, the DICOM cases."""
    return nifti_records(folder) or _dicom_records(folder)


def series_record(
    series: CtSeries, contours: Path, name: str, names: Mapping[str, str] | None = None
) -> Record:
    """A series with an RTSTRUCT file, or with a folder of NIfTI masks.

    `names` picks the RTSTRUCT's structures, and gives each the name to train it under.
    """
    if contours.is_dir():
        masks = nifti_masks(nifti_files(contours))
    else:
        drawn = read_structure_set(contours)
        if reason := mismatch(drawn, series.header):
            raise InputError(f"{contours} does not belong to its CT. {reason}")
        unusable = {*drawn.unreadable, *drawn.ambiguous_names}
        usual = {
            s.name: EXTERNAL if s.roi_type == "EXTERNAL" else s.name
            for s in drawn.structures
            if s.contours and s.name not in unusable
        }
        chosen = usual if names is None else {old: names[old] for old in names if old in usual}
        masks = {new: _rasteriser(contours, old) for old, new in chosen.items()}
    patient = series.header.patient_id or series.header.patient_name or series.header.study_uid
    return Record(name, patient, lambda: load_image(series), masks)


def _rasteriser(path: Path, name: str) -> Callable[[Image], Image]:
    def read(ct: Image) -> Image:
        (structure,) = (s for s in read_structure_set(path).structures if s.name == name)
        mask = rasterise(structure.contours, ct.grid)
        gaps = np.diff(np.flatnonzero(mask.any(axis=(1, 2)))) > 1
        if gaps.sum() >= max(3, len(gaps) / 2):
            raise InputError(f"{path}: {name} is drawn on only some of its slices; interpolate it")
        return Image(mask, ct.grid)

    return read


def _dicom_records(folder: Path) -> list[Record]:
    found = scan_folder(folder)
    series_of = {s.header.sop_instance_uid: uid for uid, slices in found.items() for s in slices}
    sets: dict[str, list[tuple[Path, bool]]] = defaultdict(list)
    for path, header in read_headers(folder):
        if header.is_structure_set:
            drawn = read_structure_set(path)
            by_image = (series_of.get(image) for image in drawn.referenced_image_uids)
            uid = next((u for u in (*drawn.referenced_series_uids, *by_image) if u in found), None)
            if uid is None:
                raise InputError(f"{path}: the CT that it was drawn on is not in {folder}")
            sets[uid].append((path, drawn.approval == "APPROVED"))
    records = []
    for uid, candidates in sets.items():
        paths = [path for path, approved in candidates if approved] or [p for p, _ in candidates]
        if len(paths) > 1:
            raise InputError(f"{paths[0]} and {paths[1]} are drawn on one CT; keep one of them")
        name = str(paths[0].relative_to(folder))
        records.append(series_record(build_series(found[uid]), paths[0], name))
    return records
