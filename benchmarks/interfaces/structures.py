"""Structure sets, from a hand-over to QA. The 150 structures have 1.1 million points."""

from aiace_node.dicom.folder import read_folder
from aiace_node.web.wire import write_points
from benchmarks.interfaces import calls, floors, inputs
from benchmarks.interfaces.pages import pages_of


def polygons(contours):
    return [write_points(polygon, z) for z, plane in contours.items() for polygon in plane]


def hand_over(api, given, count):
    header = read_folder(inputs.series(inputs.USUAL)).header
    body = {
        "series_uid": header.series_uid,
        "patient_id": header.patient_id,
        "frame_of_reference_uid": header.frame_of_reference_uid,
        "observer": "Tester",
        "structures": [
            {"name": one.name, "contours": polygons(one.contours)}
            for one in inputs.structures(count)
        ],
    }
    if count == 1:
        api.time("POST", "/handovers", body)
        yield api.write("DELETE /handovers/{id}", given, f"/handovers/{api.answer['id']}")
    yield api.write("POST /handovers", given, "/handovers", body)
    number = api.answer["id"]
    yield api.read("/drafts/{id}", given, f"/drafts/{number}", repeats=1)
    revision = api.answer["revision"]
    yield api.read("/drafts/{id}/status", given, f"/drafts/{number}/status?revision={revision}")
    yield change(api, given, number, revision)
    taken = api.time("POST", f"/drafts/{number}/accept", {"revision": revision + 1})
    result_id = api.answer["result_id"]
    return number, result_id, taken


def change(api, given, draft_id, revision):
    (moved,) = inputs.structures(1, shift_mm=2 + revision)
    z = min(moved.contours)
    slices = [{"z": z, "contours": polygons({z: moved.contours[z]})}]
    body = {"revision": revision, "changes": [{"name": moved.name, "slices": slices}]}
    return api.write("POST /drafts/{id}/changes", given, f"/drafts/{draft_id}/changes", body)


def with_count(folder, count):
    given = f"{count} structure{'s' * (count > 1)}"
    with calls.running(folder, {}) as node, pages_of(node, api := calls.Api(node)) as pages:
        uid = calls.hold(node, inputs.USUAL)
        number, result_id, accept_s = yield from hand_over(api, given, count)
        calls.wait_for_tasks(node)
        yield api.read("/handovers/{id}", given, f"/handovers/{number}", repeats=1)

        taken = api.time("GET", f"/results/{result_id}", repeats=3)
        (first := folder / "first.dcm").write_bytes(data := api.received)
        floor_s = api.empty_s + floors.seconds(first.read_bytes, 3)
        yield "GET /results/{id}", given, taken, "empty request + read", floor_s
        parse_s, write_s = floors.parsing(first), floors.writing([data])
        floor = "parse + synced write", api.empty_s + parse_s + write_s + floors.one_commit()
        yield "POST /drafts/{id}/accept", f"{given}, handed over", accept_s, *floor

        taken = api.time("POST", "/drafts", {"series_uid": uid})
        draft, floor_s = api.answer, api.json_s() + parse_s + floors.one_commit()
        yield "POST /drafts", given, taken, "parse + JSON + sync", floor_s
        yield from pages.editor(given, uid)
        path, revision = f"/drafts/{draft['id']}", draft["revision"]
        del draft["structures"]
        body = {"revision": revision, "reason": "Timed"}
        yield api.write("POST /drafts/{id}/reject", given, f"{path}/reject", body)
        calls.wait_for_tasks(node)
        body = {"revision": revision + 1}
        yield api.write("POST /drafts/{id}/reopen", given, f"{path}/reopen", body)
        change(api, given, draft["id"], revision + 2)
        taken = api.time("POST", f"{path}/accept", {"revision": revision + 3, "send_to": []})
        yield "POST /drafts/{id}/accept", given, taken, *floor
        calls.wait_for_tasks(node)
        api.time("GET", f"/results/{api.answer['result_id']}")
        (second := folder / "second.dcm").write_bytes(api.received)
        taken = api.time("POST", "/qa/structure-sets", api.received)
        yield "POST /qa/structure-sets", given, taken, *floor
    taken = calls.command("qa", "compare", first, second, "--ct", inputs.series(inputs.USUAL))
    floor_s = floors.importing(calls.SURFACES) + 2 * parse_s
    yield "qa compare", f"{given}, one edited", taken, "imports + parse", floor_s


def rows(folder):
    for count in (1, 150):
        (folder / str(count)).mkdir()
        yield from with_count(folder / str(count), count)
