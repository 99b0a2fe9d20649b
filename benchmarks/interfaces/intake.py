"""Receiving and the job. Each job is the worker's first on a CT of that size, unless it says so."""

import os
import shutil
import time

from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.intake.folder import SETTLE_SECONDS
from benchmarks.interfaces import calls, floors, inputs
from benchmarks.interfaces.floors import seconds
from benchmarks.job import QUIET_SECONDS
from benchmarks.receiving import orthanc

REASON = {"reason": "Timed"}


def finished(node, uid):
    """The newest result, when it was sent or else made, and which. Rare looks spare the cores."""
    while (history := node.history(uid)).series.state not in ("done", "held", "kept"):
        assert history.series.state not in ("failed", "unmatched"), history.series.reason
        time.sleep(0.2)
    result = history.results[-1]
    is_sent = history.series.state == "done"
    ended = result.deliveries[0].sent_at if is_sent else result.created_at
    return read_structure_set(node.store.path(result.path)), ended.timestamp(), is_sent


def job_row(node, name, given, started):
    structure_set, ended, is_sent = finished(node, inputs.uid(name))
    floor_s = floors.decoding(inputs.series(name).iterdir()) + floors.segmenting(structure_set)
    feature = "Job, until delivered" if is_sent else "Job, until stored"
    return feature, given, ended - started, "decode + forward pass", floor_s


def by_dicom(folder):
    with calls.running(folder) as node, orthanc(folder) as orthanc_port:
        api = calls.Api(node)
        for name in inputs.SERIES:
            inputs.series(name)
            os.sync()
            peer_s = seconds(lambda name=name: calls.store(name, orthanc_port))
            taken = seconds(lambda name=name: calls.store(name, node.port))
            is_first = name == inputs.SERIES[0]
            given = f"{name}, first after the start" if is_first else name
            job = job_row(node, name, given, time.time() + QUIET_SECONDS)
            yield "C-STORE", name, taken, "Orthanc", peer_s
            yield job
            if name in (inputs.SHORT, inputs.USUAL):
                started, path = time.time(), f"/series/{inputs.uid(name)}"
                run = api.write("POST /series/{uid}/run", name, f"{path}/run", {"rule": "kept"})
                yield job_row(node, name, f"{name}, again", started)
                yield run
                yield api.write("POST /series/{uid}/release", name, f"{path}/release", REASON)
                calls.wait_for_tasks(node)


def by_folder(folder):
    with calls.running(folder, {}, extra='[sources.drop]\nfolder = "drop"') as node:
        node.wait_until((drop := node.config.with_name("drop")).is_dir)
        for name in (inputs.SHORT, inputs.LONG):
            copy = shutil.copytree(inputs.series(name), folder / name, copy_function=os.link)
            floor_s = floors.writing(path.read_bytes() for path in copy.iterdir())

            def take(copy=copy, name=name):
                copy.rename(drop / name)
                node.wait_for_state(inputs.uid(name), "unmatched")

            waits_s = SETTLE_SECONDS + QUIET_SECONDS
            floor = f"synced copy + {waits_s:g} s of set waits"
            yield "Watched folder, until routed", name, seconds(take), floor, floor_s + waits_s
        api = calls.Api(node)
        for name in (inputs.SHORT, inputs.LONG):
            path = f"/series/{inputs.uid(name)}"
            yield api.write("POST /series/{uid}/retry", name, f"{path}/retry")
            yield api.write("POST /series/{uid}/discard", name, f"{path}/discard", REASON)


def rows(folder):
    for part in (by_dicom, by_folder):
        (folder / part.__name__).mkdir()
        yield from part(folder / part.__name__)
