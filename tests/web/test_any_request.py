"""Whatever is sent to any route, the answer is a result or a refusal that says why."""

import copy
import json
import re
from urllib.parse import quote

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dicom.damage import damaged
from tests.synthetic import make_series, to_bytes
from tests.web.shapes import box, open_draft

AWKWARD = ["", " ", "\0", "\ud800", "../x", "%", "'", "\\", "é" * 70, "1.2.3", "0001-01-01"]
AWKWARD += ["9999-12-31", -1, 0, 2**31, 2**64, 1e308, float("nan"), None, True, [], [[]], {}]
VALUES = st.sampled_from(AWKWARD) | st.text(max_size=5) | st.floats(-100, 100) | st.integers(-9, 9)
SQUARE = box(20, 15, 34, 27, 6)


@pytest.fixture(scope="module")
def http(node):
    headers = {"Authorization": f"Bearer {node.token('Any')}", "X-AIACE-Session": "main"}
    headers["Content-Type"] = "application/json"
    with httpx.Client(base_url=node.url, headers=headers, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def case(send, api):
    images = make_series(slices=4)
    return open_draft(api, send(images=images))


@pytest.fixture(scope="module")
def routes(http):
    paths = http.get("/openapi.json").json()["paths"]
    return [(method, path, paths[path][method]) for path in paths for method in paths[path]]


def good_bodies(draft):
    series, revision = draft["series"], draft["revision"]
    click = {"point": [36, 20, 6], "kind": "boundary"}
    piece = {"z": 6, "contours": [SQUARE], "clicks": [click], "pinned": True}
    change = {"name": "Bone", "color": [1, 2, 3], "rejected": "", "slices": [piece], "seconds": 1}
    identity = {key: series[key] for key in ("series_uid", "patient_id", "frame_of_reference_uid")}
    handed = {"name": "Bone", "color": [1, 2, 3], "locked": False, "contours": [SQUARE]}
    return {
        "changes": {"revision": revision, "batch_id": "", "changes": [change]},
        "accept": {"revision": revision, "send_to": ["tps"]},
        "reject": {"revision": revision, "reason": "x"},
        "reopen": {"revision": revision},
        "handovers": identity | {"observer": "x", "structures": [handed]},
        "drafts": {"series_uid": series["series_uid"]},
        "links": {"series_uid": series["series_uid"]},
        "session": {"token": "x", "link": ""},
        "release": {"reason": "x"},
        "run": {"rule": "bone"},
    }


def places(value):
    """Every (container, key) within a JSON value."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def assert_clear(answer):
    assert answer.status_code < 500, (answer.request.url, answer.request.content)
    if answer.status_code >= 400:
        assert answer.json()["detail"]


@settings(max_examples=250)
@given(st.data())
def test_a_good_body_with_one_value_changed(http, case, routes, data):
    series_uid = case["series"]["series_uid"]
    draft = http.post("/api/v1/drafts", json={"series_uid": series_uid}).json()
    if draft["state"] == "rejected":
        body = {"revision": draft["revision"]}
        draft |= http.post(f"/api/v1/drafts/{draft['id']}/reopen", json=body).json()
    bodies = good_bodies(draft)
    paths = [path for method, path, _ in routes if method == "post"] + ["/api/v1/session"]
    path = data.draw(st.sampled_from([path for path in paths if path.split("/")[-1] in bodies]))
    body = copy.deepcopy(bodies[path.split("/")[-1]])
    container, key = (spots := list(places(body)))[data.draw(st.integers(0, len(spots) - 1))]
    container[key] = data.draw(VALUES)
    path = path.format(series_uid=series_uid, draft_id=draft["id"])
    assert_clear(http.post(path, content=json.dumps(body)))


@settings(max_examples=250)
@given(st.data())
def test_any_path_and_query(http, case, routes, data):
    method, path, route = data.draw(st.sampled_from([r for r in routes if r[0] != "post"]))
    good = {"series_uid": case["series"]["series_uid"], "draft_id": case["id"], "index": 1}
    texts = VALUES.map(lambda value: quote(str(value), safe="", errors="surrogatepass"))
    query = []
    for parameter in route.get("parameters", []):
        name = parameter["name"]
        if parameter["in"] == "path":
            value = data.draw(st.just(good.get(name, 1)) | texts.filter(lambda t: t.strip(".")))
            path = re.sub(f"{{{name}}}", str(value), path)
        elif data.draw(st.booleans()):
            query.append(f"{name}={data.draw(texts)}")
    assert_clear(http.request(method, f"{path}?{'&'.join(query)}"))


@settings(max_examples=30)
@given(st.data())
def test_any_file_handed_in(http, case, tps, data):
    whole = to_bytes(tps.wait_for_structure_set(case["series"]["series_uid"]))
    content, headers = data.draw(damaged(whole)), {"Content-Type": "application/dicom"}
    assert_clear(http.post("/api/v1/qa/structure-sets", content=content, headers=headers))
