"""The commands that a physicist starts with: init, check and rules."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from pynetdicom import AE
from pynetdicom.sop_class import RTStructureSetStorage, Verification

from aiace_node.cli.options import find_model
from aiace_node.settings import load_settings
from tests.certificates import make_certificate
from tests.node import write_bone_model
from tests.programs import free_port
from tests.synthetic import write_series


@pytest.fixture
def config(cli, tmp_path):
    assert cli("init", tmp_path / "site").code == 0
    path = tmp_path / "site" / "aiace-node.toml"
    for port in (11112, 8080):
        change(path, f"port = {port}", f"port = {free_port()}")
    return path


def change(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "aiace_node", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "check" in done.stdout
    assert not re.search(r"\| +(numpy|pydantic|pydicom|sqlalchemy|torch)$", done.stderr, re.M)


@pytest.mark.parametrize("group", ["", "jobs", "qa", "rules", "token", "models"])
def test_help_cuts_no_summary_short(cli, group):
    commands = cli(*group.split(), "--help").out.split("Commands:")[1]
    assert "..." not in commands


def test_the_settings_may_be_named_by_their_folder(cli, config, monkeypatch):
    assert "The rules in" in cli("rules", "list", "--config", config.parent).out
    assert cli("jobs", "--config", config.parent, "events").code == 0
    monkeypatch.chdir(config.parent.parent)
    assert "--config FILE" in cli("jobs").err


def test_a_folder_that_cannot_be_made_is_named_without_a_traceback(cli, config):
    assert cli("init", config / "below") == (1, "", f"{config / 'below'}: Not a directory\n")


def test_a_new_site_can_take_a_model_by_its_folders_bare_name(cli, config, monkeypatch, caplog):
    monkeypatch.chdir(config.parent)
    write_bone_model(Path("candidate"))
    assert find_model("candidate", None).folder.resolve() == Path("candidate").resolve()
    Path("head-neck").mkdir()
    assert find_model("head-neck", None).structure_names[1:]
    assert cli("models", "promote", "candidate", "--as", "bone").code == 0
    assert all(record.levelname == "INFO" for record in caplog.records)
    assert not re.search(r"(?m) $", cli("models", "list").out)


def test_the_audit_trail_points_out_a_misspelt_action(cli, config):
    cli("token", "create", "Physics", "--config", config)
    assert "did you mean granted?" in cli("audit", "--action", "grant", "--config", config).err


def test_check_warns_of_a_port_that_another_program_has(cli, config):
    change(config, "port = 11113", f"port = {free_port()}")
    with socket.create_server(("127.0.0.1", load_settings(config).http.port)):
        said = cli("check", "--config", config).out
    assert re.search(r"ok +dicom: ", said)
    assert re.search(r"WARNING +http: http://127.0.0.1:\d+: cannot listen: Address already", said)


def test_init_overwrites_nothing(cli, config):
    config.write_text("# mine")
    result = cli("init", config.parent)
    assert result.code == 1
    assert "already exists" in result.err
    assert config.read_text() == "# mine"


def test_every_commented_setting_is_a_real_one(cli, config):
    rule = config.parent / "routing_rules" / "head_neck.toml"
    for path in (config, rule):
        path.write_text(re.sub(r"(?m)^# +(\[[\w.]+\]|\w+ = )", r"\1", path.read_text()))
    change(rule, "[structures.Bone_Mandible]", "")
    for name in ("node", "trusted"):
        make_certificate(config.parent / "tls", name)
    assert load_settings(config).destinations["tps"].holes == "nested"
    assert "[structures.Mandible]" in rule.read_text().splitlines()
    assert "head_neck  model head-neck" in cli("rules", "list", "--config", config).out


def test_check_loads_the_models_and_echoes_each_destination(cli, config):
    ae = AE("TPS")
    ae.require_called_aet = True
    ae.add_supported_context(Verification)
    ae.add_supported_context(RTStructureSetStorage)
    server = ae.start_server(("127.0.0.1", 0), block=False)
    port = server.server_address[1]
    change(config, "port = 11113", f"port = {port}")
    others = {
        "down": f'ae_title = "TPS"\nport = {free_port()}',
        "stranger": f'ae_title = "OTHER"\nport = {port}',
        "no_ct": f'ae_title = "TPS"\nport = {port}\nforward_ct = true',
    }
    with config.open("a") as file:
        file.writelines(f'[destinations.{k}]\nhost = "127.0.0.1"\n{v}\n' for k, v in others.items())
        file.write('[destinations.share]\nfolder = "unmounted/out"')
    try:
        result = cli("check", "--config", config)
    finally:
        server.shutdown()
    assert result.code == 0
    for line in (
        r"ok +model head-neck: version .*, on \w+",
        r"ok +model aiace: version",
        r"data_dir: .* GB free",
        r"ok +destination tps: .* answers C-ECHO",
        r"WARNING +destination share: there is no folder .*unmounted",
        r"WARNING +destination down: .* does not answer",
        r"WARNING +destination stranger: .* rejects the association",
        r"WARNING +destination no_ct: .* does not take CT Image Storage",
    ):
        assert re.search(line, result.out)
    assert not (config.parent / "data").exists()


def test_check_fails_on_a_data_dir_that_cannot_be_used(cli, config):
    change(config, "port = 11113", f"port = {free_port()}")
    (config.parent / "data").write_text("")
    result = cli("check", "--config", config)
    assert result.code == 1
    assert re.search("FAILED +data_dir: .* is not a folder", result.out)


def test_check_names_a_mistake_without_a_traceback(cli, config):
    change(config, "[destinations.tps]", "[destinations.eclipse]")
    rule = config.parent / "routing_rules" / "head_neck.toml"
    message = f"{rule}: send_to: the settings have no destination 'tps'; choose from eclipse\n"
    assert cli("check", "--config", config) == (1, "", message)


def test_rules_test_explains_each_series(cli, config, tmp_path):
    write_series(tmp_path / "ct" / "a", z_mm=[0, 3, 6, 12])
    write_series(tmp_path / "ct" / "b", slices=3, SeriesDescription="t-MIP")
    _, first, second = cli("rules", "test", tmp_path / "ct", "--config", config).out.split("\n\n")
    assert "MATCH  head_neck: model head-neck, sent to tps" in first
    assert "HELD   Slices look lost" in first
    assert "No rule matches" in second
    assert 'head_neck: SeriesDescription "t-MIP" is excluded' in second


def test_rules_test_on_a_real_scan_with_the_bundled_rules(cli, head_neck, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("rules", "test", head_neck)
    assert "130 images" in result.out
    assert "head_neck: the series has no ProtocolName" in result.out


def test_rules_test_on_an_empty_folder(cli, config):
    result = cli("rules", "test", config.parent, "--config", config)
    assert (result.code, result.err) == (1, f"{config.parent} holds no CT images\n")
