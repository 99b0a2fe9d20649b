"""Small CT series for tests, built with pydicom alone."""

from io import BytesIO
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, ImplicitVRLittleEndian, generate_uid
from pydicom.valuerep import format_number_as_ds

ORIENTATIONS = {
    "HFS": (1, 0, 0, 0, 1, 0),
    "HFP": (-1, 0, 0, 0, -1, 0),
    "FFS": (-1, 0, 0, 0, 1, 0),
    "FFP": (1, 0, 0, 0, -1, 0),
    "HFDL": (0, -1, 0, 1, 0, 0),
    "HFDR": (0, 1, 0, -1, 0, 0),
    "FFDL": (0, 1, 0, 1, 0, 0),
    "FFDR": (0, -1, 0, -1, 0, 0),
}


def phantom(slices=20, rows=48, columns=64):
    """HU as [z, y, x]: an oval of tissue in air, with a bone in its left posterior quarter."""
    y, x = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
    plane = np.where((x / 0.85) ** 2 + (y / 0.8) ** 2 < 1, 20, -1000)
    plane[np.hypot(x - 0.4, y - 0.25) < 0.18] = 900
    # Each slice differs from the others, so a wrong order shows.
    return (plane + (plane > -1000) * (np.arange(slices)[:, None, None] % 50)).astype(np.int16)


def make_series(
    voxels=None,
    *,
    slices=20,
    z_mm=None,
    origin_mm=(0.0, 0.0),
    spacing_mm=(1.0, 1.0),
    position="HFS",
    transfer_syntax=ExplicitVRLittleEndian,
    **attributes,
):
    """One data set per slice of `voxels` (HU as [z, y, x]; by default a `phantom`).

    `origin_mm` and `spacing_mm` are (x, y) of that array, whichever `position` it is stored in.
    Slices are 3 mm apart from z = 0 unless `z_mm` says otherwise. `attributes` are DICOM keywords
    to set on every slice; None removes one. Every call makes new UIDs.
    """
    if voxels is None:
        voxels = phantom(slices if z_mm is None else len(z_mm))
    if z_mm is None:
        z_mm = 3.0 * np.arange(len(voxels))
    orientation = ORIENTATIONS[position]
    along_row, down_column = np.array(orientation[:2]), np.array(orientation[3:5])
    size = np.array(voxels.shape[:0:-1])
    first = np.where(along_row + down_column < 0, size - 1, 0)
    rows, columns = abs(down_column) @ size, abs(along_row) @ size
    row, column = np.indices((rows, columns))[..., None]
    x_index, y_index = np.moveaxis(first + row * down_column + column * along_row, -1, 0)
    shared = {
        "SOPClassUID": CTImageStorage,
        "StudyInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(),
        "FrameOfReferenceUID": generate_uid(),
        "PatientName": "Test^Phantom",
        "PatientID": "PHANTOM-1",
        "StudyDate": "20240102",
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ProtocolName": "Head and neck",
        "SeriesNumber": 2,
        "SliceThickness": 3,
        "PatientPosition": position,
        "ImageOrientationPatient": list(orientation),
        "PixelSpacing": _decimals(abs(down_column) @ spacing_mm, abs(along_row) @ spacing_mm),
        "Rows": int(rows),
        "Columns": int(columns),
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
        "RescaleIntercept": -1024,
        "RescaleSlope": 1,
    }
    datasets = []
    for number, (plane, z) in enumerate(zip(voxels, z_mm, strict=True), start=1):
        own = {
            "SOPInstanceUID": generate_uid(),
            "InstanceNumber": number,
            "ImagePositionPatient": _decimals(*(origin_mm + first * np.array(spacing_mm)), z),
            "PixelData": (plane[y_index, x_index].clip(-1024) + 1024).astype("<u2").tobytes(),
        }
        dataset = Dataset()
        dataset.update({k: v for k, v in (shared | own | attributes).items() if v is not None})
        dataset.file_meta = FileMetaDataset()
        if transfer_syntax in (ExplicitVRLittleEndian, ImplicitVRLittleEndian):
            dataset.file_meta.TransferSyntaxUID = transfer_syntax
        else:
            dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
            dataset.compress(transfer_syntax, generate_instance_uid=False)
        datasets.append(dataset)
    return datasets


def to_bytes(dataset):
    """The data set as a DICOM file."""
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def write_series(folder, datasets=None, **options):
    """Save `datasets`, or else `make_series(**options)`, and return the files in that order."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = []
    for index, dataset in enumerate(make_series(**options) if datasets is None else datasets):
        paths.append(Path(folder) / f"{index:04}.dcm")
        paths[-1].write_bytes(to_bytes(dataset))
    return paths


def _decimals(*values):
    return [format_number_as_ds(float(value)) for value in values]
