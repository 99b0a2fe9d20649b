import json

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from aiace_node.editing.request import Click, Spread
from aiace_node.store.ct import load_ct
from aiace_node.store.edits import Edit
from tests.synthetic import make_series, phantom
from tests.web.shapes import away_mm, box, refused

SQUARE = box(20, 15, 34, 27, 6)


@pytest.fixture(scope="module")
def uid(send):
    return send("unmatched")


@pytest.fixture(scope="module")
def http(node):
    headers = {"Authorization": f"Bearer {node.token()}", "Content-Type": "application/json"}
    with httpx.Client(base_url=f"{node.url}/api/v1", headers=headers, timeout=60) as client:
        yield client


def request(uid, **more):
    clicks = [{"point": [38, 20, 6], "kind": "boundary"}]
    return {"series_uid": uid, "structure": "Organ", "contours": [SQUARE], "clicks": clicks} | more


def test_the_outline_passes_through_the_click_and_only_that_slice_comes_back(api, uid):
    body = request(uid, contours=[SQUARE, box(20, 15, 34, 27, 9)])
    answer = api.call("POST", "/edit", body)
    (changed,) = answer["slices"]
    assert changed["z"] == 6
    assert {point[2] for polygon in changed["contours"] for point in polygon} == {6}
    assert away_mm(changed["contours"], (38, 20)) <= 0.5
    assert api.call("POST", "/edit", body) == answer


def test_a_closing_vertex_a_rounded_z_and_a_byte_order_mark_change_nothing(api, http, uid):
    closed = [[x, y, 6.04] for x, y, _ in [*SQUARE, SQUARE[0]]]
    expected = api.call("POST", "/edit", request(uid))
    assert api.call("POST", "/edit", request(uid, contours=[closed])) == expected
    marked = json.dumps(request(uid)).encode("utf-8-sig")
    assert http.post("/edit", content=marked).json() == expected


@pytest.mark.parametrize("position", ["FFP", "HFDL"])
def test_the_answer_is_the_same_however_the_patient_lay(api, send, uid, position):
    turned = send("unmatched", position=position)
    assert api.call("POST", "/edit", request(turned)) == api.call("POST", "/edit", request(uid))


def test_the_client_spreads_within_the_range_and_past_no_lock(api, uid):
    contours = {z: [np.array(SQUARE)[:, :2]] for z in np.arange(8) * 3.0}
    spread = Spread((3, 15), locked_z_mm=(12,))
    changed = api.edit(uid, "Organ", contours, [Click((40, 20, 9))], spread=spread)
    assert {9} < set(changed) <= {3, 6, 9, 15}
    assert away_mm(changed[9], (40, 20)) <= 0.5


def test_a_long_stroke_is_followed(api, uid):
    stroke = [Click((38, y, 6)) for y in range(8, 38, 3)]
    changed = api.edit(uid, "Organ", {6: [np.array(SQUARE)[:, :2]]}, stroke, len(stroke))
    assert max(away_mm(changed[6], click.point_mm[:2]) for click in stroke) <= 0.5


def click(*point, **more):
    return {"clicks": [{"point": point, **more}]}


@pytest.mark.parametrize(
    ("fault", "field"),
    [
        (click(500, 20, 6), "clicks.0.point"),
        (click(38, 20, 7.5), "clicks.0.point"),
        (click(38, float("nan"), 6), "clicks.0.point.1"),
        (click(38, "20", 6), "clicks.0.point.1"),
        (click(38, 20), "clicks.0.point.2"),
        (click(38, 20, 6, kind="near"), "clicks.0.kind"),
        ({"clicks": []}, "clicks"),
        ({"clicks": [{"point": [38, 20, 6]}] * 201}, "clicks"),
        ({"new_clicks": 2}, "new_clicks"),
        ({"contours": [SQUARE, box(1, 1, 5, 5, 7.5)]}, "contours.1"),
        ({"contours": [[*SQUARE[:3], [20, 27, 9]]]}, "contours.0"),
        ({"contours": [SQUARE[:2]]}, "contours.0"),
        ({"contours": [[[1e300, 0, 6], *SQUARE]]}, "contours.0.0.0"),
        ({"contours": [SQUARE * 12_501]}, "contours.0"),
        ({"contours": [SQUARE] * 12_501}, "contours"),
        ({"spread": {"z_range": [12, 15]}}, "spread.z_range"),
        ({"series_uid": "../x"}, "series_uid"),
        ({"structure": ""}, "structure"),
        ({"sprad": {}}, "sprad"),
    ],
)
def test_bad_input_is_refused_by_field(api, uid, fault, field):
    with refused(422, field, saying=field):
        api.call("POST", "/edit", request(uid, **fault))


def test_a_scribble_is_refused_but_a_figure_of_eight_is_edited(http, uid):
    scribble = [[x, y, 6] for x, y in np.random.default_rng(0).uniform(5, 40, (3000, 2)).tolist()]
    for contours, cause in ([scribble], "outlines cross"), ([SQUARE] * 1001, "1000 polygons"):
        answer = http.post("/edit", json=request(uid, contours=contours))
        assert answer.status_code == 422 and cause in answer.json()["detail"]
    eight = [[20, 15, 6], [34, 27, 6], [34, 15, 6], [20, 27, 6]]
    (changed,) = http.post("/edit", json=request(uid, contours=[eight])).json()["slices"]
    assert away_mm(changed["contours"], (38, 20)) <= 0.5


def test_an_unknown_series_is_404(api):
    with refused(404, "series_uid", "does not hold"):
        api.call("POST", "/edit", request("1.2.3"))


def test_a_body_past_the_limit_is_refused_whether_or_not_it_states_its_length(http):
    for content in (b" " * 9 * 2**20, iter([b" " * 2**20] * 9)):
        answer = http.post("/edit", content=content)
        assert answer.status_code == 413
        assert "8,388,608 bytes" in answer.json()["detail"]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=8,
)
XY = st.integers(0, 47) | st.floats(-5, 70) | st.floats(-1e5, 1e5)
POLYGON = st.builds(
    lambda points, z: [(*xy, z) for xy in points],
    st.lists(st.tuples(XY, XY), min_size=3, max_size=8),
    st.sampled_from([6, 6, 9]),
)
CLICK = st.fixed_dictionaries(
    {
        "point": st.tuples(st.floats(-0.5, 63.5), st.integers(0, 47), st.just(6)),
        "kind": st.sampled_from(["boundary", "inside", "outside"]),
    }
)
PLAUSIBLE = st.fixed_dictionaries(
    {"contours": st.lists(POLYGON, max_size=3), "clicks": st.lists(CLICK, min_size=1, max_size=4)},
    optional={"new_clicks": st.integers(1, 3), "spread": st.just({"z_range": [3, 9]})},
)
BROKEN = st.dictionaries(st.sampled_from([*request(""), "new_clicks", "spread", "observer"]), JSON)


@settings(max_examples=150)
@given(PLAUSIBLE | BROKEN | st.binary() | st.just(b"[" * 2000) | st.just(b'{"\\ud800": 1}'))
def test_any_body_gives_a_result_or_a_clear_refusal(http, uid, body):
    content = body if isinstance(body, bytes) else json.dumps(request(uid, **body))
    answer = http.post("/edit", content=content)
    if answer.status_code == 200:
        polygons = [polygon for one in answer.json()["slices"] for polygon in one["contours"]]
        assert all(len(polygon) >= 3 and np.isfinite(polygon).all() for polygon in polygons)
    else:
        assert answer.status_code in (404, 422), answer.text
        assert answer.json()["field"] and answer.json()["detail"]


def test_a_first_click_reads_only_its_own_slice_and_the_two_beside_it(api, node, send):
    uid = send("unmatched")
    for index, (path, _) in enumerate(load_ct(node.store, uid)[0].slices):
        if abs(index - 2) > 1:
            path.unlink()
    assert api.call("POST", "/edit", request(uid))["slices"]


def test_nothing_is_stale_after_late_images_another_patient_or_a_discard(api, admin, node, send):
    def middle_of(index):
        pixels = api.call("GET", f"/series/{uid}/slices/{index}")
        return np.frombuffer(pixels, "<i2").reshape(48, 64)[24, 32]

    images = make_series(slices=8, ProtocolName="Pelvis")
    uid = send("unmatched", images[2:])
    assert middle_of(0) == 22
    version = api.call("GET", f"/series/{uid}")["version"]

    send("unmatched", images[:2])
    assert middle_of(0) == 20
    with refused(409, "version"):
        api.call("GET", f"/series/{uid}/slices/0?version={version}")

    images[2].PatientID = "SOMEBODY-ELSE"
    send("held", images[2:3])
    with refused(409, "series_uid", "different patient"):
        api.call("POST", "/edit", request(uid))

    admin.call("POST", f"/series/{uid}/discard", {"reason": "Mixed up"})
    with refused(404):
        api.call("POST", "/edit", request(uid))

    send("unmatched", make_series(phantom(8) + 100, SeriesInstanceUID=uid, ProtocolName="Pelvis"))
    assert middle_of(0) == 120


def test_each_edit_is_recorded(api, node, send):
    def recorded():
        with node.store.read() as session:
            return session.scalars(select(Edit).filter_by(series_uid=uid).order_by(Edit.id)).all()

    uid = send("unmatched")
    clicks = [{"point": [38, 20, 6]}, {"point": [17, 20, 6], "kind": "inside"}]
    version = api.call("POST", "/edit", request(uid, clicks=clicks))["model_version"]
    api.call("POST", "/edit", request(uid, observer="WARD\\planner"))
    first, second = node.wait_until(lambda: len(recorded()) == 2 and recorded())
    assert (first.observer, second.observer) == ("Editor One", "WARD\\planner")
    assert (first.structure, first.model_version) == ("Organ", version)
    assert first.clicks == [{"point": [17, 20, 6], "kind": "inside"}]
    assert first.duration_ms > 0
