import subprocess

import numpy as np
import pydicom
import pytest
from pydicom.uid import ImplicitVRLittleEndian, JPEG2000Lossless

from aiace_node.dicom.elements import DicomError
from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.pixels import load_image, load_slice
from tests.synthetic import ORIENTATIONS, make_series, phantom, write_series

NOISE = np.random.default_rng(0).integers(-1024, 3071, (3, 36, 40), dtype=np.int16)


@pytest.mark.parametrize("position", ORIENTATIONS)
def test_every_orientation_loads_as_the_same_image(tmp_path, position):
    paths = write_series(
        tmp_path, voxels=NOISE, position=position, origin_mm=(-20, 7), spacing_mm=(0.5, 2)
    )
    series = read_folder(tmp_path)
    image = load_image(series)
    assert np.array_equal(image.voxels, NOISE)
    assert (image.grid.origin_mm, image.grid.spacing_mm) == ((-20, 7), (0.5, 2))
    assert np.array_equal(load_slice(series, 1), NOISE[1])

    # The standard's own equation (PS3.3 C.7.6.2.1.1), for stored row 3, column 11.
    stored = pydicom.dcmread(paths[2])
    along_row, down_column = np.reshape(stored.ImageOrientationPatient, (2, 3))
    x_mm, y_mm, _ = (
        np.array(stored.ImagePositionPatient)
        + along_row * stored.PixelSpacing[1] * 11
        + down_column * stored.PixelSpacing[0] * 3
    )
    column, row = image.grid.to_pixels((x_mm, y_mm)).round().astype(int)
    assert image.voxels[2, row, column] == int(stored.pixel_array[3, 11]) - 1024


def load_words(folder, words, **attributes):
    """The HU of a row of stored values."""
    pixels = np.array([words, words]).astype("<u2").tobytes()
    write_series(folder, voxels=phantom(2, 2, len(words)), PixelData=pixels, **attributes)
    return load_image(read_folder(folder)).voxels[0, 0].tolist()


@pytest.mark.parametrize(
    ("words", "attributes", "hu"),
    [
        ([0, 1024, 33791, 65535], {}, [-1024, 0, 32767, 32767]),
        ([-1000, 40, -3024], {"PixelRepresentation": 1, "RescaleIntercept": 0}, [-1000, 40, -1024]),
        ([0, 1000], {"RescaleSlope": 1.5, "RescaleIntercept": -1000}, [-1000, 500]),
        ([0xF400, 0x0FFF], {"BitsStored": 12, "HighBit": 11}, [0, 3071]),
        (
            [0x0FFF, 0xFFFF, 5],
            {"BitsStored": 12, "HighBit": 11, "PixelRepresentation": 1, "RescaleIntercept": 0},
            [-1, -1, 5],
        ),
        ([63536, 1024], {"PixelPaddingValue": 63536}, [-1000, 0]),
        ([-2000, 1024], {"PixelPaddingValue": -2000, "PixelRepresentation": 1}, [-1000, 0]),
        (
            [63536, 2096],
            {"PixelPaddingValue": 63536, "BitsStored": 12, "HighBit": 11},
            [-1000, 1072],
        ),
        (
            [4999, 5000, 5500, 6001],
            {"PixelPaddingValue": 6000, "PixelPaddingRangeLimit": 5000},
            [3975, -1000, -1000, 4977],
        ),
    ],
)
def test_stored_values_to_hounsfield_units(tmp_path, words, attributes, hu):
    assert load_words(tmp_path, words, **attributes) == hu


def test_each_slice_has_its_own_rescale(tmp_path):
    datasets = make_series(np.zeros((2, 4, 4), np.int16))
    datasets[1].RescaleSlope, datasets[1].RescaleIntercept = 2, -1000
    write_series(tmp_path, datasets)
    assert load_image(read_folder(tmp_path)).voxels[:, 0, 0].tolist() == [0, 1048]


def signed_noise():
    datasets = make_series(NOISE, PixelRepresentation=1, RescaleIntercept=0)
    for dataset, plane in zip(datasets, NOISE, strict=True):
        dataset.PixelData = plane.tobytes()
    return datasets


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        "dcmcjpeg +e1",
        "dcmcjpeg +el",
        "dcmcjpeg +e1 +fs 1",
        "dcmcjpls",
        "dcmcrle",
        "dcmconv +tb",
        "dcmconv +ti -e -F",
    ],
)
def test_files_made_by_dcmtk(tmp_path, program, command, signed):
    name, *options = command.split()
    (tmp_path / "out").mkdir()
    for path in write_series(tmp_path / "in", signed_noise() if signed else make_series(NOISE)):
        subprocess.run([program(name), *options, path, tmp_path / "out" / path.name], check=True)
    assert np.array_equal(load_image(read_folder(tmp_path / "out")).voxels, NOISE)


@pytest.mark.parametrize("syntax", [ImplicitVRLittleEndian, JPEG2000Lossless])
def test_files_made_by_pydicom(tmp_path, syntax):
    write_series(tmp_path, voxels=NOISE, transfer_syntax=syntax, position="FFDR")
    assert np.array_equal(load_image(read_folder(tmp_path)).voxels, NOISE)


def test_a_file_that_shrank_or_went(tmp_path):
    paths = write_series(tmp_path, slices=3)
    series = read_folder(tmp_path)
    paths[1].write_bytes(paths[1].read_bytes()[:-10])
    paths[2].unlink()
    for index in (1, 2):
        with pytest.raises(DicomError, match=series.sop_instance_uids[index]):
            load_slice(series, index)


@pytest.mark.parametrize("name", ["dcmcjpeg", "dcmcjpls", "dcmcrle"])
@pytest.mark.parametrize("fault", ["garbage", "half", "other size"])
def test_a_damaged_compressed_image_is_refused(tmp_path, program, name, fault):
    for path in write_series(tmp_path, voxels=NOISE):
        subprocess.run([program(name), path, path], check=True)
        dataset = pydicom.dcmread(path)
        frame = next(pydicom.encaps.generate_frames(dataset.PixelData, number_of_frames=1))
        if fault == "other size":
            dataset.Rows = 48
        else:
            frame = frame[: len(frame) // 4 * 2] if fault == "half" else frame[:2] + bytes(200)
        dataset.PixelData = pydicom.encaps.encapsulate([frame])
        dataset.save_as(path)
    with pytest.raises(DicomError, match="cannot be read"):
        load_image(read_folder(tmp_path))


def test_the_real_ct_agrees_with_pydicom(head_neck):
    series = read_folder(head_neck)
    image = load_image(series)
    assert image.voxels.shape == (130, 512, 512)
    for index in (0, 77, 129):
        dataset = pydicom.dcmread(series.slices[index].path)
        assert dataset.ImagePositionPatient[2] == image.grid.z_mm[index]
        assert np.abs(image.voxels[index] - (dataset.pixel_array * 1.001 - 1024)).max() <= 0.5001
