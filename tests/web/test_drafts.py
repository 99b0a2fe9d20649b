from io import BytesIO

import pydicom
import pytest

from aiace_node.qa.archive import load_cases
from tests.synthetic import make_series, phantom
from tests.web.shapes import box, change, decide, open_draft, redraw, refused, rois, standing

SQUARE = box(20, 15, 34, 27, 6)


def qa_case(node, uid):
    return node.wait_until(lambda: [c for c in load_cases(node.store) if c.series_uid == uid])[0]


def row_of(api, uid):
    (row,) = api.call("GET", f"/series?search={uid}")
    return row


def test_accept_changes_only_what_was_edited_and_reaches_qa(api, node, send, tps):
    uid = send()
    automatic = tps.wait_for_structure_set(uid)
    draft = open_draft(api, uid)
    external = standing(draft, "External")[6]
    change(api, draft, redraw("Bone", 6, SQUARE) | {"new_clicks": 3, "seconds": 7.5})
    change(api, draft, redraw("External", 6, SQUARE), redraw("External", 6, *external))
    change(api, draft, redraw("Node", 9, box(5, 5, 9, 8, 9)), {"name": "Never drawn"})
    decide(api, draft, "accept")

    accepted = tps.wait_for_structure_set(uid, 2)
    assert accepted.SOPInstanceUID != automatic.SOPInstanceUID
    (predecessor,) = accepted.PredecessorStructureSetSequence
    assert predecessor.ReferencedSOPInstanceUID == automatic.SOPInstanceUID
    assert (accepted.OperatorsName, accepted.ApprovalStatus) == ("Editor One", "UNAPPROVED")
    before, after = rois(automatic), rois(accepted)
    assert list(after) == [*before, "Node"]
    assert after["External"] == before["External"]
    bone = [SQUARE if polygon[0][2] == 6 else polygon for polygon in before["Bone"][1]]
    assert after["Bone"] == ("SEMIAUTOMATIC", bone)

    case = qa_case(node, uid)
    assert (case.observer, case.seconds) == ("Editor One", 7.5)
    assert {one.organ: (one.status, one.clicks) for one in case.outcomes} == {
        "External": ("unchanged", 0),
        "Bone": ("edited", 3),
        "Node": ("added", 0),
    }
    assert row_of(api, uid)["review"]["state"] == "accepted"
    with refused(409, saying="accepted by Editor One"):
        decide(api, draft, "accept")

    again = open_draft(api, uid)
    assert again["id"] != draft["id"] and standing(again, "Bone")[6] == [SQUARE]
    assert [one["name"] for one in again["structures"] if "original" in one] == ["Bone"]


def test_the_second_of_two_people_is_told_of_the_first(api, admin, send):
    uid = send()
    mine, theirs = open_draft(api, uid), open_draft(admin, uid)
    change(api, mine, redraw("Bone", 6, SQUARE))
    with refused(409, saying="Editor One"):
        change(admin, theirs, redraw("Bone", 6))
    with refused(409, saying="Editor One"):
        decide(admin, theirs, "accept")
    assert standing(open_draft(admin, uid), "Bone")[6] == [SQUARE]


def test_a_batch_whose_answer_was_lost_can_be_sent_again(api, send):
    draft = open_draft(api, send("unmatched"))
    unanswered = dict(draft)
    change(api, draft, redraw("Node", 6, SQUARE), batch_id="a")
    change(api, unanswered, redraw("Node", 6, SQUARE), batch_id="a")
    assert unanswered["revision"] == draft["revision"] == 1


@pytest.fixture(scope="module")
def untouched(api, send):
    return open_draft(api, send())


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (redraw("Bone", 7, SQUARE), "slices.0.z"),
        (redraw("Bone", 9, SQUARE), "slices.0.contours"),
        ({"name": "BONE"}, "name"),
        ({"name": "A name of 17 long"}, "name"),
        ({"name": "a\\b"}, "name"),
        ({"name": "Bone", "removed": True}, "name"),
    ],
)
def test_one_bad_change_stores_none(api, untouched, bad, field):
    with refused(422, f"changes.1.{field}"):
        change(api, untouched, redraw("Bone", 6, SQUARE), bad)
    assert api.call("GET", f"/drafts/{untouched['id']}")["structures"] == untouched["structures"]


def test_edits_outlive_late_images_but_never_move_to_other_images(api, admin, send):
    images = make_series(slices=8)
    uid = send("done", images[1:])
    draft = open_draft(api, uid)
    change(api, draft, redraw("Bone", 6, SQUARE))

    send("done", images[:1])
    with refused(409, saying="replaced"):
        decide(api, draft, "accept")
    draft = open_draft(api, uid)
    assert standing(draft, "Bone")[6] == [SQUARE] and standing(draft, "Bone")[0]
    assert "check every structure again" in draft["warnings"][0]
    assert "Do not use the earlier set" in row_of(api, uid)["warnings"][0]

    admin.call("POST", f"/series/{uid}/discard", {"reason": "Wrong patient"})
    send("done", make_series(phantom(8), SeriesInstanceUID=uid, PatientID="SOMEBODY-ELSE"))
    assert standing(open_draft(api, uid), "Bone")[6] != [SQUARE]


def test_an_unmatched_series_is_drawn_from_nothing_and_sent_where_asked(api, send, tps):
    draft = open_draft(api, uid := send("unmatched"))
    with refused(409, saying="no contours"):
        decide(api, draft, "accept")
    change(api, draft, redraw("GTV", 6, SQUARE))
    with refused(422, "send_to"):
        decide(api, draft, "accept", send_to=["elsewhere"])
    decide(api, draft, "accept", send_to=["tps"])
    assert rois(tps.wait_for_structure_set(uid)) == {"GTV": ("SEMIAUTOMATIC", [SQUARE])}
    kept = pydicom.dcmread(BytesIO(api.call("GET", f"/results/{draft['result_id']}")))
    assert rois(kept) == {"GTV": ("SEMIAUTOMATIC", [SQUARE])}


def test_accept_is_no_way_round_a_hold(api, admin, node, send, tps):
    draft = open_draft(api, send("held", z_mm=[0, 3, 6, 9, 15, 21]))
    change(api, draft, redraw("GTV", 6, SQUARE))
    with refused(409, saying="held"):
        decide(admin, draft, "accept", send_to=["tps"])

    draft = open_draft(api, uid := send("kept", ProtocolName="kept"))
    with refused(403, saying="administrator"):
        decide(api, draft, "accept")
    with refused(409, saying="kept"):
        api.call("GET", f"/results/{node.history(uid).results[0].id}")
    decide(admin, draft, "accept")
    assert tps.wait_for_structure_set(uid).OperatorsName == "Admin"
    assert ("released", "Admin") in [(e.kind, e.actor) for e in node.history(uid).events]


def test_an_edit_keeps_the_remark_that_the_scan_cuts_the_patient_off(api, send, tps):
    draft = open_draft(api, uid := send(voxels=phantom(8)[:, :, 20:]))
    change(api, draft, redraw("External", 6, SQUARE))
    decide(api, draft, "accept")
    external = tps.wait_for_structure_set(uid, 2).StructureSetROISequence[0]
    assert external.ROIGenerationAlgorithm == "SEMIAUTOMATIC"
    assert external.ROIDescription == "Cut off by the field of view on 8 slices"


def test_rejecting_stops_an_unsent_set_and_can_be_taken_back(api, node, send):
    draft = open_draft(api, uid := send("sending", ProtocolName="offline"))
    with refused(422, "reason"):
        decide(api, draft, "reject", reason=" ")
    decide(api, draft, "reject", reason="Dental streaks")
    row = row_of(api, uid)
    assert [delivery["state"] for delivery in row["deliveries"]] == ["cancelled"]
    assert row["review"]["reason"] == "Dental streaks"
    assert {one.rejection for one in qa_case(node, uid).outcomes} == {"Dental streaks"}
    assert open_draft(api, uid)["state"] == "rejected"
    with refused(409, saying="rejected"):
        change(api, draft, redraw("Bone", 6))

    decide(api, draft, "reopen")
    change(api, draft, {"name": "Bone", "rejected": "Too large"})
    decide(api, draft, "accept", send_to=[])
    kept = pydicom.dcmread(BytesIO(api.call("GET", f"/results/{draft['result_id']}")))
    assert list(rois(kept)) == ["External"]
