from datetime import timedelta

import httpx
import pytest

from aiace_node.store.drafts import Draft
from aiace_node.store.tables import now
from tests.synthetic import make_series
from tests.web.shapes import box, change, decide, redraw, refused, structure
from tests.web.test_drafts import qa_case

OUTER, HOLE, ISLAND = box(10, 10, 40, 30, 6), box(15, 14, 30, 26, 6), box(18, 17, 22, 20, 6)
EXACT = box(10.123456789012345, 10, 20, 20, 9)


@pytest.fixture(scope="module")
def uid(send):
    return send("unmatched")


def hand_over(api, uid, *structures, **more):
    held = api.call("GET", f"/series/{uid}")
    body = {key: held[key] for key in ("series_uid", "patient_id", "frame_of_reference_uid")}
    body |= {"observer": "WARD\\planner", "structures": structures, **more}
    return api.call("POST", "/handovers", body)


def outcome(api, handover):
    return api.call("GET", f"/handovers/{handover['id']}")


def test_only_edited_structures_come_back_whole_with_holes_marked(api, node, send, tps):
    uid = send()
    handover = hand_over(
        api,
        uid,
        {"name": "Bone", "contours": [OUTER, EXACT, [[1, 1, 6]]]},
        {"name": "Untouched", "contours": [OUTER]},
        {"name": "Unwanted", "contours": [OUTER]},
    )
    draft = api.call("GET", f"/drafts/{handover['id']}")
    change(api, draft, redraw("Bone", 6, ISLAND, OUTER, HOLE), redraw("New", 6, HOLE))
    change(api, draft, {"name": "Unwanted", "rejected": "Not needed"})
    waiting = api.call("GET", f"/handovers/{handover['id']}?wait_s=0.1")
    assert (waiting["state"], waiting["structures"]) == ("open", [])
    decide(api, draft, "accept")

    answer = outcome(api, handover)
    assert (answer["state"], answer["patient_id"]) == ("accepted", "PHANTOM-1")
    assert {
        one["name"]: (one["added"], [(c["hole"], c["points"]) for c in one["contours"]])
        for one in answer["structures"]
    } == {
        "Bone": (False, [(False, OUTER), (True, HOLE), (False, ISLAND), (False, EXACT)]),
        "Unwanted": (False, []),
        "New": (True, [(False, HOLE)]),
    }
    assert qa_case(node, uid).observer == "WARD\\planner"
    assert node.history(uid).results[-1].deliveries == []


def test_what_is_locked_or_cannot_be_shown_whole_cannot_be_edited(api, uid):
    approved = {"name": "Approved", "locked": True, "contours": [OUTER]}
    fine = {"name": "Fine", "contours": [OUTER, box(10, 10, 40, 30, 7)]}
    draft = api.call("GET", f"/drafts/{hand_over(api, uid, approved, fine)['id']}")
    assert "Partial" in structure(draft, "Fine")["description"]
    for name in ("Approved", "Fine"):
        with refused(422, "changes.0.name"):
            change(api, draft, redraw(name, 6))


def test_another_patient_or_frame_or_a_doubled_name_is_refused(api, uid):
    with refused(409, "patient_id"):
        hand_over(api, uid, patient_id="SOMEBODY-ELSE")
    with refused(409, "frame_of_reference_uid"):
        hand_over(api, uid, frame_of_reference_uid="1.2.3")
    with refused(422, "structures.1.name"):
        hand_over(api, uid, {"name": "Heart", "contours": []}, {"name": "heart", "contours": []})


def test_a_handover_ends_when_cancelled_left_unopened_or_its_ct_changes(api, node, send):
    images = make_series(slices=8, ProtocolName="Pelvis")
    uid = send("unmatched", images[1:])
    cancelled, unopened, outdated = (hand_over(api, uid) for _ in range(3))

    api.call("DELETE", f"/handovers/{cancelled['id']}")
    with refused(409, saying="stopped waiting"):
        decide(api, cancelled | {"revision": 0}, "accept")
    with node.store.write() as session:
        session.get(Draft, unopened["id"]).open_by = now() - timedelta(seconds=1)
    assert "Nobody opened" in outcome(api, unopened)["reason"]
    assert outcome(api, outdated)["state"] == "open"
    send("unmatched", images[:1])
    assert {outcome(api, one)["state"] for one in (cancelled, unopened, outdated)} == {"cancelled"}


def test_the_link_opens_its_own_case_only_even_from_an_administrators_token(admin, node, send, uid):
    handover, other = hand_over(admin, uid), hand_over(admin, other_uid := send("unmatched"))
    headers = {"X-AIACE-Session": handover["id"]}
    with httpx.Client(base_url=f"{node.url}/api/v1", headers=headers, timeout=60) as http:
        user = http.post("/session", json={"link": handover["path"].removeprefix("/#link=")}).json()
        assert (user["name"], user["role"]) == ("WARD\\planner", "editor")
        for path in (f"/drafts/{handover['id']}", f"/series/{uid}/slices/0"):
            assert http.get(path).status_code == 200
        for path in (f"/drafts/{other['id']}", f"/series/{other_uid}/slices/0", "/series"):
            assert http.get(path).status_code == 403
        assert http.post("/links", json={}).status_code == 403
        assert http.post(f"/series/{uid}/discard", json={"reason": "x"}).status_code == 403
        edit = {"structure": "A", "contours": [], "clicks": [{"point": [9, 9, 6]}]}
        assert http.post("/edit", json=edit | {"series_uid": other_uid}).status_code == 403
