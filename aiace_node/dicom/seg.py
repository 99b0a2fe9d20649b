"""A structure set of ours as a DICOM Segmentation, for a PACS.

Its frames lie on the CT's own rows and columns, in whichever orientation those are stored.
"""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import highdicom as hd
import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.sr.coding import Code
from pydicom.uid import CTImageStorage
from pydicom.valuerep import format_number_as_ds

from aiace_node.dicom.elements import DicomError
from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.dicom.rtstruct_write import (
    COPIED,
    COPIED_IF_PRESENT,
    MANUFACTURER,
    segmentation_uid,
)
from aiace_node.dicom.series import CtSeries, turn_of
from aiace_node.geometry.raster import rasterise_slice
from aiace_node.geometry.structure import Structure

_ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")
_TISSUE = Code("85756007", "SCT", "Tissue")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
_FROM_THE_SET = (
    *("SpecificCharacterSet", *COPIED, *COPIED_IF_PRESENT),
    *("InstanceCreationDate", "InstanceCreationTime", "SeriesDate", "SeriesTime"),
    *("SeriesDescription", "OperatorsName"),
)


def write_segmentation(series: CtSeries, structure_set: bytes) -> bytes:
    """The same structure set always gives the same UIDs. Empty structures are left out."""
    drawn = read_structure_set(structure_set)
    if drawn.referenced_image_uids != set(series.sop_instance_uids):
        raise DicomError("the structure set was not drawn on these images")
    structures = [structure for structure in drawn.structures if structure.contours]
    if not structures:
        raise DicomError("every structure is empty, and a segmentation cannot be")
    algorithm = hd.AlgorithmIdentificationSequence(
        drawn.model_name, _ARTIFICIAL_INTELLIGENCE, drawn.software_versions
    )
    segmentation = hd.seg.Segmentation(
        source_images=_source_images(series),
        pixel_array=_masks(series, structures),
        segmentation_type="BINARY",
        segment_descriptions=[_segment(n, s, algorithm) for n, s in enumerate(structures, start=1)],
        series_instance_uid=segmentation_uid(drawn.sop_instance_uid, "series"),
        series_number=1,
        sop_instance_uid=segmentation_uid(drawn.sop_instance_uid),
        instance_number=1,
        manufacturer=MANUFACTURER,
        manufacturer_model_name=drawn.model_name,
        software_versions=drawn.software_versions,
        device_serial_number="0",
        content_label="AIACE",
        content_description=drawn.description[:64],
    )
    # The set has the CT's identity in a character set that also holds the structures' names.
    # highdicom would refuse a sex or a date that the scanner wrote loosely, so it is not asked.
    original = pydicom.dcmread(BytesIO(structure_set))
    for keyword in _FROM_THE_SET:
        if keyword in original:
            segmentation[keyword] = original[keyword]
    segmentation.ContentDate, segmentation.ContentTime = original.SeriesDate, original.SeriesTime
    buffer = BytesIO()
    segmentation.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def _source_images(series: CtSeries) -> list[pydicom.Dataset]:
    """What highdicom asks of each CT image, with the Type 2 attributes that scanners leave out."""
    first = series.header.plane
    assert first is not None
    shared = dict.fromkeys(COPIED) | {
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        "StudyInstanceUID": series.header.study_uid,
        "SeriesInstanceUID": series.header.series_uid,
        "FrameOfReferenceUID": series.header.frame_of_reference_uid,
        "Rows": first.rows,
        "Columns": first.columns,
        "ImageOrientationPatient": _decimals(first.orientation),
        "PixelSpacing": _decimals(first.pixel_spacing_mm),
        "SliceThickness": f"{series.grid.steps_mm[0]:.4f}",
    }
    images = []
    for _, header in series.slices:
        assert header.plane is not None
        image = pydicom.Dataset()
        image.update(shared)  # type: ignore[arg-type]
        image.SOPInstanceUID = header.sop_instance_uid
        image.ImagePositionPatient = _decimals(header.plane.position_mm)
        images.append(image)
    return images


def _decimals(values: Sequence[float]) -> list[str]:
    return [format_number_as_ds(value) for value in values]


class _Masks(np.ndarray[Any, np.dtype[np.bool_]]):
    """highdicom adds the masks up to see whether they overlap, by default in 8 bytes a voxel."""

    def sum(self, axis: int) -> NDArray[np.uint16]:  # type: ignore[override]
        total: NDArray[np.uint16] = np.asarray(self).sum(axis, dtype=np.uint16)
        return total


def _masks(series: CtSeries, structures: Sequence[Structure]) -> _Masks:
    """[slice, stored row, stored column, structure]."""
    grid, plane = series.grid, series.header.plane
    assert plane is not None
    # Structure by structure, so that slices without it are never written and take no memory.
    masks = np.zeros((len(structures), len(grid.z_mm), plane.rows, plane.columns), np.bool_)
    for mask, structure in zip(turn_of(plane).view(masks), structures, strict=True):
        for z_mm, polygons in structure.contours.items():
            if (index := grid.slice_at(z_mm)) is None:
                raise DicomError(f"{structure.name} has a contour at z = {z_mm:g}, on no CT slice")
            mask[index] = rasterise_slice(polygons, grid)
    return np.moveaxis(masks, 0, -1).view(_Masks)


def _segment(
    number: int, structure: Structure, algorithm: hd.AlgorithmIdentificationSequence
) -> hd.seg.SegmentDescription:
    kind = structure.algorithm or "MANUAL"
    segment = hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=structure.name,
        segmented_property_category=_ANATOMICAL_STRUCTURE,
        segmented_property_type=Code(*structure.code) if structure.code else _TISSUE,
        algorithm_type=kind,
        algorithm_identification=None if kind == "MANUAL" else algorithm,
        display_color=hd.color.CIELabColor.from_rgb(*structure.color),
    )
    if structure.description:
        segment.SegmentDescription = structure.description
    return segment
