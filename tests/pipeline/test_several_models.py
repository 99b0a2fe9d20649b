import json

import pytest

from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.geometry.region import to_region
from aiace_node.models.store import ModelStore
from aiace_node.routing.rules import load_rules
from aiace_node.toml_file import SettingsError
from tests.node import write_bone_model
from tests.synthetic import make_series

pytestmark = pytest.mark.on_both_databases


def add_model(models_dir, name, label, window_hu):
    """Draws `label` above the middle of the window."""
    write_bone_model(models_dir / name)
    path = models_dir / name / "manifest.json"
    manifest = json.loads(path.read_text()) | {"version": "7", "windows_hu": [window_hu]}
    manifest["labels"][0]["name"] = label
    path.write_text(json.dumps(manifest))


def test_two_models_make_one_structure_set(stepped):
    add_model(stepped.node.settings.models_dir, "soft", "bone", (-900, -100))
    stepped.set_rule(
        model=["bone", "soft"],
        structures={
            "External": {},
            "Bone": {"source": "bone/Bone"},
            "Soft": {"source": "soft/bone", "subtract": "Bone"},
        },
    )
    past = stepped.segment(stepped.take(make_series(slices=8)).series.uid)
    (job,), (result,) = past.jobs, past.results
    assert (job.model_name, job.model_version) == ("bone+soft", "1.2.3+7")
    structures = read_structure_set(stepped.store.path(result.path)).structures
    assert [structure.name for structure in structures] == ["External", "Bone", "Soft"]
    body, bone, soft = (to_region(structure.contours[9.0]) for structure in structures)
    assert (bone & soft).area < 0.1 < bone.area < soft.area / 5
    assert (bone | soft).area == pytest.approx(body.area, rel=0.1)


def test_either_model_can_hold_the_result_and_a_missing_input_is_a_warning(stepped):
    add_model(stepped.node.settings.models_dir, "metal", "Implant", (3000, 4000))
    structures = {"Hard": {"union": ["Bone", "Implant"]}}
    stepped.set_rule(model=["bone", "metal"], structures=structures)
    past = stepped.segment(stepped.take(make_series(slices=4)).series.uid)
    assert past.series.state == "held"
    assert "metal: Only 0 of" in past.series.reason
    assert "Hard: Not made: Implant was not found" in past.results[0].warnings


@pytest.mark.parametrize("structures", ["", "[structures.Bone]"])
def test_a_name_that_two_models_use_is_refused_when_the_rule_is_read(tmp_path, structures):
    add_model(tmp_path, "a", "Bone", (0, 1))
    add_model(tmp_path, "b", "BONE", (0, 1))
    rule = f'model = ["a", "b"]\nsend_to = "tps"\n[match]\nModality = "CT"\n{structures}'
    (tmp_path / "rule.toml").write_text(rule)
    with pytest.raises(SettingsError, match=r"more than one model draws .*'a/Bone' or 'b/BONE'"):
        load_rules(tmp_path, models=ModelStore(tmp_path))
