"""What any release has stored, this one must open, and its unfinished work this one must finish."""

import shutil
import tarfile
from pathlib import Path

import pydicom
import pytest

from aiace_node import __version__
from aiace_node.dicom.pixels import load_image
from aiace_node.models.store import read_model
from aiace_node.qa.archive import load_cases
from aiace_node.qa.atlas import choose_references, load_references
from aiace_node.qa.pairing import measure_again
from aiace_node.store import drafts
from aiace_node.store.ct import load_ct
from aiace_node.store.node import open_node
from aiace_node.store.tokens import list_tokens
from aiace_node.store.worklist import list_series
from tests.node import PlanningSystem, RunningNode
from tests.synthetic import phantom

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


def test_this_release_has_been_frozen():
    assert f"{__version__}.tar.xz" in [archive.name for archive in ARCHIVES]


def bone_cc(store):
    (case,) = load_cases(store)
    return next(one.measures.adjusted_cc for one in case.outcomes if one.organ == "Bone")


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_node_of_that_release_carries_on(archive, tmp_path, cli):
    with tarfile.open(archive) as frozen:
        frozen.extractall(tmp_path, filter="data")
    old_site, extras = tmp_path / "backup" / "site", tmp_path / "extras"
    assert read_model(extras / "editor").kind == "editor"
    assert [rule.name for rule in open_node(old_site / "aiace-node.toml").rules] == ["bone"]

    with PlanningSystem() as tps:
        node = RunningNode(tmp_path / "site", tps, wait_for_web=False)
        shutil.copytree(old_site / "models", tmp_path / "site" / "models", dirs_exist_ok=True)
        answer = cli("restore", tmp_path / "backup", "--yes", "--config", node.config)
        assert answer.code == 0, answer.err
        store = node.store
        with store.read() as session:
            uids = {series.patient_id: series.uid for series in list_series(session)}
            assert [series.uid for series in list_series(session, search="edit")] == [
                uids["EDITED"]
            ]
            assert drafts.shared_draft(session, uids["EDITED"]).updated_by == "Tester"
        assert [token.name for token in list_tokens(store)] == ["Tester"]
        assert (load_image(load_ct(store, uids["REVIEWED"])[0]).voxels == phantom(6)).all()

        assert bone_cc(store) == pytest.approx(6 * 4 * 9 / 1000)
        assert len(next(load_references(store, "Bone")).mesh.faces)
        choose_references(store, "Bone", [1], "Tester")  # registers the stored sample afresh
        measure_again(store, node.settings.qa, 1)
        assert bone_cc(store) == pytest.approx(6 * 4 * 9 / 1000)

        with node:
            for patient in ("SENDING", "QUEUED"):
                structure_set = tps.wait_for_structure_set(uids[patient])
                names = [roi.ROIName for roi in structure_set.StructureSetROISequence]
                assert (structure_set.PatientID, names) == (patient, ["External", "Bone"])
            assert node.wait_for_state(uids["ARRIVING"], "held").series.image_count == 4
            node.send([pydicom.dcmread(path) for path in sorted((extras / "expired").iterdir())])
            history = node.wait_for_state(uids["EXPIRED"], "done", "held")
            assert (history.series.state, history.series.expired_images) == ("done", 0)
            assert len(tps.received) == 2
