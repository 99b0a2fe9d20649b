import shutil

import pytest
from pydicom.uid import EnhancedCTImageStorage

from aiace_node.dicom.folder import read_folder
from aiace_node.errors import InputError
from tests.synthetic import make_series, write_series


def test_an_export_with_subfolders_clutter_and_a_copied_file(tmp_path):
    paths = write_series(tmp_path / "DICOM" / "S1", slices=3)
    paths[0].rename(paths[0].with_name("IM000001"))
    shutil.copy(paths[1], tmp_path / "0001 - Copy.dcm")
    for name, content in {"README.txt": b"notes", "._0001.dcm": b"\0\5\x16\7", "lock": b""}.items():
        (tmp_path / name).write_bytes(content)
    assert read_folder(tmp_path).grid.z_mm.tolist() == [0, 3, 6]


def test_a_cut_last_slice_is_not_passed_over(tmp_path):
    last = write_series(tmp_path, slices=3)[-1]
    for length in (2000, 100, 0):
        last.write_bytes(last.read_bytes()[:length])
        with pytest.raises(InputError, match=r"0002\.dcm.*cut short"):
            read_folder(tmp_path)


def test_two_images_under_one_uid(tmp_path):
    datasets = make_series(slices=3)
    datasets[2].SOPInstanceUID = datasets[1].SOPInstanceUID
    write_series(tmp_path, datasets)
    with pytest.raises(InputError, match="share one SOPInstanceUID"):
        read_folder(tmp_path)


def test_several_series_need_a_choice(tmp_path):
    write_series(tmp_path / "a", slices=2, SeriesInstanceUID="1.2.3")
    write_series(tmp_path / "b", slices=3, SeriesInstanceUID="1.2.4")
    with pytest.raises(InputError, match=r"1\.2\.3 \(2 images\); 1\.2\.4 \(3 images\)"):
        read_folder(tmp_path)
    assert len(read_folder(tmp_path, series_uid="1.2.4").slices) == 3


def test_folders_without_a_series(tmp_path):
    with pytest.raises(InputError, match="not a folder"):
        read_folder(tmp_path / "absent")
    with pytest.raises(InputError, match="no axial CT"):
        read_folder(tmp_path)
    write_series(tmp_path, slices=1, SOPClassUID=EnhancedCTImageStorage)
    with pytest.raises(InputError, match="multi-frame"):
        read_folder(tmp_path)
