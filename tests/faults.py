"""A seeded storm of faults around a real node, and the check of what came out of it.

Each round, eight senders send a series each while three faults strike. The seed fixes the series,
the faults and their delays; where in its work each one catches the node is up to the scheduler.
"""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from pynetdicom import AE, evt
from sqlalchemy import func, select

from aiace_node.intake import link
from aiace_node.store.tables import Delivery, Job, Series
from tests.node import referenced_series, wait_until
from tests.synthetic import make_series, phantom

SENDERS = 8
FAULTS_PER_ROUND = 3
PATIENCE_SECONDS = 120

_DRAWN = {"sending", "done"}
_WORKED_ON = {"segmenting", *_DRAWN}
_BEGUN = {"receiving", "held", "queued", *_WORKED_ON}
_CUES = {
    "kill -9 receiver": [_BEGUN],
    "kill -9 serve": [_BEGUN, _WORKED_ON, _DRAWN],
    "disk full": [_BEGUN, _BEGUN, _WORKED_ON, _DRAWN],
    "kill -9 worker": [_WORKED_ON, _DRAWN],
}
"""A fault waits until some series of its round has come this far, so that it has work to hit."""


@dataclass(frozen=True)
class Patient:
    """Told from the others by name, by where its images lie, and by where its bone is in them."""

    images: list
    bone_mm: tuple

    @property
    def uid(self):
        return self.images[0].SeriesInstanceUID


def make_patient(number, rng):
    voxels = np.minimum(phantom(rng.randint(4, 9)), 40)
    column, row = 18 + 4 * (number % 8), 16 + 4 * (number // 8 % 5)
    voxels[:, row - 4 : row + 5, column - 4 : column + 5] = 900
    x_mm, y_mm = 3.0 * number - 300, 200 - 2.0 * number
    images = make_series(
        voxels, origin_mm=(x_mm, y_mm), PatientID=f"P{number}", PatientName=f"Test^Number{number}"
    )
    return Patient(images, (x_mm + column, y_mm + row))


def run_storm(site, rounds, seed):
    """`site` is a `FaultySite`. Returns the patients, once the node has finished, and a tally."""
    rng, tally = random.Random(seed), Counter()
    patients = [make_patient(number, rng) for number in range(rounds * SENDERS)]
    names = []
    while len(names) < rounds * FAULTS_PER_ROUND:
        names += rng.sample(sorted(site.faults), len(site.faults))

    def strike(name, batch, rng):
        states = rng.choice(_CUES.get(name, [_WORKED_ON]))
        _wait_for_series(site.node, lambda rows: any(row.state in states for row in rows), batch)
        time.sleep(rng.uniform(0, 0.15))
        site.faults[name](rng)
        return [name]

    with ThreadPoolExecutor(SENDERS + FAULTS_PER_ROUND) as pool:
        for first in range(0, len(patients), SENDERS):
            batch = patients[first : first + SENDERS]
            running = [
                pool.submit(send_stubbornly, site.node.port, patient, random.Random(rng.random()))
                for patient in batch
            ]
            for _ in range(FAULTS_PER_ROUND):
                running.append(
                    pool.submit(strike, names.pop(0), batch, random.Random(rng.random()))
                )
            for future in running:
                tally.update(future.result())
            # Or the next faults would find a worker that is still starting, and harm nothing.
            _wait_for_series(site.node, lambda rows: {r.state for r in rows} <= _DRAWN, batch)
    _wait_for_series(site.node, lambda rows: {row.state for row in rows} == {"done"}, patients)
    with site.node.store.read() as session:
        tally["node: jobs begun again"] = session.scalar(select(func.sum(Job.attempts - 1)))
        tally["node: failed deliveries"] = session.scalar(select(func.sum(Delivery.attempts - 1)))
    return patients, tally


def send_stubbornly(port, patient, rng):
    """Until every image and a release are confirmed. Returns what went wrong on the way.

    Some senders then send the whole series again, and others only what was not confirmed. After a
    release without an answer all send it whole: the node cannot know that it has seen the end.
    """
    resumes, unconfirmed, mishaps = rng.random() < 0.5, [], []
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        images = (resumes and unconfirmed) or patient.images
        unconfirmed, mishap = _send_once(port, images, rng)
        if not mishap:
            return mishaps
        mishaps.append(f"sender: {mishap}")
        time.sleep(rng.uniform(0.1, 0.6))
    raise AssertionError(f"series {patient.uid} cannot be sent: {mishaps[-1]}")


def _send_once(port, images, rng):
    ae = AE("CT1")
    ae.add_requested_context(images[0].SOPClassUID, images[0].file_meta.TransferSyntaxUID)
    on_open = [lambda e: link.tune(e.assoc, 60), lambda e: link.keep_responses(e.assoc)]
    handlers = [(evt.EVT_CONN_OPEN, handler) for handler in on_open]
    association = ae.associate("127.0.0.1", port, ae_title="AIACE", evt_handlers=handlers)
    if not association.is_established:
        return images, "no association"
    abort_at = rng.randrange(len(images)) if rng.random() < 0.25 else None
    refused = []
    for index, image in enumerate(images):
        if index == abort_at:
            association.abort()
            return refused + images[index:], "aborted"
        time.sleep(rng.uniform(0, 0.08))
        try:
            status = association.send_c_store(image).get("Status")
        except RuntimeError:
            status = None
        if status is None:
            association.abort()
            return refused + images[index:], "cut off"
        if status != 0:
            refused.append(image)
    association.release()
    if not association.is_released:
        return [], "release not answered"
    return refused, "images refused" if refused else None


def _wait_for_series(node, condition, patients):
    uids, rows = [patient.uid for patient in patients], []

    def is_met():
        time.sleep(0.02)
        with node.store.read() as session:
            query = select(Series.uid, Series.state, Series.reason).where(Series.uid.in_(uids))
            rows[:] = session.execute(query)
        return condition(rows)

    def explain():
        return f"{node.log[-6000:]}\n{[row for row in rows if row.state != 'done']}"

    wait_until(is_met, PATIENCE_SECONDS, explain)


def mistakes(site, patients):
    """What is wrong with all that the planning system was offered, read with pydicom alone."""
    offered = {}
    for structure_set in site.offered:
        uid = referenced_series(structure_set).SeriesInstanceUID
        offered.setdefault(uid, []).append(structure_set)
    found = []
    for patient in patients:
        sets = offered.pop(patient.uid, [])
        uids = {structure_set.SOPInstanceUID for structure_set in sets}
        if len(uids) != 1 or not site.tps.structure_sets(patient.uid):
            found.append((patient.uid, f"{len(uids)} structure set UIDs were offered"))
        found += [(patient.uid, why) for each in sets for why in _faults_of(each, patient)]
    return found + [(uid, "nobody sent this series") for uid in offered]


def _faults_of(structure_set, patient):
    first = patient.images[0]
    z_of = {image.SOPInstanceUID: image.ImagePositionPatient[2] for image in patient.images}
    frame = structure_set.ReferencedFrameOfReferenceSequence[0].FrameOfReferenceUID
    identity = structure_set.PatientID, structure_set.PatientName, frame
    if identity != (first.PatientID, first.PatientName, first.FrameOfReferenceUID):
        yield "another patient's identity"
    listed = referenced_series(structure_set).ContourImageSequence
    if sorted(image.ReferencedSOPInstanceUID for image in listed) != sorted(z_of):
        yield "other images, or not all"
    names = {roi.ROINumber: roi.ROIName for roi in structure_set.StructureSetROISequence}
    rois = {names[roi.ReferencedROINumber]: roi for roi in structure_set.ROIContourSequence}
    for name in ("External", "Bone"):
        outlines = [np.reshape(c.ContourData, (-1, 3)) for c in rois[name].ContourSequence]
        if sorted(outline[0, 2] for outline in outlines) != sorted(z_of.values()):
            yield f"{name} is not on every slice once"
        centres_mm = [(outline.min(axis=0) + outline.max(axis=0))[:2] / 2 for outline in outlines]
        if name == "Bone" and not np.allclose(centres_mm, patient.bone_mm, rtol=0, atol=1.5):
            yield "another patient's bone"
