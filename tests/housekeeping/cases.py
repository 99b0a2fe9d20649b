"""Series in each of the states that housekeeping has to tell apart."""

from io import BytesIO

import pydicom
from sqlalchemy import select

from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.geometry.structure import Structure
from aiace_node.pipeline.qa import measure_received
from aiace_node.store import drafts
from aiace_node.store.ct import load_ct, slices_of
from aiace_node.store.edits import Edit
from aiace_node.store.series import get_series
from aiace_node.store.tables import ReceivedObject
from tests.geometry.shapes import rectangle
from tests.synthetic import make_series


def done(stepped, images=None, **attributes):
    """The UID of a series that has been contoured and delivered."""
    uid = stepped.take(images or make_series(slices=6, **attributes)).series.uid
    assert stepped.work(uid).series.state == "done"
    return uid


def image_files(stepped, uid):
    """Those that are on disk."""
    with stepped.store.read() as session:
        return [path for path, _ in slices_of(stepped.store, session, uid) if path.exists()]


def corrected_set(store, uid):
    """An approved set whose Bone is a box of 6 x 4 mm on three slices."""
    box = {z: [rectangle(39.5, 27.5, 6, 4)] for z in (3.0, 6.0, 9.0)}
    ct, _ = load_ct(store, uid)
    data = write_structure_set(ct, [Structure("Bone", box)], model_name="TPS", model_version="1")
    returned = pydicom.dcmread(BytesIO(data))
    returned.ApprovalStatus = "APPROVED"
    return returned


def send_back(stepped, returned):
    stepped.transfer([returned]).close()
    with stepped.store.read() as session:
        query = select(ReceivedObject.id).filter_by(sop_instance_uid=returned.SOPInstanceUID)
        measure_received(stepped.node, session.scalar(query))


def edit_in_browser(stepped, uid):
    """Leaves a draft with unfinished work in it."""
    with stepped.store.write() as session:
        series = get_series(session, uid)
        result = drafts.newest_result(session, series)
        draft = drafts.open_shared(session, series, result, [Structure("Bone", {})])
        drafts.touch(draft, "Tester")
    return draft


def record_click(stepped, uid, at):
    details = {"observer": "Tester", "token_id": 1, "structure": "Bone", "model_version": "1"}
    with stepped.store.write() as session:
        session.add(
            Edit(at=at, series_uid=uid, clicks=[{}], changed_slices=1, duration_ms=5, **details)
        )
