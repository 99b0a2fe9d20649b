from itertools import permutations, product

import nibabel
import numpy as np
import pytest

from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.errors import InputError
from aiace_node.geometry.image import Image
from aiace_node.geometry.measure import centre_mm
from aiace_node.geometry.structure import Structure
from aiace_node.training.anatomy import measure_organs
from aiace_node.training.cases import read_nifti, write_mask
from aiace_node.training.dicom_records import find_records
from aiace_node.training.records import Record, common_structures, for_training
from tests.geometry.shapes import rectangle
from tests.synthetic import write_series
from tests.training.cases import write_cases


def save(path, affine, shape=(5, 6, 7)):
    values = np.zeros(shape, np.float32)
    values[1, 2, 4] = 300.4
    nibabel.save(nibabel.Nifti1Image(values, affine), path)
    return path


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_every_axis_order_and_direction_gives_the_same_place(tmp_path, order):
    for signs in product([1, -1], repeat=3):
        affine = np.eye(4)
        affine[:3, :3] = (np.diag([1.0, 2, 3]) * signs)[:, order]
        affine[:3, 3] = 10, 20, 30
        image = read_nifti(path := save(tmp_path / "ct.nii", affine))
        mask = Image(image.voxels == 300, image.grid)
        right, front, up, _ = affine @ (1, 2, 4, 1)
        assert centre_mm(mask).tolist() == [-right, -front, up]

        write_mask(mask, path, tmp_path / "mask.nii")
        written = nibabel.load(tmp_path / "mask.nii")
        assert np.argwhere(written.get_fdata()).tolist() == [[1, 2, 4]]
        assert np.array_equal(written.affine, affine)


def test_what_cannot_be_placed_is_refused(tmp_path):
    sheared = np.eye(4)
    sheared[1, 2] = 0.2
    for affine, cause in (sheared, "sheared"), (None, "no orientation"):
        with pytest.raises(InputError, match=cause):
            read_nifti(save(tmp_path / "ct.nii", affine))
    whole = save(tmp_path / "ct.nii.gz", np.eye(4))
    whole.write_bytes(whole.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"ct\.nii\.gz"):
        read_nifti(whole)


def test_a_mask_on_another_grid_is_refused(tmp_path):
    save(write_cases(tmp_path, 1) / "p0" / "Rod.nii.gz", np.eye(4), (40, 32, 24))
    with pytest.raises(InputError, match="not on the CT's grid"):
        find_records(tmp_path)[0].read()


def draw(folder, name, path):
    series = read_folder(folder)
    square = Structure(name, {float(series.grid.z_mm[2]): [rectangle(19.5, 9.5, 4, 4)]})
    path.write_bytes(write_structure_set(series, [square], model_name="m", model_version="1"))


def test_dicom_cases_are_joined_by_reference_not_by_folder(tmp_path):
    for patient, position in ("a", "HFS"), ("b", "FFP"):
        write_series(tmp_path / patient, position=position, PatientID=patient)
    draw(tmp_path / "a", "Heart", tmp_path / "b" / "RS")
    draw(tmp_path / "b", "LUNG", tmp_path / "a" / "RS")
    records = {record.patient: record for record in find_records(tmp_path)}
    assert list(records["a"].masks) == ["Heart"]
    mask = records["b"].read(["Lung", "Heart"]).masks["Lung"].voxels
    assert mask[2, 10:14, 20:24].all() and mask.sum() == 16

    draw(tmp_path / "a", "Heart", tmp_path / "again.dcm")
    with pytest.raises(InputError, match="drawn on one CT"):
        find_records(tmp_path)


def test_the_split_is_by_patient_and_holds_out_only_the_unseen():
    records = [Record(f"scan {n}", f"patient {n // 2}", None, {}) for n in range(20)]
    used = for_training(records, 0.2, seen=())
    assert len(used) == 16 and len({record.patient for record in used}) == 8
    seen = {record.mark for record in records if record not in used}
    again = for_training(records, 0.2, seen)
    assert len(again) == 16 and seen <= {record.mark for record in again}


def test_one_patients_planning_aids_are_not_learnt():
    names = [["Heart", "External"]] * 4 + [["HEART", "zRing"]]
    records = [Record("", "", None, dict.fromkeys(each)) for each in names]
    assert common_structures(records) == ["Heart"]


def test_cases_that_would_teach_something_wrong_are_refused(tmp_path):
    case = write_cases(tmp_path / "nifti", 1) / "p0"
    (case / "Rod.nii.gz").rename(case / "Eye_R.nii.gz")
    (case / "Fat.nii.gz").rename(case / "Eye_L.nii.gz")
    with pytest.raises(InputError, match="p0: Eye_R lies to the left of Eye_L"):
        measure_organs(find_records(case)[0].read())
    save(case / "ct.nii.gz", np.eye(4))
    with pytest.raises(InputError, match="not in HU"):
        find_records(case)[0].read()

    write_series(tmp_path / "dicom")
    series = read_folder(tmp_path / "dicom")
    striped = Structure("Cord", {z: [rectangle(9, 9, 4, 4)] for z in series.grid.z_mm[::2]})
    written = write_structure_set(series, [striped], model_name="m", model_version="1")
    (tmp_path / "dicom" / "RS").write_bytes(written)
    with pytest.raises(InputError, match="Cord is drawn on only some"):
        find_records(tmp_path / "dicom")[0].read()


def test_folders_of_one_name_are_different_patients(tmp_path):
    for site in "ab":
        write_cases(tmp_path / site, 1)
    assert [record.patient for record in find_records(tmp_path)] == ["a/p0", "b/p0"]
