"""Looking at a CT and clicking on it."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.pixels import load_image
from aiace_node.models.body import body_outline
from aiace_node.models.store import ModelStore
from benchmarks.interfaces import calls, floors, inputs
from benchmarks.interfaces.pages import pages_of

PAUSE_S = 1.0
STROKE_CLICKS = 12


def lens(grid):
    """Three slices of a disc 9 mm across."""
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    middle = np.array([grid.x_mm.mean(), grid.y_mm.mean()])
    disc = middle + 4.5 * np.column_stack([np.cos(angles), np.sin(angles)])
    return {z: [disc] for z in grid.z_mm[len(grid.z_mm) // 2 :][:3].tolist()}


def request(uid, contours, out_mm, clicks=1, spread=False):
    """Clicks `out_mm` outside the middle slice's longest outline."""
    z = sorted(contours)[len(contours) // 2]
    outline = max(contours[z], key=len)
    points = outline[: 2 * clicks : 2]
    away = points - outline.mean(axis=0)
    points = points + out_mm * away / np.linalg.norm(away, axis=1, keepdims=True)
    planes = contours if spread else {z: contours[z]}
    return {
        "series_uid": uid,
        "structure": "Organ",
        "contours": [[(x, y, at) for x, y in p.tolist()] for at in planes for p in planes[at]],
        "clicks": [{"point": (x, y, z)} for x, y in points.tolist()],
        "new_clicks": clicks,
        "spread": {"z_range": (min(contours), max(contours))} if spread else None,
    }


def edit_floor(api):
    """One forward pass, on the middle size of window, for each slice that the last call changed."""
    size = (ModelStore().get("aiace").manifest.window_pixels,) * 2
    passes = len(api.answer["slices"])
    floor = "empty request + JSON + forward pass" + (f" x {passes}" if passes > 1 else "")
    return floor, api.json_s() + passes * floors.forward("aiace", size, threads=1)


def edits(api, uid):
    ct = load_image(read_folder(inputs.series(inputs.USUAL)))
    kinds = {"click": {}, "stroke": {"clicks": STROKE_CLICKS}, "spread": {"spread": True}}
    for given, contours, out_mm in (
        ("body outline", body_outline(ct), 6),
        ("lens", lens(ct.grid), 2),
    ):
        for kind, options in kinds.items():
            taken = api.time("POST", "/edit", request(uid, contours, out_mm, **options), 9)
            yield f"POST /edit, {kind}", given, taken, *edit_floor(api)
    body = request(uid, contours, out_mm)
    times = [time.sleep(PAUSE_S) or api.time("POST", "/edit", body) for _ in range(3)]
    given = f"lens, after a pause of {PAUSE_S:g} s"
    yield "POST /edit, click", given, statistics.median(times), *edit_floor(api)


def viewing(api, pages, name, uid):
    paths = sorted(inputs.series(name).iterdir())
    body = request(uid, lens(read_folder(inputs.series(name)).grid), 2)
    taken = api.time("POST", "/edit", body)
    floor, floor_s = edit_floor(api)
    slice_s = floors.decoding(paths[:9]) / 9
    yield "POST /edit, first on a series", name, taken, f"{floor} + decode", floor_s + slice_s
    yield api.read("/series/{uid}", name, f"/series/{uid}")
    taken = statistics.median(api.time("GET", f"/series/{uid}/slices/{n}") for n in range(9))
    yield (
        "GET /series/{uid}/slices/{n}",
        name,
        taken,
        "empty request + decode",
        api.empty_s + slice_s,
    )
    taken = api.time("GET", f"/series/{uid}/overview")
    yield "GET /series/{uid}/overview", name, taken, "decode", floors.decoding(paths)
    api.time("POST", "/drafts", {"series_uid": uid})
    yield from pages.editor(name, uid)


def meanwhile(node, api, name, path, what):
    """Clicks on the series `name`, while somebody else asks for `path`."""
    body = request(inputs.uid(name), lens(read_folder(inputs.series(name)).grid), 2)
    api.time("POST", "/edit", body)
    floor, times = edit_floor(api), []
    with ThreadPoolExecutor() as pool:
        other = pool.submit(calls.Api(node).time, "GET", path, repeats=2)
        while not other.done():
            times.append(api.time("POST", "/edit", body))
            time.sleep(0.02)
        other.result()
    given = f"{name}, during {what}"
    yield "POST /edit, median click", given, statistics.median(times), *floor
    yield "POST /edit, slowest click", given, max(times), *floor


def rows(folder):
    with calls.running(folder, {}) as node, pages_of(node, api := calls.Api(node)) as pages:
        yield from edits(api, calls.hold(node, inputs.USUAL))
        for name in (inputs.LONG, inputs.FINE, "JPEG 2000"):
            yield from viewing(api, pages, name, uid := calls.hold(node, name))
        yield from meanwhile(node, api, name, f"/series/{uid}/overview", "its overview")
