"""The durable job and the routes, on a running node."""

from copy import deepcopy

import httpx
import numpy as np
import pytest
from pydicom.uid import generate_uid

from aiace_node.qa.archive import load_cases
from tests.node import PlanningSystem, RunningNode
from tests.synthetic import make_series, to_bytes


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with PlanningSystem() as tps, RunningNode(tmp_path_factory.mktemp("qa"), tps) as node:
        headers = {"Authorization": f"Bearer {node.token('Physicist', 'editor')}"}
        with httpx.Client(base_url=f"{node.url}/api/v1/qa", headers=headers, timeout=60) as api:
            yield node, tps, api


def contoured(node, tps):
    node.send(images := make_series())
    uid = images[0].SeriesInstanceUID
    return uid, tps.wait_for_structure_set(uid)


def with_bone_moved(automatic, mm):
    adjusted = deepcopy(automatic)
    adjusted.SOPInstanceUID = generate_uid()
    (number,) = (r.ROINumber for r in adjusted.StructureSetROISequence if r.ROIName == "Bone")
    (bone,) = (c for c in adjusted.ROIContourSequence if c.ReferencedROINumber == number)
    for contour in bone.ContourSequence:
        points = np.reshape(contour.ContourData, (-1, 3)) + np.array([mm, 0, 0])
        contour.ContourData = [f"{value:.2f}" for value in points.ravel()]
    return adjusted


def case_of(node, uid):
    return node.wait_until(lambda: [c for c in load_cases(node.store) if c.series_uid == uid])[0]


def test_a_set_that_the_planning_system_sends_back_reaches_the_live_report(site):
    node, tps, api = site
    uid, automatic = contoured(node, tps)
    node.send([automatic, with_bone_moved(automatic, 3)], calling="TPS")
    case = case_of(node, uid)
    assert {o.organ: o.status for o in case.outcomes} == {"External": "unchanged", "Bone": "edited"}
    assert case.model_version == "bone 1.2.3"

    node.wait_until(lambda: "data-surface='" in api.get("/report").text)
    answer = api.get("/report", params={"since": "", "observer": "unknown"})
    assert f"/#/qa-case/{uid}?structure=Bone&amp;z=" in answer.text
    assert "PHANTOM-1" not in answer.text
    assert "frame-ancestors 'self'" in answer.headers["content-security-policy"]
    assert "No case matches" in api.get("/report", params={"until": "2001-01-01"}).text
    assert api.get("/report", params={"since": "May"}).json()["field"] == "since"
    assert httpx.get(f"{node.url}/api/v1/qa/report").status_code == 401


def test_an_upload_survives_the_death_of_the_worker_and_names_the_token(site):
    node, tps, api = site
    uid, automatic = contoured(node, tps)
    data = to_bytes(with_bone_moved(automatic, 2))
    node.kill("worker")
    answer = api.post("/structure-sets", content=data)
    assert (answer.status_code, answer.json()["state"]) == (202, "waiting")
    assert case_of(node, uid).observer == "Physicist"
    assert api.get(f"/structure-sets/{answer.json()['id']}").json()["state"] == "paired"
    assert api.get("/structure-sets/999").status_code == 404


def test_a_bad_upload_is_refused_at_once(site):
    _, _, api = site
    for data in (b"", b"not DICOM" * 50, to_bytes(make_series(slices=1)[0])):
        assert api.post("/structure-sets", content=data).status_code == 422
