"""train, evaluate, compare, promote and undo, on networks small enough to learn in seconds."""

import json

import pytest

from aiace_node.models.store import ModelStore, read_model
from aiace_node.training import editing, loop, patches, segmentation
from aiace_node.training.records import nifti_records
from aiace_node.training.run import Run, train_segmenter
from tests.node import write_bone_model, write_settings
from tests.training.cases import write_cases


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setitem(segmentation._DESIGN, "widths", (16, 16))
    monkeypatch.setattr(patches, "PATCH", (12, 16, 16))
    monkeypatch.setattr(loop, "_MUON_RATE", 3e-2)
    monkeypatch.setattr(loop, "_ADAM_RATE", 1e-2)
    monkeypatch.setattr(editing, "_BATCH", 4)
    monkeypatch.setattr(editing, "_DESKS", 10)


def succeed(cli, *arguments):
    result = cli(*arguments)
    assert result.code == 0, result.err
    return result.out


def test_a_model_learns_then_gains_an_organ_without_losing_the_first(cli, tmp_path):
    rods, fats = (write_cases(tmp_path / name, 5, [name]) for name in ("Rod", "Fat"))
    both, first, second = write_cases(tmp_path / "both", 5), tmp_path / "one", tmp_path / "two"
    succeed(cli, "train", rods, "--out", first, "--steps", 160)
    scores = json.loads(succeed(cli, "evaluate", both, "--model", first, "--json"))
    assert list(scores["organs"]) == ["Rod"] and scores["mean_dice"] > 0.85

    tuning = ("--from", first, "--structure", "Fat", "--steps", 250)
    succeed(cli, "train", fats, "--out", second, *tuning)
    compared = json.loads(
        succeed(cli, "models", "compare", second, both, "--with", first, "--json")
    )
    assert compared["patients"] == 1
    assert compared["organs"]["Fat"]["dice"][0] == 0
    assert min(organ["dice"][1] for organ in compared["organs"].values()) > 0.8
    assert "holds a model already" in cli("train", rods, "--out", first).err


def test_cases_under_other_names_are_refused_with_their_names(cli, tmp_path):
    cases = write_cases(tmp_path / "cases", 1, ["Rod"])
    result = cli("train", cases, "--from", "head-neck", "--out", tmp_path / "new")
    assert result.code == 1 and "most have Rod" in result.err


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    records, steps = nifti_records(write_cases(tmp_path / "cases", 2)), []

    def run(name, stop_at=None):
        def report(step, _):
            steps.append(step)
            if step == stop_at:
                raise KeyboardInterrupt

        return train_segmenter(Run(tmp_path / name, "1", 6, report), records, [], 0)

    with pytest.raises(KeyboardInterrupt):
        run("broken", stop_at=4)
    resumed = run("broken")
    assert steps == [1, 2, 3, 4, 4, 5, 6]
    assert resumed.manifest.sha256 == run("whole").manifest.sha256


def test_the_editor_trains_and_is_scored_by_all_three_methods(cli, tmp_path):
    cases, out = write_cases(tmp_path / "cases", 1, ["Rod"]), tmp_path / "editor"
    (shapes := write_cases(tmp_path / "shapes", 1)).joinpath("p0", "ct.nii.gz").unlink()
    options = "--editor", "--from", "aiace", "--starts", "head-neck", "--steps", 3
    succeed(cli, "train", cases, shapes, *options, "--out", out)
    assert read_model(out).manifest.sha256 != ModelStore().get("aiace").manifest.sha256
    scores = json.loads(succeed(cli, "evaluate", cases, "--model", "aiace", "--json"))
    assert len(scores["methods"]) == 6
    before, *_, after = scores["methods"]["boundary, ideal"]["Rod"]["dice"]
    assert after > before
    assert 0 < scores["p_values"]["jittered"]["dice"] <= 1


def test_promotion_is_undone_step_by_step(cli, tmp_path):
    config, store = write_settings(tmp_path), ModelStore(tmp_path / "models")

    def promote(version, name="bone"):
        write_bone_model(folder := tmp_path / version)
        manifest = folder / "manifest.json"
        manifest.write_text(manifest.read_text().replace("1.2.3", version))
        return cli("models", "promote", folder, "--as", name, "--config", config)

    assert "could not tell the two apart" in promote("1.2.3").err
    assert "draws no Bone_Mandible" in promote("5", "head-neck").err
    assert (promote("2").code, promote("3").code) == (0, 0)
    for version in "3", "2":
        assert (store.get("bone").name, store.get("bone").version) == ("bone", version)
        succeed(cli, "models", "undo", "bone", "--config", config)
    assert "Nothing was undone" in cli("models", "undo", "bone", "--config", config).err
    assert store.get("bone").version == "1.2.3"
