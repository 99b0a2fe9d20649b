"""The other commands and routes, on a node that holds one contoured series of 130 slices."""

import hashlib

from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.rtstruct_read import read_structure_set
from benchmarks.harness import unpacked
from benchmarks.interfaces import calls, floors, inputs
from benchmarks.interfaces.calls import DICOM, NETWORK, RECORDS, command
from benchmarks.interfaces.pages import pages_of
from tests.qa import shapes
from tests.qa.studies import structure_set

SERVER = f"{NETWORK}, sqlalchemy.orm, dbos, pynetdicom, fastapi, uvicorn"


def plain(name, libraries, *arguments, repeats=1):
    taken = command(*name.split(), *arguments, repeats=repeats)
    return name, "", taken, "imports", floors.importing(libraries)


def without_a_node(folder):
    yield plain("--help", "typer", repeats=5)
    yield plain("init", "typer", folder / "site")
    yield plain("models list", "typer, pydantic.main, rich.table", repeats=3)
    yield plain("rules list", "typer, pydantic.main, rich.table, pydicom", repeats=3)
    yield plain("rules test", DICOM, inputs.series(inputs.USUAL), repeats=3)
    out, model = folder / "rtstruct.dcm", ("--model", "head-neck")
    for name in (inputs.USUAL, inputs.LONG):
        taken = command("segment", inputs.series(name), *model, "--out", out)
        floor_s = floors.importing(NETWORK) + floors.decoding(inputs.series(name).iterdir())
        floor_s += floors.segmenting(read_structure_set(out))
        floor = "imports + decode + forward pass", floor_s
        yield "segment", name, taken, *floor
        if name == inputs.USUAL:
            real = unpacked("head-neck")
            taken = command("evaluate", real / "ct", "--truth", real / "masks", *model)
            yield "evaluate", name, taken, *floor
    taken = command("demo", "--out", folder / "demo")
    yield "demo", "", taken, "imports", floors.importing(SERVER)


def routes(node, uid):
    api = calls.Api(node)
    for route in ("/metrics", "/session", "/rules", "/series/{uid}/history", "/series"):
        yield api.read(route, "", route.format(uid=uid))
    with pages_of(node, api) as pages:
        yield from pages.rows("Worklist page", "", "", "document.querySelector('tbody tr')")
    yield api.write("POST /links", "", "/links", {"series_uid": uid})
    api.time("GET", f"/results/{node.history(uid).results[0].id}")
    api.time("POST", "/qa/structure-sets", shifted(api.received))
    path = f"/qa/structure-sets/{api.answer['id']}"
    calls.wait_for_tasks(node)
    yield api.read("/qa/structure-sets/{id}", "", path)
    taken = api.time("GET", f"/series/{uid}/comparison", repeats=3)
    floor_s = api.json_s() + 2 * floors.parsing(node.store.path(node.history(uid).results[0].path))
    yield "GET /series/{uid}/comparison", "", taken, "parse + JSON", floor_s


def shifted(data):
    """The set with its last structure moved, as it might come back."""
    *others, last = read_structure_set(data).structures
    ct, moved = read_folder(inputs.series(inputs.USUAL)), shapes.shifted(last.contours, 2, 1)
    return structure_set(ct, {one.name: one.contours for one in others} | {last.name: moved})


def with_a_node(folder, node):
    config, uid = ("--config", node.config), inputs.uid(inputs.USUAL)
    for name, *arguments in (
        ("jobs list",),
        ("jobs show", uid),
        ("jobs events",),
        ("token create", "timed"),
        ("token list",),
        ("token revoke", "timed"),
        ("audit",),
        ("tidy",),
    ):
        yield plain(name, RECORDS, *arguments, *config)
    images = [path.read_bytes() for path in inputs.series(inputs.USUAL).iterdir()]
    hash_s = floors.seconds(lambda: [hashlib.sha256(data).digest() for data in images])
    floor_s = floors.importing(RECORDS) + hash_s
    taken = command("backup", folder / "backups", *config)
    yield "backup", "", taken, "imports + hash + synced copy", floor_s + floors.writing(images)
    taken = command("restore", *(folder / "backups").glob("[!.]*"), "--check")
    yield "restore --check", "", taken, "imports + hash", floor_s
    taken = command("restore", *(folder / "backups").glob("[!.]*"), "--yes", *config)
    yield "restore", "", taken, "imports + hash + synced copy", floor_s + floors.writing(images)
    node.wait_until(node._is_up)
    queueing = f"{RECORDS}, pydicom, dbos"
    for name, *arguments in (
        ("jobs run", "--rule", "kept"),
        ("jobs release", "--reason", "Timed"),
        ("jobs discard", "--reason", "Timed"),
    ):
        yield plain(name, queueing, uid, *arguments, *config)
        calls.wait_for_tasks(node)
    patient_id = read_folder(inputs.series(inputs.USUAL)).header.patient_id
    yield plain("erase", RECORDS, patient_id, "--yes", *config)
    node.stop()
    yield plain("check", f"{NETWORK}, sqlalchemy.orm, pynetdicom", *config)
    yield (
        "serve, until healthy",
        "",
        floors.seconds(node.start),
        "imports",
        floors.importing(SERVER),
    )


def rows(folder):
    yield from without_a_node(folder)
    with calls.running(folder) as node:
        calls.store(inputs.USUAL, node.port)
        node.wait_for_state(uid := inputs.uid(inputs.USUAL), "done")
        yield from routes(node, uid)
        yield from with_a_node(folder, node)
