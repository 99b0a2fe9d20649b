"""The synthetic patient as a DICOM series. PATIENT.md says where it comes from."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy import ndimage

from aiace_node.geometry.image import AIR_HU, Grid, Image

_AVERAGE = Path(__file__).with_name("patient.npz")
_STEP_HU = 4
"""Coarser than 1 HU to keep the file small; the noise that is added hides the steps."""
_SIDE_PIXELS = 512
_PIXEL_MM = 1.0


def save_average(average: Image) -> None:
    np.savez_compressed(
        _AVERAGE,
        steps=(average.voxels / _STEP_HU).round().astype(np.int16),
        spacing_mm=average.grid.spacing_mm[0],
        z_mm=average.grid.z_mm,
    )


def synthetic_ct() -> Image:
    """The average, enlarged to a scanner's matrix and given a scanner's grain."""
    with np.load(_AVERAGE) as stored:
        steps, zoom, z_mm = stored["steps"], stored["spacing_mm"] / _PIXEL_MM, stored["z_mm"]
    rows, columns = (round(size * zoom) for size in steps.shape[1:])
    top, left = (_SIDE_PIXELS - rows) // 2, (_SIDE_PIXELS - columns) // 2
    voxels = np.full((len(z_mm), _SIDE_PIXELS, _SIDE_PIXELS), AIR_HU, np.int16)
    random = np.random.default_rng(0)
    for plane, small in zip(voxels, steps.astype(np.float32) * _STEP_HU, strict=True):
        hu = PIL.Image.fromarray(small).resize((columns, rows), PIL.Image.Resampling.BICUBIC)
        grain = ndimage.gaussian_filter(random.standard_normal((rows, columns), np.float32), 0.6)
        plane[top : top + rows, left : left + columns] = (hu + 12 * grain).clip(-1024)
    corner_mm = -_PIXEL_MM * (_SIDE_PIXELS - 1) / 2
    grid = Grid((corner_mm, corner_mm), (_PIXEL_MM, _PIXEL_MM), _SIDE_PIXELS, _SIDE_PIXELS, z_mm)
    return Image(voxels, grid)


def write_ct(ct: Image, folder: Path) -> None:
    """Save `ct` as a new study of the synthetic patient."""
    now = datetime.now(UTC).astimezone()
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    attributes: dict[str, Any] = {
        "SOPClassUID": CTImageStorage,
        "PatientName": "Demo^Synthetic",
        "PatientID": "DEMO-1",
        "PatientBirthDate": "",
        "PatientSex": "O",
        "StudyInstanceUID": generate_uid(None),
        "StudyDate": f"{now:%Y%m%d}",
        "StudyTime": f"{now:%H%M%S}",
        "StudyID": "1",
        "AccessionNumber": "",
        "ReferringPhysicianName": "",
        "SeriesInstanceUID": generate_uid(None),
        "SeriesNumber": 1,
        "SeriesDescription": "Synthetic average of many scans",
        "ProtocolName": "Head and neck",
        "BodyPartExamined": "HEADNECK",
        "Modality": "CT",
        "Manufacturer": "aiace-node demo",
        "FrameOfReferenceUID": generate_uid(None),
        "PositionReferenceIndicator": "",
        "ImageType": ["DERIVED", "SECONDARY", "AXIAL"],
        "AcquisitionNumber": None,
        "KVP": None,
        "PatientPosition": "HFS",
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": list(ct.grid.spacing_mm[::-1]),
        "SliceThickness": float(ct.grid.thickness_mm[0]),
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
    }
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    folder.mkdir(parents=True, exist_ok=True)
    for number, (plane, z_mm) in enumerate(zip(ct.voxels, ct.grid.z_mm, strict=True), start=1):
        dataset.SOPInstanceUID = generate_uid(None)
        dataset.InstanceNumber = number
        dataset.ImagePositionPatient = [*ct.grid.origin_mm, float(z_mm)]
        dataset.set_pixel_data(plane, "MONOCHROME2", 16, generate_instance_uid=False)
        dataset.save_as(folder / f"{number:04}.dcm", enforce_file_format=True)
