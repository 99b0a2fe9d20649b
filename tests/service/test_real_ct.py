"""Scanner to planning system, with DCMTK at both ends, the shipped rule and the bundled model."""

import subprocess
from contextlib import contextmanager

import numpy as np
import pydicom

from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.rtstruct_read import read_structure_set, snap
from aiace_node.geometry.metrics import dice
from aiace_node.geometry.raster import rasterise
from aiace_node.resources import bundled
from aiace_node.training.cases import read_mask
from tests.node import RunningNode
from tests.programs import free_port


@contextmanager
def running(*command):
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


def with_protocol(source, folder):
    folder.mkdir()
    for path in source.iterdir():
        image = pydicom.dcmread(path)
        image.ProtocolName, image.SeriesDescription = "RT Head and Neck", "Planning"
        image.save_as(folder / path.name)
    return image.SeriesInstanceUID


def masks(path, grid):
    structures = read_structure_set(path).structures
    return {s.name: rasterise(snap(s, grid)[0].contours, grid) for s in structures}


def test_a_head_and_neck_is_contoured_and_a_thorax_is_held(head_neck, thorax, program, tmp_path):
    head_uid = with_protocol(head_neck / "ct", tmp_path / "head")
    thorax_uid = with_protocol(thorax / "ct", tmp_path / "thorax")
    (inbox := tmp_path / "inbox").mkdir()
    port = free_port()
    rules = {"head_neck": (bundled("routing_rules") / "head_neck.toml").read_text()}
    with (
        running(program("storescp"), "-aet", "TPS", "-od", inbox, str(port)),
        RunningNode(tmp_path / "node", tps_port=port, rules=rules, wait_for_web=False) as node,
    ):
        address = ["-aet", "CT1", "-aec", "AIACE", "127.0.0.1", str(node.port)]
        for folder in (tmp_path / "head", tmp_path / "thorax"):
            subprocess.run([program("storescu"), "+sd", *address, folder], check=True)
        ends = "done", "held", "failed", "unmatched"
        head = node.wait_for_state(head_uid, *ends).series
        chest = node.wait_for_state(thorax_uid, *ends).series
    assert (head.state, head.reason) == ("done", "")
    assert chest.state == "held" and "another body region" in chest.reason

    (arrived,) = inbox.iterdir()
    verdict = subprocess.run([program("dciodvfy"), arrived], capture_output=True, text=True)
    assert "RTStructureSet" in verdict.stderr and "Error" not in verdict.stderr, verdict.stderr

    grid = read_folder(head_neck / "ct").grid
    ours = masks(arrived, grid)
    truth = {
        name: read_mask(head_neck / "masks" / f"{name}.nii.gz", grid).voxels
        for name in ("Brainstem", "Bone_Mandible", "Parotid_L", "Parotid_R")
    }
    truth["SpinalCord"] = masks(head_neck / "rtstruct-trial.dcm", grid)["SPINAL_CORD"]
    scores = {name: dice(ours[name], mask) for name, mask in truth.items()}
    print("Dice:", scores)
    assert np.mean(list(scores.values())) >= 0.80, scores
