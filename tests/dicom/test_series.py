from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiace_node.dicom.header import read_header
from aiace_node.dicom.series import MAX_SLICES, SeriesError, build_series, check_series
from tests.synthetic import ORIENTATIONS, make_series, phantom, to_bytes


def headers_of(datasets):
    return [read_header(to_bytes(dataset)) for dataset in datasets]


def stack(z_mm=(0, 3, 6, 9), **options):
    return make_series(phantom(len(z_mm), 6, 8), z_mm=z_mm, **options)


def verdict(datasets, **options):
    return [(p.code, p.releasable) for p in check_series(headers_of(datasets), **options)]


def series_of(datasets):
    return build_series((Path(), header) for header in headers_of(datasets))


def test_pixel_spacing_is_rows_then_columns():
    grid = series_of(stack(PixelSpacing=[2, 1])).grid
    assert grid.to_mm((20, 10)).tolist() == [20, 20]


def test_geometry_ignores_patient_position():
    grid = series_of(stack(PatientPosition="FFS", origin_mm=(-5, 7))).grid
    assert grid.origin_mm == (-5, 7)


def test_order_and_spacing_come_from_the_positions():
    datasets = stack([4, 0, 6, 2], SliceThickness=3)
    series = series_of(datasets)
    assert series.grid.z_mm.tolist() == [0, 2, 4, 6]
    assert series.sop_instance_uids == [datasets[i].SOPInstanceUID for i in (1, 3, 0, 2)]


def test_a_gap_is_held_and_if_allowed_keeps_the_true_positions():
    datasets = stack([0, 3, 6, 9, 15, 21])
    (problem,) = check_series(headers_of(datasets))
    assert problem.releasable
    assert "6 mm between z = 9 and z = 15" in problem.reason
    assert verdict(datasets, allow_uneven_spacing=True) == []
    assert series_of(datasets).grid.z_mm.tolist() == [0, 3, 6, 9, 15, 21]


@pytest.mark.parametrize("step_mm", [0.3, 0.625, 1.25])
def test_rounded_positions_are_accepted_but_one_lost_slice_is_seen(step_mm):
    datasets = stack((np.arange(16) * step_mm - 100).round(1))
    assert verdict(datasets) == []
    assert verdict(datasets[:7] + datasets[8:]) == [("uneven_spacing", True)]


def test_rounding_that_differs_from_slice_to_slice_is_accepted():
    datasets = stack()
    for dataset, x_mm, spacing_mm, cosine in zip(
        datasets,
        (-249.51171875, -249.512, -249.5, -249.51),
        (0.9765625, 0.976562, 0.97656, 0.9766),
        (0, 1e-4, -2e-10, 6.123e-17),
        strict=True,
    ):
        dataset.ImagePositionPatient[0] = x_mm
        dataset.PixelSpacing = [spacing_mm] * 2
        dataset.ImageOrientationPatient = [0.9999, cosine, 0, -cosine, 1, cosine]
    assert verdict(datasets) == []


def test_gantry_tilt():
    angle = np.radians(2.5)
    cosines = [1, 0, 0, 0, round(np.cos(angle), 6), round(-np.sin(angle), 6)]
    (problem,) = check_series(headers_of(stack(ImageOrientationPatient=cosines)))
    assert (problem.code, problem.releasable) == ("tilted", False)
    assert "2.50 degrees" in problem.reason


def test_shear_is_never_straightened():
    datasets = stack()
    for dataset in datasets:
        z_mm = dataset.ImagePositionPatient[2]
        dataset.ImagePositionPatient = [0, round(z_mm * np.tan(np.radians(2.5)), 4), z_mm]
    with pytest.raises(SeriesError, match=r"shear of 2\.5 degrees"):
        series_of(datasets)


@pytest.mark.parametrize(
    ("cosines", "codes"),
    [
        ([0.999848, 0.017452, 0, -0.017452, 0.999848, 0], ["rotated"]),
        ([1, 0, 0, 0, 0, -1], ["tilted"]),
        ([1, 0, 0, 1, 0, 0], ["bad_image"]),
        ([1, -2e-10, 1e-6, 2e-10, 0.999999, 0], []),
    ],
)
def test_other_orientations(cosines, codes):
    assert [code for code, _ in verdict(stack(ImageOrientationPatient=cosines))] == codes


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"PatientID": "OTHER"}, "mixed_patients"),
        ({"PatientName": "Test^Other"}, "mixed_patients"),
        ({"FrameOfReferenceUID": "1.2.3"}, "mixed_frames"),
        ({"StudyInstanceUID": "1.2.3"}, "mixed_series"),
        ({"ImagePositionPatient": [0, 0, 6]}, "duplicate_positions"),
        ({"PixelSpacing": [1.5, 1.5]}, "mixed_sizes"),
        ({"Rows": 8, "Columns": 6}, "mixed_sizes"),
        ({"ImageOrientationPatient": [-1, 0, 0, 0, 1, 0]}, "mixed_orientations"),
    ],
)
def test_one_odd_slice_cannot_be_released(change, code):
    datasets = stack()
    datasets[3].update(change)
    assert verdict(datasets) == [(code, False)]
    with pytest.raises(SeriesError) as caught:
        series_of(datasets)
    assert "Test^" not in str(caught.value) and "PHANTOM" not in str(caught.value)


def test_empty_name_components_make_no_other_patient():
    datasets = stack()
    datasets[0].PatientName = "Test^Phantom^^^"
    assert verdict(datasets) == []


def test_a_localizer_is_left_out():
    datasets = stack([0, 3, 6, 100])
    datasets[3].ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    datasets[3].ImageOrientationPatient = [1, 0, 0, 0, 0, -1]
    assert verdict(datasets) == []
    assert series_of(datasets).grid.z_mm.tolist() == [0, 3, 6]
    assert verdict(datasets[3:]) == [("no_images", False)]


def test_a_single_slice():
    assert verdict(stack([0])) == [("single_slice", True)]


def test_an_iodine_map():
    assert verdict(stack(RescaleType="MGML")) == [("not_hounsfield", True)]


HEADER = headers_of(stack([0]))[0]


def test_limits():
    assert check_series([HEADER] * (MAX_SLICES + 1))[0].code == "too_large"
    wide = replace(HEADER, plane=replace(HEADER.plane, rows=2048, columns=2048))
    assert check_series([wide] * 600)[-1].code == "too_large"


@given(
    st.lists(
        st.tuples(
            st.tuples(*[st.sampled_from([0, 0, 0, 0.05, 9])] * 2, st.floats(-1e5, 1e5)),
            st.just(ORIENTATIONS["HFS"]) | st.tuples(*[st.floats(-1.01, 1.01)] * 6),
        ),
        max_size=4,
    )
)
def test_any_placement_gives_a_straight_stack_or_a_reason(placements):
    planes = [replace(HEADER.plane, position_mm=p, orientation=o) for p, o in placements]
    headers = [replace(HEADER, sop_instance_uid=str(n), plane=p) for n, p in enumerate(planes)]
    try:
        grid = build_series((Path(), header) for header in headers).grid
    except SeriesError as error:
        assert error.problems
    else:
        assert (np.diff(grid.z_mm) > 0.1).all()
        assert np.ptp([plane.position_mm[:2] for plane in planes], axis=0).max() < 0.2
