import re
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from io import BytesIO

import numpy as np
import pydicom
import pytest
from pydicom.uid import ImplicitVRLittleEndian
from skimage.measure import points_in_poly

from aiace_node.dicom.elements import DicomError
from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.geometry.image import Image
from aiace_node.geometry.structure import Code, Structure
from aiace_node.geometry.trace import trace
from tests.dicom.foreign import square
from tests.synthetic import ORIENTATIONS, write_series

RING = Structure("Ring", {3.0: [square(22, 13, 4), square(20, 10, 10)]})


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    return ct(tmp_path_factory.mktemp("ct"))


def ct(folder, **options):
    write_series(folder, slices=3, **options)
    return read_folder(folder)


def write(series, *structures, **options):
    return write_structure_set(
        series, structures, model_name="demo", model_version="1.2", **options
    )


def written(series, *structures, **options):
    return pydicom.dcmread(BytesIO(write(series, *structures, **options)))


def points_of(dataset, roi=0):
    return [
        np.reshape(c.ContourData, (-1, 3)) for c in dataset.ROIContourSequence[roi].ContourSequence
    ]


def block(series):
    mask = np.zeros(series.grid.shape, bool)
    mask[1, 10:14, 20:24] = True
    mask[2, 5, 7] = True
    return Structure("Block", trace(Image(mask, series.grid)))


@pytest.mark.parametrize("position", ORIENTATIONS)
def test_a_mask_is_outlined_along_its_edge_in_any_orientation(tmp_path, position):
    series = ct(tmp_path, position=position)
    outline, one_voxel = points_of(written(series, block(series)))
    assert outline.min(axis=0).tolist() == [19.5, 9.5, 3]
    assert outline.max(axis=0).tolist() == [23.5, 13.5, 3]
    assert len(one_voxel) >= 3


def test_a_ring_is_the_same_to_union_and_even_odd_readers(series):
    centres = np.indices((40, 40)).reshape(2, -1).T
    with_island = replace(RING, contours={3.0: [*RING.contours[3.0], square(23, 14, 2)]})
    for structure, voxels in ((RING, 84), (with_island, 88)):
        inside = [points_in_poly(centres, p[:, :2]) for p in points_of(written(series, structure))]
        assert np.any(inside, axis=0).sum() == (np.sum(inside, axis=0) % 2).sum() == voxels


def test_nested_holes_on_request(series):
    (keyhole,) = points_of(written(series, RING))
    for structure in (RING, replace(RING, contours={3.0: [keyhole[:, :2]]})):
        assert [len(p) for p in points_of(written(series, structure, holes="nested"))] == [4, 4]


def test_no_decimal_string_is_too_long(tmp_path):
    z_mm = [-100 / 3, -91 / 3, -82 / 3]
    series = ct(tmp_path, origin_mm=(-249.51171875,) * 2, spacing_mm=(0.9765625,) * 2, z_mm=z_mm)
    data = write(series, block(series))
    runs = re.findall(rb"(?:[-\d.]+\\){8,}[-\d.]+", data)
    assert len(runs) == 2
    assert max(len(value) for run in runs for value in run.split(b"\\")) <= 16
    outline = points_of(pydicom.dcmread(BytesIO(data)))[0]
    assert outline[:, 0].min() == pytest.approx(-249.51171875 + 19.5 * 0.9765625, abs=1e-3)


def test_a_long_contour_is_written_in_implicit_vr(series):
    angles = np.linspace(0, 2 * np.pi, 4000, endpoint=False)
    circle = np.column_stack([150 * np.cos(angles), 120 * np.sin(angles)])
    dataset = written(series, Structure("External", {0.0: [circle]}))
    assert dataset.file_meta.TransferSyntaxUID == ImplicitVRLittleEndian
    assert np.abs(points_of(dataset)[0][:, :2] - circle).max() < 0.00051


def test_references_and_provenance(series):
    off_by_rounding = Structure("Organ", {6.04: [square(1, 2, 3)]}, color=(1, 2, 3))
    edited = replace(RING, algorithm="SEMIAUTOMATIC")
    dataset = written(
        series, off_by_rounding, edited, sop_instance_uid="1.2.9", predecessor_uid="1.2.8"
    )
    images = [pydicom.dcmread(path) for path, _ in series.slices]
    (frame,) = dataset.ReferencedFrameOfReferenceSequence
    (study,) = frame.RTReferencedStudySequence
    (referenced,) = study.RTReferencedSeriesSequence
    assert frame.FrameOfReferenceUID == images[0].FrameOfReferenceUID
    assert study.ReferencedSOPInstanceUID == dataset.StudyInstanceUID == images[0].StudyInstanceUID
    assert referenced.SeriesInstanceUID == images[0].SeriesInstanceUID != dataset.SeriesInstanceUID
    assert [image.ReferencedSOPInstanceUID for image in referenced.ContourImageSequence] == [
        image.SOPInstanceUID for image in images
    ]
    (contour,) = dataset.ROIContourSequence[0].ContourSequence
    (image,) = contour.ContourImageSequence
    assert image.ReferencedSOPInstanceUID == images[2].SOPInstanceUID
    assert (contour.ContourGeometricType, contour.ContourData[2]) == ("CLOSED_PLANAR", 6)
    assert dataset.ROIContourSequence[0].ROIDisplayColor == [1, 2, 3]
    rois = dataset.StructureSetROISequence
    assert [roi.ROIGenerationAlgorithm for roi in rois] == ["AUTOMATIC", "SEMIAUTOMATIC"]
    assert rois[0].ROIGenerationDescription == "demo 1.2"
    assert (dataset.SOPInstanceUID, dataset.ApprovalStatus) == ("1.2.9", "UNAPPROVED")
    assert dataset.PredecessorStructureSetSequence[0].ReferencedSOPInstanceUID == "1.2.8"


def test_the_same_uid_and_time_give_the_same_bytes_even_after_reading(series):
    fixed = {"sop_instance_uid": "1.2.9", "created": datetime(2025, 1, 2, tzinfo=UTC)}
    ring = replace(RING, code=Code("7647", "FMA", "Spinal cord"), description="Touches an end")
    data = write(series, ring, Structure("Empty", {}), **fixed)
    assert write(series, *read_structure_set(data).structures, **fixed) == data


def test_dciodvfy_finds_no_error_though_the_ct_lacks_type_2_attributes(tmp_path, program):
    series = ct(tmp_path, PatientName=None, StudyDate=None)
    structures = [
        replace(RING, code=Code("7647", "FMA", "Spinal cord"), description="a\\b\n" * 400),
        Structure("Not found", {}, description="Not found"),
        Structure("Rückenmark", {0.0: [square(1, 1, 3)]}, roi_type="", algorithm=""),
    ]
    data = write(series, *structures, label="x" * 30, operator="é" * 80, predecessor_uid="1.2.8")
    (tmp_path / "rs").write_bytes(data)
    report = subprocess.run([program("dciodvfy"), tmp_path / "rs"], capture_output=True).stderr
    assert b"RTStructureSet" in report
    assert b"Error" not in report, report


@pytest.mark.parametrize(
    ("character_set", "patient", "structure", "same_bytes"),
    [
        ("ISO_IR 100", "Tést^Phäntom", "Rückenmark", True),
        (["", "ISO 2022 IR 87"], "Test^Phantom=試験^模型=しけん^もけい", "Cord", True),
        ("ISO_IR 192", "試験^模型", "脊髄", True),
        (None, "Test^Phantom", "Rückenmark", True),
        ("ISO_IR 100", "Tést^Phäntom", "脊髄", False),
        (["", "ISO 2022 IR 87"], "Test^Phantom=試験^模型", "Rückenmark", False),
    ],
)
def test_names_in_other_alphabets(tmp_path, character_set, patient, structure, same_bytes):
    series = ct(tmp_path, SpecificCharacterSet=character_set, PatientName=patient)
    dataset = written(series, Structure(structure, {}))
    original = pydicom.dcmread(series.slices[0].path).get_item("PatientName").value
    assert (dataset.get_item("PatientName").value == original) == same_bytes
    assert dataset.PatientName == patient == series.header.patient_name
    assert dataset.StructureSetROISequence[0].ROIName == structure


@pytest.mark.parametrize(
    ("structures", "cause"),
    [
        ([RING, replace(RING, name="RING")], "more than one"),
        ([replace(RING, name="a\\b")], "backslash"),
        ([replace(RING, name=" ")], "1 to 64"),
        ([replace(RING, contours={1.5: [square(1, 1, 3)]})], "on no CT slice"),
        ([replace(RING, contours={3.0: [square(np.nan, 1, 3)]})], "not a position"),
        ([], "at least one"),
    ],
)
def test_refusals(series, structures, cause):
    with pytest.raises(DicomError, match=cause):
        write(series, *structures)


@pytest.mark.parametrize("name", ["rtstruct-trial.dcm", "rtstruct-eclipse.dcm"])
def test_real_polygons_survive_reading_and_writing(head_neck, program, tmp_path, name):
    original = read_structure_set(head_neck / name).structures
    series = read_folder(head_neck / "ct")
    (tmp_path / "rs").write_bytes(write(series, *original))
    report = subprocess.run([program("dciodvfy"), tmp_path / "rs"], capture_output=True).stderr
    assert b"Error" not in report, report

    def outlines(structure):
        planes = structure.contours.items()
        return {z: sorted(sorted(polygon.tolist()) for polygon in plane) for z, plane in planes}

    for before, after in zip(original, read_structure_set(tmp_path / "rs").structures, strict=True):
        assert outlines(after) == outlines(before), before.name
