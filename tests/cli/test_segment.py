import nibabel
import numpy as np
import pydicom
import pytest

from aiace_node.dicom.rtstruct_read import read_structure_set
from tests.node import write_bone_model, write_settings
from tests.synthetic import make_series, phantom, write_series

CT = phantom(12, 96, 128)
CT[[0, 1, -2, -1]] = CT[[0, 1, -2, -1]].clip(max=20)
BONE_MM = 0.7 * 127, 0.625 * 95


@pytest.fixture
def segment(cli, tmp_path):
    config = write_settings(tmp_path / "node")
    return lambda source, out, *options, model="bone": cli(
        "segment", source, "--model", model, "--out", out, "--config", config, *options
    )


def test_dicom_gives_the_same_contours_however_the_patient_lay(segment, tmp_path):
    drawn = []
    for position in ("HFS", "FFP", "HFDL"):
        write_series(tmp_path / position, voxels=CT, position=position)
        out = tmp_path / "results" / f"{position}.dcm"
        assert segment(tmp_path / position, out).code == 0
        dataset = pydicom.dcmread(out)
        assert [roi.ROIName for roi in dataset.StructureSetROISequence] == ["External", "Bone"]
        assert dataset.RTROIObservationsSequence[0].RTROIInterpretedType == "EXTERNAL"
        drawn.append([c.ContourData for c in dataset.ROIContourSequence[1].ContourSequence])
    assert drawn[0] == drawn[1] == drawn[2]
    centre = np.concatenate(drawn[0]).reshape(-1, 3).mean(axis=0)
    assert centre[:2] == pytest.approx(BONE_MM, abs=1)


def test_a_series_that_would_be_held_writes_nothing(segment, tmp_path):
    datasets = make_series(CT)
    write_series(tmp_path / "ct", datasets[:5] + datasets[6:])
    result = segment(tmp_path / "ct", tmp_path / "rs.dcm")
    assert result.code == 1
    assert "Slices look lost" in result.err
    assert not (tmp_path / "rs.dcm").exists()
    assert segment(tmp_path / "ct", tmp_path / "rs.dcm", "--allow-uneven-spacing").code == 0


def test_mistakes_on_the_command_line(segment, tmp_path):
    first = write_series(tmp_path / "ct", voxels=CT)[0]
    assert "not a folder" in segment(tmp_path / "absent", tmp_path / "rs.dcm").err
    assert "no model 'brain'" in segment(tmp_path / "ct", tmp_path / "rs.dcm", model="brain").err
    assert "one of the CT's images" in segment(tmp_path / "ct", first).err
    assert str(first) in segment(tmp_path / "ct", first / "rs.dcm").err


def write_case(folder, voxels):
    """Stored as RAS, so x and y both run the other way from the patient coordinates."""
    folder.mkdir(parents=True)
    image = nibabel.Nifti1Image(voxels.T[::-1, ::-1], np.diag([1.0, 1, 3, 1]))
    nibabel.save(image, folder / "ct.nii.gz")
    return image


def test_nifti_cases_go_on_past_bad_ones(segment, tmp_path):
    cases, out = tmp_path / "cases", tmp_path / "masks"
    write_case(cases / "a_empty", np.full_like(CT, -1000))
    write_case(cases / "b_broken", CT)
    (cases / "b_broken" / "ct.nii.gz").write_bytes(b"\x1f\x8b")
    ct = write_case(cases / "site" / "c_good", CT)
    result = segment(cases, out)
    assert result.code == 1
    assert all(cause in result.err for cause in ("a_empty", "no body", "b_broken", "2 of 3"))
    assert sorted(str(path.relative_to(out)) for path in out.rglob("*.gz")) == [
        "site/c_good/Bone.nii.gz",
        "site/c_good/External.nii.gz",
    ]
    mask = nibabel.load(out / "site" / "c_good" / "Bone.nii.gz")
    assert np.array_equal(mask.affine, ct.affine)
    found, bone = mask.get_fdata() > 0, ct.get_fdata() > 460
    assert (found & bone).sum() > 0.9 * (found | bone).sum()


def test_a_case_never_loses_its_own_masks(segment, tmp_path):
    write_case(tmp_path / "cases" / "one", CT)
    result = segment(tmp_path / "cases", tmp_path / "cases")
    assert (result.code, "would be replaced" in result.err) == (1, True)


def test_a_chest_scan_is_refused_by_the_head_and_neck_model(segment, thorax, tmp_path):
    result = segment(thorax, tmp_path / "rs.dcm", model="head-neck")
    assert result.code == 1
    assert str(thorax) in result.err
    assert not (tmp_path / "rs.dcm").exists()


def test_a_rule_brings_its_models_and_template(cli, tmp_path):
    write_bone_model(tmp_path / "models" / "bone")
    (config := tmp_path / "node.toml").write_text('models_dir = "models"')
    write_series(tmp_path / "ct", slices=4)
    rule = 'model = "bone"\nsend_to = "tps"\nmatch.Modality = "CT"\nstructures.PRV = {{ {} }}'
    (path := tmp_path / "rule.toml").write_text(rule.format('source = "Bone", margin_mm = 2'))
    command = "segment", tmp_path / "ct", "--config", config, "--out", tmp_path / "out.dcm"
    assert cli(*command, "--rule", path).code == 0
    (prv,) = read_structure_set(tmp_path / "out.dcm").structures
    assert (prv.name, prv.description, len(prv.contours)) == ("PRV", "Bone, grown 2 mm", 4)
    path.write_text(rule.format('source = "Bones"'))
    assert "structures.PRV.source" in cli(*command, "--rule", path).err
    assert "either --model NAME or --rule" in cli(*command).err
