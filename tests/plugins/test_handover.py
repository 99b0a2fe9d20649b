"""Both plugins against a real node, each through a stand-in for its vendor's API."""

from dataclasses import replace

import httpx
import numpy as np
import pytest

from aiace_node.client import Client
from tests.plugins.scenario import COLUMNS, ROWS, Roi, box
from tests.programs import free_port

LOW_MM, HIGH_MM = -15.5, -12.5
GLAND = [box(40, 10, 50, 20, LOW_MM), box(40, 10, 50, 20, HIGH_MM), box(42, 12, 46, 16, HIGH_MM)]


class Clinician:
    """Follows the plugin's link, redraws slices, and decides."""

    def __init__(self, scenario, redrawn=None, decision="accept"):
        self.scenario, self.redrawn, self.decision = scenario, redrawn or {}, decision

    def __call__(self, url):
        address, _, link = url.partition("/#link=")
        self.session = httpx.post(
            f"{address}/api/v1/session", json={"link": link}, headers={"x-aiace-session": "main"}
        ).json()
        self.id = self.session["opens"].rpartition("/")[2]
        with Client(address, self.scenario.token) as client:
            draft = client.call("GET", f"/drafts/{self.id}")
            self.saw = {structure["name"]: structure for structure in draft["structures"]}
            changes = [
                {"name": name, "slices": [{"z": z, "contours": loops} for z, loops in by_z.items()]}
                for name, by_z in self.redrawn.items()
            ]
            body = {"revision": draft["revision"], "changes": changes}
            body = client.call("POST", f"/drafts/{self.id}/changes", body)
            if self.decision:
                body |= {"reason": "Wrong scan"} if self.decision == "reject" else {}
                client.call("POST", f"/drafts/{self.id}/{self.decision}", body)


def blank():
    return np.zeros((ROWS, COLUMNS), bool)


@pytest.mark.parametrize("position", ["HFS", "FFS"])
def test_edited_structures_come_back_with_their_holes(plugin, scenario):
    scenario.rois = [
        Roi("Parotid_L", GLAND),
        Roi("Moelle épinière", [box(5, 5, 9, 8, LOW_MM)]),
        Roi("Empty", []),
        Roi("Cleared", [box(5, 5, 9, 8, 2.5)]),
    ]
    island, ring, hole = (box(k + 30, k, 50 - k, 22 - k, LOW_MM) for k in (8, 1, 5))
    clinician = Clinician(
        scenario,
        {
            "Parotid_L": {LOW_MM: [island, ring, hole]},
            "Empty": {11.5: [box(1, 2, 4, 9, 11.5)]},
            "Cleared": {2.5: []},
            "New": {-21.5: [box(20, 30, 25, 33, -21.5)]},
        },
    )
    message, written = plugin.run(scenario, clinician)

    assert clinician.session["name"] == "CLINIC\\planner"
    shown = clinician.saw["Parotid_L"]["slices"]
    assert [(one["z"], len(one["contours"])) for one in shown] == [(LOW_MM, 1), (HIGH_MM, 2)]
    corners = [[19.5, 109.5, LOW_MM], [19.5, 119.5, LOW_MM], [29.5, 109.5, LOW_MM]]
    np.testing.assert_allclose(sorted(shown[0]["contours"][0])[:3], corners)
    assert "Moelle épinière" in clinician.saw

    low, high, was_empty, new = blank(), blank(), blank(), blank()
    low[1:21, 31:49], low[5:17, 35:45], low[8:14, 38:42] = True, False, True
    high[10:20, 40:50], high[12:16, 42:46] = True, False
    was_empty[2:9, 1:4] = new[30:33, 20:25] = True
    np.testing.assert_equal(
        written,
        {
            "Parotid_L": {LOW_MM: low, HIGH_MM: high},
            "Empty": {11.5: was_empty},
            "Cleared": {},
            "New": {-21.5: new},
        },
    )
    assert "Parotid_L: written" in message


def test_what_is_protected_or_was_changed_meanwhile_is_refused(plugin, scenario):
    refusals = {"approve": "approved", "lock": "locked", "change": "changed", "delete": "deleted"}
    scenario.rois = [Roi(name, GLAND) for name in ("free", *refusals)]
    scenario.rois += [Roi("Approved", GLAND, approved=True), Roi("Locked", GLAND, locked=True)]
    edit = {LOW_MM: [box(38, 10, 50, 20, LOW_MM)]}
    clinician = Clinician(scenario, dict.fromkeys(["free", "create", *refusals], edit))
    message, written = plugin.run(scenario, clinician, [(w, w) for w in ("create", *refusals)])

    assert [name for name, one in clinician.saw.items() if one["locked"]] == ["Approved", "Locked"]
    assert list(written) == ["free"]
    for name, cause in (refusals | {"create": "of that name"}).items():
        assert cause in message.split(f"{name}: NOT written")[1].split(".")[0]


def test_nothing_is_written_to_another_patient(plugin, scenario):
    scenario.rois = [Roi("Parotid_L", GLAND)]
    clinician = Clinician(scenario, {"Parotid_L": {LOW_MM: []}})
    message, written = plugin.run(scenario, clinician, [("open_patient", "OTHER")])
    assert "The patient here is not the same as on the node" in message
    assert not written


def test_nothing_is_written_after_a_rejection(plugin, scenario):
    scenario.rois = [Roi("Parotid_L", GLAND)]
    message, written = plugin.run(
        scenario, Clinician(scenario, {"Parotid_L": {LOW_MM: []}}, "reject")
    )
    assert (message, written) == ("Nothing was changed: the edit was rejected. Wrong scan", {})


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"patient_id": "OTHER"}, "The patient here is not the same"),
        ({"frame_uid": "1.2.3"}, "The frame of reference here is not the same"),
        ({"series_uid": "1.2.3"}, "The node does not hold this CT"),
        ({"token": "expired"}, "does not accept this script's token"),
    ],
)
def test_it_says_plainly_why_it_cannot_start(plugin, scenario, wrong, words):
    assert words in plugin.run(replace(scenario, **wrong)).message


def test_it_says_so_when_the_node_is_down(plugin, scenario):
    scenario.url = f"http://127.0.0.1:{free_port()}"
    assert f"The node at {scenario.url} cannot be reached" in plugin.run(scenario).message


def test_eclipse_asks_again_and_rewrites_only_edited_planes(eclipse, scenario):
    scenario.rois = [Roi("Parotid_L", GLAND)]
    clinician = Clinician(scenario, {"Parotid_L": {LOW_MM: [box(38, 10, 50, 20, LOW_MM)]}})
    eclipse.run(scenario, clinician, buttons=("ok", "ok"))
    assert "not been accepted yet" in eclipse.asked[1]
    assert eclipse.planes_written == {("Parotid_L", LOW_MM)}


def test_cancelling_in_eclipse_closes_the_hand_over(eclipse, scenario):
    clinician = Clinician(scenario, decision=None)
    assert "cancelled" in eclipse.run(scenario, clinician, buttons=("cancel",)).message
    with Client(scenario.url, scenario.token) as client:
        assert client.call("GET", f"/handovers/{clinician.id}")["state"] == "cancelled"


def test_raystation_converts_no_roi_that_was_not_edited(raystation, scenario):
    def as_voxels(model):
        for roi in model.RegionsOfInterest:
            roi.voxels = True
        model.RegionsOfInterest["Derived"].DerivedRoiExpression = object()

    scenario.rois = [Roi("Edited", GLAND), Roi("Derived", GLAND)]
    clinician = Clinician(scenario, {"Edited": {LOW_MM: []}})
    _, written = raystation.run(scenario, clinician, prepare=as_voxels)
    assert clinician.saw["Derived"]["locked"]
    assert len(clinician.saw["Derived"]["slices"]) == 2
    assert {name: list(masks) for name, masks in written.items()} == {"Edited": [HIGH_MM]}
    assert [roi.Name for roi in raystation.model.RegionsOfInterest] == ["Edited", "Derived"]
