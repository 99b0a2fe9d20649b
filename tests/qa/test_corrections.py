"""From corrections that came back to a node, to cases for training and to an nnU-Net data set."""

import json
from io import BytesIO

import nibabel
import numpy as np
import pydicom
import pytest

from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.geometry.structure import Structure
from aiace_node.qa.archive import load_cases
from aiace_node.qa.corrections import corrected_records
from aiace_node.store.ct import load_ct
from tests.geometry.shapes import rectangle
from tests.node import BONE_RULE, PlanningSystem, RunningNode
from tests.synthetic import make_series, phantom

TEMPLATE = """
[structures.Skeleton]
source = "Bone"
[structures.Skeleton_PRV]
source = "Bone"
margin_mm = 3
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder, rules = tmp_path_factory.mktemp("corrections"), {"bone": BONE_RULE + TEMPLATE}
    with PlanningSystem() as tps, RunningNode(folder, tps, rules=rules) as node:
        for patient, approval in ("SECRET1", "APPROVED"), ("SECRET2", "UNAPPROVED"):
            node.send(images := make_series(PatientID=patient, position="FFP"))
            tps.wait_for_structure_set(images[0].SeriesInstanceUID)
            series, _ = load_ct(node.store, images[0].SeriesInstanceUID)
            structures = [
                Structure("SKELETON", {6.0: [rectangle(39.5, 27.5, 6, 4)]}),
                Structure("Skeleton_PRV", {6.0: [rectangle(30.5, 20.5, 20, 20)]}),
                Structure("Node", {9.0: [rectangle(9.5, 19.5, 3, 2)]}),
            ]
            written = write_structure_set(series, structures, model_name="TPS", model_version="1")
            returned = pydicom.dcmread(BytesIO(written))
            returned.ApprovalStatus = approval
            node.send([returned], calling="TPS")
        node.wait_until(lambda: len(load_cases(node.store)) == 2)
        yield node


def test_only_approved_work_is_learnt_and_under_the_models_names(node):
    (record,), notes = corrected_records(node.store)
    assert (record.patient, sorted(record.masks)) == ("SECRET1", ["Bone", "Node"])
    assert notes == ["Left out 1 of the cases: neither approved nor accepted."]


def test_a_margin_that_follows_an_edit_is_no_second_edit(node, cli):
    assert cli("qa", "remeasure", "--config", node.config).code == 0
    for case in load_cases(node.store):
        assert [outcome.organ for outcome in case.outcomes] == ["Skeleton", "Node"]


def test_the_export_is_in_place_and_names_nobody(node, cli, tmp_path):
    assert cli("qa", "export", "--out", tmp_path, "--config", node.config).code == 0
    dataset = json.loads((tmp_path / "dataset.json").read_text())
    assert dataset["labels"] == {"background": 0, "Bone": 1, "Node": 2}
    ct = nibabel.load(tmp_path / "imagesTr" / "patient0001_scan1_0000.nii.gz")
    labels = nibabel.load(tmp_path / "labelsTr" / "patient0001_scan1.nii.gz")
    assert np.array_equal(ct.get_fdata().T, phantom())
    ras = nibabel.affines.apply_affine(labels.affine, np.argwhere(labels.get_fdata() == 1))
    assert (len(ras), ras.mean(axis=0).tolist()) == (24, [-42.5, -29.5, 6])
    texts = (ct.header.binaryblock, *(path.read_bytes() for path in tmp_path.glob("*.json")))
    assert not any(b"SECRET" in text for text in texts)
    assert "not empty" in cli("qa", "export", "--out", tmp_path, "--config", node.config).err
