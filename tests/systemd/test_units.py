"""The install script and the units, installed below a folder of their own."""

import json
import os
import re
import subprocess
import sysconfig
import tomllib
from pathlib import Path

import pytest

SYSTEMD = Path(__file__).parents[2] / "systemd"
UNITS = ["aiace-node.service", "aiace-node-worker@0.service"]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


@pytest.fixture(scope="module")
def root(tmp_path_factory, program):
    program("systemd-sysusers")
    if os.geteuid() != 0:
        pytest.skip("only root can give folders away")
    root = tmp_path_factory.mktemp("root")
    (root / "opt" / "aiace-node").mkdir(parents=True)
    (root / "opt" / "aiace-node" / "bin").symlink_to(sysconfig.get_path("scripts"))
    (root / "etc").mkdir()
    (root / "etc" / "passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    run(SYSTEMD / "install.sh", root)
    return root


@pytest.fixture(scope="module")
def analyze(root, program):
    folder = root / "etc" / "systemd" / "system"
    for path in (*folder.glob("*.service"), *folder.glob("*/*.conf")):
        path.write_text(path.read_text().replace("/opt/", f"{root}/opt/"))
    environment = os.environ | {"SYSTEMD_UNIT_PATH": f"{folder}:"}
    return lambda *arguments: run(program("systemd-analyze"), *arguments, env=environment)


@pytest.mark.parametrize("unit", UNITS)
def test_verify_is_clean(analyze, unit):
    done = analyze("verify", "--man=no", unit)
    assert done.stdout + done.stderr == ""


@pytest.mark.parametrize("unit", UNITS)
def test_exposure_is_at_most_two_and_a_half(analyze, unit):
    report = analyze("security", "--offline=true", unit).stdout
    assert float(re.search(r"exposure level for \S+: ([\d.]+)", report)[1]) <= 2.5


def test_the_sandbox_leaves_what_a_gpu_needs(analyze):
    report = analyze("security", "--offline=true", "--json=short", UNITS[0]).stdout
    checks = {check["name"]: check for check in json.loads(report)}
    for name in ("PrivateDevices=", "ProcSubset=", "MemoryDenyWriteExecute="):
        assert not checks[name]["set"]
    assert "char-nvidia*:rw" in checks["DeviceAllow="]["description"]


def test_the_units_commands_exist(cli):
    text = "".join(path.read_text() for path in SYSTEMD.iterdir())
    commands = re.findall(r"(?m)^Exec\w+=/opt/aiace-node/bin/aiace-node (.*)", text)
    assert len(commands) == 3
    for command in commands:
        assert cli(*command.replace("%i", "0").split(), "--help").code == 0, command


def test_the_command_runs_as_the_account_with_its_settings_and_keeps_who_asked(root):
    wrapper = (root / "usr" / "local" / "bin" / "aiace-node").read_text()
    wrapper = wrapper.replace("-u aiace", "-u nobody")
    wrapper = wrapper.replace("/opt/aiace-node/bin/aiace-node", "sh")
    ask = ["-c", 'echo "$(id -un) $SUDO_USER $AIACE_CONFIG"']
    environment = {"PATH": "/usr/bin:/bin", "SUDO_USER": "physicist"}
    done = run("sh", "-c", wrapper, "aiace-node", *ask, env=environment)
    assert done.stdout == "nobody physicist /etc/aiace-node/aiace-node.toml\n"


def test_the_data_is_the_accounts_alone_and_a_second_run_keeps_the_settings(root):
    (uid,) = re.findall(r"(?m)^aiace:x:(\d+)", (root / "etc" / "passwd").read_text())
    config = root / "etc" / "aiace-node" / "aiace-node.toml"
    settings = tomllib.loads(config.read_text())
    for key in ("data_dir", "models_dir"):
        status = (root / settings[key].lstrip("/")).stat()
        assert (status.st_uid, status.st_mode & 0o777) == (int(uid), 0o700)
    assert 'folder = "/srv/aiace-node/inbox"' in config.read_text()
    config.write_text("# mine")
    run(SYSTEMD / "install.sh", root)
    assert config.read_text() == "# mine"
