import json
import shutil
from pathlib import Path

import nibabel
import pytest
import torch

from aiace_node.geometry.structure import Structure
from aiace_node.models.store import ModelStore
from aiace_node.routing.rules import load_rules
from aiace_node.routing.template import apply_template
from aiace_node.toml_file import SettingsError
from tests.models.nnunet_folder import Folder, as_nifti, make_ct

SIDED = {"labels": {"background": 0, "parotid_gland_left": 1, "Parotid_R": 2, "VB_L1": 3}}


@pytest.fixture
def run(cli, tmp_path):
    def run(path, *options):
        return cli("models", "import", path, "--out", tmp_path / "models", *options)

    return run


@pytest.fixture
def refusal(run, tmp_path):
    def refusal(folder, *options):
        folder.write()
        code, _, err = run(folder.path, *options or ("--orientation", "LPS"))
        assert code == 1
        assert not list(tmp_path.glob("models/*"))
        return err

    return refusal


def manifest_of(tmp_path, name="my-organs"):
    return ModelStore(tmp_path / "models").get(name).manifest


def test_an_import_is_listed_and_its_long_names_work_through_a_template(cli, tmp_path):
    labels = {"background": 0, "parotid_gland_left": 1, "External": 2, "../x": 3}
    folder = Folder(tmp_path, old=True, reader="NibabelIOWithReorient", dataset={"labels": labels})
    config = tmp_path / "node.toml"
    config.write_text('models_dir = "models"')
    (tmp_path / "models").mkdir()
    code, out, err = cli("models", "import", folder.path.parent, "--config", config)
    assert code == 0 and 'source = "parotid_gland_left"' in out, err
    files = sorted(path.name for path in (tmp_path / "models").rglob("*"))
    assert files == ["MODEL_CARD.md", "manifest.json", "my-organs", "weights.safetensors"]
    names = ["External", "parotid_gland_left", "External_Model", "_._x"]
    assert ", ".join(names) in cli("models", "list", "--config", config).out
    assert "already" in cli("models", "import", folder.path, "--config", config).err

    (rules := tmp_path / "rules").mkdir()
    text = 'model = "my-organs"\nsend_to = "tps"\n[match]\nModality = "CT"\n'
    (rules / "a.toml").write_text(text)
    with pytest.raises(SettingsError, match="'parotid_gland_left' needs a name of at most 16"):
        load_rules(rules, models=ModelStore(tmp_path / "models"))
    (rules / "a.toml").write_text(text + '[structures.Parotid_L]\nsource = "parotid_gland_left"')
    (rule,) = load_rules(rules, models=ModelStore(tmp_path / "models"))
    (sent,) = apply_template(rule.structures, [Structure(n, {}) for n in names], make_ct().grid)
    assert (sent.name, sent.code.meaning) == ("Parotid_L", "Left parotid gland")


def test_folds_overlap_and_mirroring_are_chosen_at_import(run, tmp_path):
    folder = Folder(tmp_path, folds=3, mirror=(0, 1, 2))
    shutil.copytree(folder.path / "fold_0", folder.path / "fold_all")
    run(folder.path, "--orientation", "LPS")
    options = "--fold", "all", "--step", "0.8", "--no-mirroring", "--name", "quick"
    run(folder.path, "--orientation", "LPS", *options)
    full, quick = manifest_of(tmp_path), manifest_of(tmp_path, "quick")
    assert (full.folds, full.step, full.mirror_axes) == (3, 0.5, (0, 1, 2))
    assert (quick.folds, quick.step, quick.mirror_axes) == (1, 0.8, ())
    assert full.version != quick.version
    (folder.path / "fold_1" / "checkpoint_final.pth").unlink()
    assert "fold_1/checkpoint_final.pth is missing" in run(folder.path, "--name", "x").err


def test_the_orientation_is_never_guessed(refusal, tmp_path):
    folder = Folder(tmp_path, stored="LAS")
    images = "--training-images", folder.images
    assert "do not say which side is the patient's left" in refusal(folder, "--name", "x")
    assert "one each of" in refusal(folder, "--orientation", "LRS")
    assert "its training images are LAS" in refusal(folder, *images, "--orientation", "RAS")
    assert "no NIfTI images" in refusal(folder, "--training-images", folder.path)

    nibabel.save(other := as_nifti(make_ct(), "RAS"), folder.images / "other_0000.nii")
    assert "1 LAS (case_0000.nii.gz), 1 RAS (other_0000.nii)" in refusal(folder, *images)
    other.set_qform(as_nifti(make_ct(), "LAS").affine, code=1, update_affine=False)
    nibabel.save(other, folder.images / "other_0000.nii")
    assert "two that differ" in refusal(folder, *images)

    folder.plans["image_reader_writer"] = "SimpleITKIOWithReorient"
    assert "turns every image to RAS" in refusal(folder, "--orientation", "LPS")


@pytest.mark.parametrize(
    ("mirror", "transpose", "swaps"),
    [((0, 1, 2), (0, 1, 2), True), ((0, 1), (0, 1, 2), False), ((0, 1), (2, 0, 1), True)],
)
def test_sided_labels_of_a_model_that_mirrored_left_and_right_are_refused(
    run, tmp_path, mirror, transpose, swaps
):
    folder = Folder(tmp_path, mirror=mirror, transpose=transpose, dataset=SIDED)
    code, _, err = run(folder.path, "--orientation", "LPS", "--no-mirroring", "--name", "all")
    assert (code, "can swap parotid_gland_left, Parotid_R with" in err) == (swaps, swaps)
    run(folder.path, "--orientation", "LPS", "--drop-sided")
    labels = manifest_of(tmp_path).labels
    assert (len(labels), labels[-1].values) == (1 if swaps else 3, (3,))


@pytest.mark.parametrize(
    "pair",
    [
        ("parotidleft", "parotidright"),
        ("Parotis_links", "Parotis_rechts"),
        ("LPAROTID", "RPAROTID"),
    ],
)
def test_a_pair_is_known_however_it_is_spelt(refusal, tmp_path, pair):
    labels = {name: value for value, name in enumerate(["background", "Larynx", *pair])}
    folder = Folder(tmp_path, mirror=(2,), dataset={"labels": labels})
    assert f"can swap {', '.join(pair)} with" in refusal(folder)


SETTINGS = "plans configurations 3d_fullres"
ARGUMENTS = f"{SETTINGS} architecture arch_kwargs"


@pytest.mark.parametrize(
    ("place", "value", "named"),
    [
        (f"{SETTINGS} patch_size", [64, 64], "is 2D"),
        (f"{SETTINGS} previous_stage", "3d_other", "is a cascade"),
        (f"{SETTINGS} inherits_from", "3d_lowres", "inherits from itself"),
        (f"{SETTINGS} preprocessor_name", "MyPreprocessor", "MyPreprocessor"),
        (f"{SETTINGS} normalization_schemes", ["RescaleTo01Normalization"], "RescaleTo01"),
        (f"{SETTINGS} resampling_fn_data", "resample_torch_fornnunet", "resample_torch_fornnunet"),
        (f"{SETTINGS} resampling_fn_probabilities_kwargs order", 3, "probabilities order 3"),
        (f"{SETTINGS} architecture network_class_name", "mine.PlainConvUNet", "mine.PlainConvUNet"),
        (f"{SETTINGS} architecture", 3, "is damaged"),
        (f"{ARGUMENTS} nonlin", "builtins.print", "nonlin builtins.print"),
        (f"{ARGUMENTS} norm_op", "torch.nn.BatchNorm3d", "norm_op BatchNorm3d"),
        (f"{ARGUMENTS} nonlin_first", True, "nonlin_first"),
        (f"{ARGUMENTS} features_per_stage", [4, 9], "weights do not fit"),
        (f"{ARGUMENTS} strides", [[1, 1, 1]], "is damaged"),
        ("plans image_reader_writer", "Tiff3DIO", "Tiff3DIO"),
        ("plans transpose_forward", [0, 0, 1], "axes must have one each"),
        ("plans foreground_intensity_properties_per_channel", {}, "lacks '0'"),
        ("dataset channel_names 1", "PET", "2 images (CT, PET)"),
        ("dataset labels Extra", 4, "weights do not fit"),
        ("dataset labels Spot", 7, "not consecutive"),
        ("dataset labels core", 2, "two of its labels are named core"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(refusal, tmp_path, place, value, named):
    folder = Folder(tmp_path)
    file, *keys, last = place.split()
    table = getattr(folder, file)
    for key in keys:
        table = table[key]
    table[last] = value
    assert named in refusal(folder)


def test_a_model_for_mr_is_refused(refusal, tmp_path):
    dataset = {"channel_names": {"0": "T1ce"}}
    assert "'T1ce'" in refusal(Folder(tmp_path, scheme="ZScoreNormalization", dataset=dataset))


def test_a_custom_trainer_must_be_accepted_by_name(refusal, run, tmp_path):
    folder = Folder(tmp_path)
    folder.checkpoints[0]["trainer_name"] = "nnUNetTrainerMine"
    assert "--accept-trainer nnUNetTrainerMine" in refusal(folder)
    assert run(folder.path, "--orientation=LPS", "--accept-trainer=nnUNetTrainerMine").code == 0
    folder.checkpoints[0]["trainer_name"] = "nnUNetTrainer_4000epochs_NoMirroring"
    folder.write()
    assert run(folder.path, "--orientation=LPS", "--name=known").code == 0


def test_code_in_a_checkpoint_is_not_run(refusal, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    folder = Folder(tmp_path)
    folder.checkpoints[0]["logging"] = Touch()
    assert "it would run" in refusal(folder)
    assert not (tmp_path / "ran").exists()


def test_damaged_files_are_named(refusal, run, tmp_path):
    folder = Folder(tmp_path)
    next(iter(folder.checkpoints[0]["network_weights"].values())).fill_(torch.nan)
    assert "diverged" in refusal(folder)
    (folder.path / "dataset.json").write_text(json.dumps(folder.dataset)[:-5])
    assert "dataset.json: it is not JSON" in run(folder.path).err
    path = folder.path / "fold_0" / "checkpoint_final.pth"
    path.write_bytes(path.read_bytes()[:5000])
    assert "cut short" in run(folder.path / "fold_0").err
    assert "it has no plans.json" in run(folder.images).err
