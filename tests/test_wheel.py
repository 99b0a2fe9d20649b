import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent


def test_the_wheel_works_without_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "installed")
        names = set(archive.namelist())
    assert {"aiace_node/demo/patient.npz", "aiace_node/web/static/index.html"} <= names

    def run(*arguments):
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": "installed"},
            check=True,
            stdout=subprocess.PIPE,
            text=True,
        ).stdout

    where = run("-c", "from aiace_node.resources import bundled; print(bundled('model_store'))")
    assert Path(where.strip()) == tmp_path / "installed/aiace_node/bundled/model_store"
    run("-m", "aiace_node", "init", ".")
    assert "model head-neck" in run("-m", "aiace_node", "rules", "list")
