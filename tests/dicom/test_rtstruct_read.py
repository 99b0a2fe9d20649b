import subprocess
from io import BytesIO

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.uid import ImplicitVRLittleEndian

from aiace_node.dicom.elements import DicomError
from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.rtstruct_read import read_structure_set, snap
from aiace_node.geometry.image import Grid
from aiace_node.geometry.raster import rasterise
from aiace_node.training.cases import read_nifti
from tests.dicom.damage import damaged
from tests.dicom.foreign import contour, item, square, structure_set
from tests.synthetic import make_series, to_bytes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

GRID = Grid((0, 0), (1, 1), 32, 40, np.array([0.0, 3.0, 6.0]))
OUTER, HOLE, ISLAND = square(20, 10, 10), square(22, 13, 4), square(23, 14, 2)
KEYHOLE = np.concatenate([OUTER[:1], HOLE[:1], HOLE[::-1], OUTER])


def read_one(*contours):
    (structure,) = read_structure_set(to_bytes(structure_set({"Organ": list(contours)}))).structures
    return structure


def mask_of(*polygons, kind="CLOSED_PLANAR"):
    return rasterise(read_one(*(contour(p, 3, kind) for p in polygons)).contours, GRID)


@pytest.mark.parametrize("kind", ["CLOSED_PLANAR", "CLOSEDPLANAR_XOR"])
@pytest.mark.parametrize(
    "ring", [(OUTER, HOLE), (HOLE, OUTER), (OUTER[::-1], HOLE), (OUTER, HOLE[::-1]), (KEYHOLE,)]
)
def test_a_ring_however_it_is_written(ring, kind):
    expected = np.zeros(GRID.shape, bool)
    expected[1, 10:20, 20:30] = True
    expected[1, 13:17, 22:26] = False
    assert np.array_equal(mask_of(*ring, kind=kind), expected)
    assert mask_of(ISLAND, *ring, kind=kind).sum() == 88


def test_a_keyhole_comes_out_as_outline_and_hole():
    outline, hole = read_one(contour(KEYHOLE)).contours[0]
    assert sorted(outline.tolist()) == sorted(OUTER.tolist())
    assert sorted(hole.tolist()) == sorted(HOLE.tolist())


def test_a_speck_a_lone_point_and_a_repeated_first_vertex():
    closed_twice = np.concatenate([square(2, 3, 20), square(2, 3, 20)[:1]])
    assert mask_of(closed_twice, square(30, 30, 0.1), [(5, 5)]).sum() == 400
    assert len(read_one(contour(closed_twice)).contours[0][0]) == 4


def test_a_polygon_that_leaves_the_image_is_clipped():
    mask = mask_of(square(-5, 28, 10))
    assert mask.sum() == mask[1, 28:, :5].size == mask[1, 28:, :5].sum()


def test_a_rounded_z_is_the_same_slice():
    grid = Grid((0, 0), (1, 1), 32, 40, np.array([-12.345, -9.345]))
    structure, note = snap(read_one(contour(OUTER, -12.35), contour(HOLE, -12.34)), grid)
    assert (list(structure.contours), note) == ([-12.345], "")
    assert rasterise(structure.contours, grid).sum() == 84


def test_contours_between_slices_are_left_out_and_said_to_be():
    structure, note = snap(read_one(*(contour(square(2, 3, z + 1), z) for z in range(7))), GRID)
    assert rasterise(structure.contours, GRID).sum(axis=(1, 2)).tolist() == [1, 16, 49]
    assert "4 of 7" in note


def test_a_long_contour_with_vr_un():
    angles = np.linspace(0, 2 * np.pi, 4000, endpoint=False)
    circle = np.column_stack([100 * np.cos(angles), 50 * np.sin(angles)])
    data = to_bytes(structure_set({"Organ": [contour(circle)]}))
    assert b"\x06\x30\x50\x00UN" in data
    assert np.abs(read_structure_set(data).structures[0].contours[0][0] - circle).max() < 1e-7


def test_items_are_joined_by_number():
    dataset = structure_set({"A": [contour(OUTER)], "B": [], "C": [contour(HOLE)], "D": []})
    first, _, third, fourth = dataset.ROIContourSequence
    del fourth.ContourSequence
    third.ROIDisplayColor = [1, 20, 255]
    dataset.ROIContourSequence = [third, fourth, first]
    dataset.RTROIObservationsSequence = [item(ReferencedROINumber=3, RTROIInterpretedType="PTV")]
    structures = read_structure_set(to_bytes(dataset)).structures
    voxels = {s.name: rasterise(s.contours, GRID).sum() for s in structures}
    assert voxels == {"A": 100, "B": 0, "C": 16, "D": 0}
    assert (structures[2].roi_type, structures[2].color) == ("PTV", (1, 20, 255))


@pytest.mark.parametrize("implicit", [True, False])
def test_no_preamble_or_file_meta(implicit):
    dataset = structure_set({"Organ": [contour(OUTER)]})
    del dataset.file_meta
    file = BytesIO()
    dataset.save_as(file, implicit_vr=implicit, little_endian=True)
    assert b"DICM" not in file.getvalue()
    assert read_structure_set(file.getvalue()).structures[0].contours[0][0].shape == (4, 2)


def test_points_lines_and_oblique_contours():
    rois = {
        "Iso": [contour([(1, 2)], 3, "POINT")],
        "Catheter": [contour(OUTER, kind="OPEN_PLANAR")],
        "Sagittal": [contour(OUTER, [0, 3, 3, 0])],
    }
    result = read_structure_set(to_bytes(structure_set(rois)))
    assert result.points == {"Iso": (1, 2, 3)}
    assert result.unreadable == {
        "Catheter": "it has contours that are not closed",
        "Sagittal": "it has contours that are not axial",
    }
    assert [structure.contours for structure in result.structures] == [{}, {}]


def test_copies_of_a_name_are_ambiguous():
    dataset = structure_set({"Heart": [], "Heart (1)": [], "Lung_L": [], "Lung_R": []})
    assert read_structure_set(to_bytes(dataset)).ambiguous_names == {"Heart", "Heart (1)"}


def test_review_and_text():
    dataset = structure_set(
        {"Rückenmark": []},
        SpecificCharacterSet="ISO_IR 100",
        ApprovalStatus="APPROVED",
        ReviewerName="Test^Prüfer",
    )
    result = read_structure_set(to_bytes(dataset))
    assert (result.structures[0].name, result.reviewer) == ("Rückenmark", "Test^Prüfer")
    assert result.approval == "APPROVED"


def encodings():
    for undefined_length in (False, True):
        dataset = structure_set({"A": [contour(KEYHOLE), contour(HOLE, 3)], "B": [contour(OUTER)]})
        for element in dataset.iterall():
            if element.VR == "SQ":
                element.is_undefined_length = undefined_length
                for child in element.value:
                    child.is_undefined_length_sequence_item = undefined_length
        yield to_bytes(dataset)
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
        yield to_bytes(dataset)


FILES = list(encodings())


@pytest.mark.parametrize("data", FILES, ids=range(len(FILES)))
def test_a_file_cut_at_any_byte_is_refused(data):
    for padding in (b"", bytes(3), bytes(500)):
        assert len(read_structure_set(data + padding).structures) == 2
    for length in range(len(data)):
        with pytest.raises(DicomError):
            read_structure_set(data[:length])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"19.5", b"nan ", "beyond"),
        (b"19.5", b"1e99", "beyond"),
        (b"19.5", b"19,5", "no number"),
        (b"19.5\\", b"19.50", "lacks"),
    ],
)
def test_bad_coordinates(old, new, cause):
    with pytest.raises(DicomError, match=cause):
        read_structure_set(FILES[0].replace(old, new, 1))


def test_a_ct_image_is_not_a_structure_set():
    with pytest.raises(DicomError, match="not an RT Structure Set"):
        read_structure_set(to_bytes(make_series(slices=1)[0]))


def test_endless_nesting_is_refused():
    opening = b"\x06\x30\x39\x00\xff\xff\xff\xff\xfe\xff\x00\xe0\xff\xff\xff\xff"
    with pytest.raises(DicomError, match="nested"):
        read_structure_set(b"\x08\0\x05\0\0\0\0\0" + opening * 5000)


@settings(max_examples=400)
@given(st.sampled_from(FILES).flatmap(damaged))
def test_any_bytes_give_structures_or_a_refusal(data):
    try:
        structures = read_structure_set(data).structures
    except DicomError as error:
        assert "cannot be read: " in str(error)
    else:
        for structure in structures:
            for plane in structure.contours.values():
                assert all(len(p) >= 3 and np.isfinite(p).all() for p in plane)


def grid_round(structures):
    """For a set whose CT is not at hand: off-centre pixels, and the set's own planes."""
    z_mm = np.unique([z for structure in structures for z in structure.contours])
    step_mm = np.median(np.diff(z_mm))
    z_mm = z_mm[0] + step_mm * np.arange(round(np.ptp(z_mm) / step_mm) + 1)
    xy = np.concatenate([p for s in structures for plane in s.contours.values() for p in plane])
    columns, rows = (np.ptp(xy, axis=0) / (1.9, 2.3)).astype(int) + 5
    return Grid(tuple(xy.min(axis=0) - 3.0137), (1.9, 2.3), rows, columns, z_mm)


@pytest.mark.parametrize(
    ("fixture", "name", "count"),
    [
        ("vendors", "eclipse.dcm", 16),
        ("vendors", "mim.dcm", 5),
        ("vendors", "raystation.dcm", 2),
        ("thorax", "rtstruct-pinnacle.dcm", 4),
    ],
)
def test_real_sets_agree_with_plastimatch(request, program, tmp_path, fixture, name, count):
    path = request.getfixturevalue(fixture) / name
    structures = read_structure_set(path).structures
    assert [s.name for s in structures] == [
        roi.ROIName for roi in pydicom.dcmread(path).StructureSetROISequence
    ]
    assert len(structures) == count
    grid = grid_round(structures)
    options = {
        "--origin": (*grid.origin_mm, grid.z_mm[0]),
        "--spacing": (*grid.spacing_mm, grid.thickness_mm[0]),
        "--dim": grid.shape[::-1],
    }
    command = [program("plastimatch"), "convert", "--input", path, "--xor-contours"]
    command += ["--output-prefix", tmp_path, "--prefix-format", "nii"]
    command += [part for key, xyz in options.items() for part in (key, " ".join(map(str, xyz)))]
    subprocess.run(command, check=True, capture_output=True)
    for structure in filter(lambda structure: structure.contours, structures):
        assert snap(structure, grid)[1] == ""
        ours = rasterise(structure.contours, grid)
        theirs = read_nifti(tmp_path / f"{structure.name}.nii").voxels > 0
        assert ours.any()
        assert (ours != theirs).sum() <= 0.001 * ours.sum(), structure.name


def test_a_real_set_names_its_ct(thorax):
    series = read_folder(thorax)
    result = read_structure_set(thorax / "rtstruct-pinnacle.dcm")
    assert result.referenced_series_uids == (series.header.series_uid,)
    assert result.frame_of_reference_uids == (series.header.frame_of_reference_uid,)
    assert result.referenced_image_uids == set(series.sop_instance_uids)
