import shutil

import pytest

from aiace_node.models import versions
from aiace_node.models.store import read_model
from aiace_node.store import live as live_module
from aiace_node.store.live import LiveSettings
from tests.node import BONE_RULE, write_settings


@pytest.fixture
def live(tmp_path, monkeypatch):
    monkeypatch.setattr(live_module, "LOOK_SECONDS", 0)
    live = LiveSettings(write_settings(tmp_path, database_url="postgresql:///never_opened"))
    assert (live.look(), live.look()) == (None, None)
    return live


def settled(live):
    assert live.look() is None, "a file that has just changed may still be being written"
    return live.look()


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_file_saved_by_notepad_is_taken_over_once(live):
    text = live.path.read_text().replace('"CT1"', '"CT2"').replace("\n", "\r\n")
    live.path.write_bytes(text.encode("utf-8-sig"))
    assert settled(live) == ("settings", "New settings are in force: sources.")
    assert live.settings.sources["scanner"].ae_title == "CT2"
    assert live.look() is None
    live.path.touch()
    assert settled(live) is None


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("aiace-node.toml", "quiet_seconds", "quiet_second", "dicom.quiet_second: unknown key"),
        ("aiace-node.toml", "[dicom]", "[dicom", "is not valid TOML"),
        ("aiace-node.toml", "[http]", '[http]\neditor_model = "bone"', "http.editor_model: bone"),
        ("routing_rules/bone.toml", '"tps"', '"tsp"', "send_to: the settings have no"),
        ("models/bone/manifest.json", '"version"', '"versoin"', "vers"),
    ],
)
def test_a_broken_edit_is_refused_whole_until_it_is_mended(live, file, old, new, cause):
    path, before = live.path.parent / file, (live.settings, live.rules, live.models)
    replace(live.path, '"CT1"', '"CT2"')
    replace(path, old, new)
    kind, message = settled(live)
    assert kind == "settings_refused" and f"{path}: {cause}" in message
    assert live.is_refused and (live.settings, live.rules, live.models) == before
    assert live.look() is None

    replace(path, new, old)
    assert settled(live).kind == "settings" and not live.is_refused
    assert live.settings.sources["scanner"].ae_title == "CT2"


def test_a_key_that_needs_a_restart_says_so_and_the_others_apply(live):
    port = live.settings.dicom.port
    replace(live.path, f"port = {port}", "port = 104")
    replace(live.path, "quiet_seconds = 0.2", "quiet_seconds = 7")
    kind, message = settled(live)
    assert kind == "restart_needed" and "dicom.port: takes effect only after a restart" in message
    assert (live.settings.dicom.port, live.settings.dicom.quiet_seconds) == (port, 7)


def test_the_data_folder_in_use_cannot_become_a_watched_one(live):
    live.path.write_text(
        f'data_dir = "new"\n{live.path.read_text()}[sources.drop]\nfolder = "data"'
    )
    assert "sources.drop.folder" in settled(live).message
    assert "drop" not in live.settings.sources


def test_a_mistake_in_a_new_rules_folder_is_mended_there(live, tmp_path):
    (rule := tmp_path / "other" / "new.toml").parent.mkdir()
    rule.write_text("model = 3")
    live.path.write_text(f'rules_dir = "other"\n{live.path.read_text()}')
    assert settled(live).kind == "settings_refused"
    rule.write_text(BONE_RULE)
    assert settled(live).kind == "settings" and live.rules[0].name == "new"


def test_a_promotion_and_its_undoing_are_followed(live, tmp_path):
    candidate = shutil.copytree(tmp_path / "models" / "bone", tmp_path / "candidate")
    replace(candidate / "manifest.json", "1.2.3", "2.0.0")
    versions.promote(tmp_path / "models", "bone", read_model(candidate))
    assert "model bone 2.0.0" in settled(live).message
    versions.undo(tmp_path / "models", "bone")
    assert "model bone 1.2.3" in live.look(at_once=True).message


def test_a_model_that_is_half_copied_waits_for_its_weights(live, tmp_path):
    folder = tmp_path / "models" / "bone"
    weights = (folder / "weights.safetensors").read_bytes()
    replace(folder / "manifest.json", "1.2.3", "2.0.0")
    (folder / "weights.safetensors").write_bytes(weights[:100])
    assert "checksum" in settled(live).message and live.models["bone"].version == "1.2.3"
    (folder / "weights.safetensors").write_bytes(weights)
    assert settled(live).kind == "settings" and live.models["bone"].version == "2.0.0"
