import subprocess
from io import BytesIO

import numpy as np
import pydicom
import pytest

from aiace_node.dicom.elements import DicomError
from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.rtstruct_read import read_structure_set, snap
from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.dicom.seg import write_segmentation
from aiace_node.geometry.raster import rasterise
from aiace_node.geometry.structure import Code, Structure
from tests.segmentations import voxel_centres
from tests.synthetic import ORIENTATIONS, make_series, write_series


def box(left, top, right, bottom):
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


# On a grid with its first pixel at (-10, 5), 1 mm apart in x and 2 mm in y.
RING = Structure("Ring", {3.0: [box(19.5, 10, 24.5, 18), box(20.5, 12, 21.5, 14)]})
DOT = Structure("Dot", {3.0: [box(19.5, 10, 20.5, 12)], 15.0: [box(-3.5, 40, -2.5, 42)]})
CENTRES = {
    "Ring": {(x, y, 3) for x in range(20, 25) for y in (11, 13, 15, 17)} - {(21, 13, 3)},
    "Dot": {(20, 11, 3), (-3, 41, 15)},
}


def ct(folder, **options):
    options = {"z_mm": [0, 3, 6, 15], "origin_mm": (-10, 5), "spacing_mm": (1, 2)} | options
    write_series(folder, images := make_series(**options))
    return read_folder(folder, allow_uneven_spacing=True), images


def convert(series, *structures):
    drawn = write_structure_set(series, structures, model_name="model", model_version="1")
    return write_segmentation(series, drawn)


def errors_of(data, tmp_path, program):
    (tmp_path / "seg").write_bytes(data)
    report = subprocess.run([program("dciodvfy"), tmp_path / "seg"], capture_output=True).stderr
    assert b"Segmentation" in report
    return [line for line in report.splitlines() if line.startswith(b"Error")]


@pytest.mark.parametrize("position", ORIENTATIONS)
def test_voxels_lie_where_they_were_drawn_on_the_cts_own_frames(tmp_path, position):
    series, images = ct(tmp_path, position=position)
    seg = pydicom.dcmread(BytesIO(convert(series, RING, Structure("Not found", {}), DOT)))
    assert voxel_centres(seg) == CENTRES
    assert seg.SegmentsOverlap == "YES"
    assert (seg.Rows, seg.Columns) == (images[0].Rows, images[0].Columns)
    by_uid = {image.SOPInstanceUID: image for image in images}
    for frame in seg.PerFrameFunctionalGroupsSequence:
        (source,) = frame.DerivationImageSequence[0].SourceImageSequence
        own = frame.PlanePositionSequence[0].ImagePositionPatient
        assert own == by_uid[source.ReferencedSOPInstanceUID].ImagePositionPatient


def test_frames_whose_pixels_do_not_fill_whole_bytes(tmp_path):
    series, _ = ct(tmp_path, voxels=np.zeros((4, 21, 37), np.int16))
    assert voxel_centres(pydicom.dcmread(BytesIO(convert(series, RING, DOT)))) == CENTRES


def test_dciodvfy_finds_no_error_though_the_ct_lacks_type_2_attributes(tmp_path, program):
    series, _ = ct(tmp_path / "ct", PatientName=None, StudyDate=None, SliceThickness=None)
    coded = Structure("Cord", DOT.contours, code=Code("7647", "FMA", "Spinal cord"))
    by_hand = Structure("Rückenmark", DOT.contours, description="Short", algorithm="MANUAL")
    assert errors_of(convert(series, RING, coded, by_hand), tmp_path, program) == []


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize(
    ("character_set", "name"),
    [("ISO_IR 100", "Tést^Phäntom"), (["", "ISO 2022 IR 87"], "Test^Phantom=試験^模型")],
)
@pytest.mark.parametrize("label", ["Ring", "Rückenmark"])
def test_the_patient_is_the_cts_however_loosely_written(tmp_path, character_set, name, label):
    loose = {"PatientSex": "U", "PatientBirthDate": "00000000", "PatientName": name}
    series, (image, *_) = ct(tmp_path, SpecificCharacterSet=character_set, **loose)
    seg = pydicom.dcmread(BytesIO(convert(series, Structure(label, RING.contours))))
    for keyword in (*loose, "PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert seg[keyword].value == image[keyword].value
    assert seg.SegmentSequence[0].SegmentLabel == label


def test_another_series_or_an_empty_set_is_refused(tmp_path):
    (first, _), (second, _) = ct(tmp_path / "1"), ct(tmp_path / "2")
    with pytest.raises(DicomError, match="not drawn on these images"):
        write_segmentation(
            second, write_structure_set(first, [RING], model_name="m", model_version="1")
        )
    with pytest.raises(DicomError, match="every structure is empty"):
        convert(first, Structure("Not found", {}))


def test_the_real_ct(head_neck, tmp_path, program):
    series = read_folder(head_neck / "ct")
    drawn = read_structure_set(head_neck / "rtstruct-trial.dcm").structures
    parotids = [snap(one, series.grid)[0] for one in drawn if "parot" in one.name.lower()]
    data = convert(series, *parotids)
    assert errors_of(data, tmp_path, program) == []
    found = voxel_centres(pydicom.dcmread(BytesIO(data)))
    assert len(found) >= 2
    for parotid in parotids:
        assert len(found[parotid.name]) == rasterise(parotid.contours, series.grid).sum()
        outline = np.concatenate([p for plane in parotid.contours.values() for p in plane])
        centres = np.array(list(found[parotid.name]))[:, :2]
        assert np.abs(centres.min(axis=0) - outline.min(axis=0)).max() < 2
