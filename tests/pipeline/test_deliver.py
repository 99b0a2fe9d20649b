import numpy as np
import pydicom
import pytest
from pydicom.uid import CTImageStorage, ImplicitVRLittleEndian, JPEGLSLossless

from aiace_node.dicom.header import read_header
from aiace_node.pipeline import actions, senders
from aiace_node.pipeline.deliver import REPORT_AFTER_ATTEMPTS, deliver, wait_seconds
from aiace_node.store import audit
from tests.node import PlanningSystem, referenced_series
from tests.programs import free_port
from tests.synthetic import make_series, phantom

pytestmark = pytest.mark.on_both_databases


def segmented(stepped, images):
    return stepped.segment(stepped.take(images).series.uid).series.uid


def image_count(structure_set):
    return len(referenced_series(structure_set).ContourImageSequence)


def test_the_stored_file_is_what_arrives_once(stepped):
    uid = segmented(stepped, make_series(slices=4))
    stepped.deliver(uid)
    past = stepped.deliver(uid)
    (arrived,) = stepped.tps.structure_sets(uid)
    assert arrived == pydicom.dcmread(stepped.store.path(past.results[0].path))
    assert arrived.file_meta.TransferSyntaxUID == ImplicitVRLittleEndian
    assert (past.series.state, past.events) == ("done", [])


def test_a_dead_destination_is_retried_and_does_not_keep_another_waiting(stepped):
    stepped.set_destination("dead", port=free_port())
    stepped.set_rule(send_to=["dead", "tps"])
    uid = segmented(stepped, make_series(slices=4))
    for _ in range(REPORT_AFTER_ATTEMPTS):
        past = stepped.deliver(uid)
    dead, alive = past.results[0].deliveries
    assert (dead.state, dead.attempts, alive.state, alive.attempts) == ("pending", 8, "sent", 1)
    assert (past.series.state, [event.kind for event in past.events]) == ("sending", ["delayed"])
    assert "does not answer" in past.series.reason


def test_waits_double_up_to_five_minutes():
    assert [wait_seconds(n) for n in (1, 2, 3, 9, 10, 5000)] == [1, 2, 4, 256, 300, 300]


def test_a_delivery_fails_in_the_end_and_can_be_retried(stepped):
    stepped.set_destination("tps", retry_hours=0)
    stepped.tps.answer = lambda _: 0xA700
    uid = segmented(stepped, make_series(slices=4))
    past = stepped.deliver(uid)
    assert (past.series.state, past.events[-1].kind) == ("failed", "failed")
    assert "status A700" in past.series.reason
    assert not past.results[0].deliveries[0].may_have_arrived

    stepped.tps.answer = lambda _: 0
    actions.retry(stepped.node, uid, "physicist")
    stale = past.results[0].deliveries[0]
    deliver(stepped.node, stale.id, stale.ticket)
    assert not stepped.tps.structure_sets(uid)
    assert stepped.deliver(uid).series.state == "done"


def test_after_a_lost_answer_the_same_uid_is_sent_again(stepped):
    seen = []

    def hang_up(dataset):
        seen.append(dataset.SOPInstanceUID)
        stepped.tps.hang_up()
        return 0xA700

    stepped.tps.answer = hang_up
    uid = segmented(stepped, make_series(slices=4))
    (delivery,) = stepped.deliver(uid).results[0].deliveries
    assert (delivery.state, delivery.may_have_arrived) == ("pending", True)
    stepped.tps.answer = lambda _: 0
    stepped.deliver(uid)
    assert [d.SOPInstanceUID for d in stepped.tps.structure_sets(uid)] == seen
    with stepped.store.read() as session:
        trail = [entry.detail for entry, _ in audit.search(session, series=uid, action="sent")]
    assert trail == [f"RT Structure Set {seen[0]}{how} to tps" for how in (", unconfirmed,", "")]


def test_the_associations_own_thread_cannot_take_a_response(stepped):
    uid = segmented(stepped, make_series(slices=2))
    path = stepped.store.path(stepped.history(uid).results[0].path)
    header = read_header(path)
    with senders.connect(stepped.node.settings.destinations["tps"], "AIACE", [header]) as send:
        messages = send.args[0].dimse
        messages.msg_queue.put((1, "response"))
        assert messages.get_msg(block=False) == (None, None)
        assert messages.get_msg(block=True) == (1, "response")


def test_a_late_image_cancels_an_unsent_result(stepped):
    images = make_series(slices=5)
    uid = segmented(stepped, images[:4])
    stepped.take(images[4:])
    past = stepped.work(uid)
    assert [result.state for result in past.results] == ["cancelled", "current"]
    (arrived,) = stepped.tps.structure_sets(uid)
    assert (image_count(arrived), arrived.StructureSetLabel, past.events) == (5, "AIACE", [])


@pytest.mark.parametrize("when", ["after delivery", "while the answer is awaited"])
def test_a_late_image_supersedes_a_sent_result_visibly(stepped, when):
    images = make_series(slices=5)
    uid = segmented(stepped, images[:4])
    if when == "after delivery":
        stepped.deliver(uid)
        stepped.take(images[4:])
    else:
        stepped.tps.answer = lambda _: stepped.take(images[4:]) and 0
        stepped.deliver(uid)
        stepped.tps.answer = lambda _: 0
    past = stepped.work(uid)
    first, second = stepped.tps.structure_sets(uid)
    assert (image_count(first), image_count(second)) == (4, 5)
    assert second.StructureSetLabel == "AIACE REPLACE 1"
    predecessor = second.PredecessorStructureSetSequence[0].ReferencedSOPInstanceUID
    assert predecessor == first.SOPInstanceUID != second.SOPInstanceUID
    assert [result.state for result in past.results] == ["superseded", "current"]
    (alert,) = past.events
    assert alert.kind == "superseded" and '"AIACE", sent to tps' in alert.message


def test_nothing_leaves_while_a_sender_is_connected_or_after_it_aborts(stepped):
    images = make_series(slices=4)
    uid = segmented(stepped, images)
    resend = stepped.transfer(images[:2])
    stepped.deliver(uid)
    resend.close("The transfer was aborted.")
    stepped.judge(uid)
    assert stepped.deliver(uid).series.state == "held"
    assert not stepped.tps.structure_sets(uid)
    stepped.take(images)
    past = stepped.deliver(uid)
    assert (past.series.state, len(past.jobs)) == ("done", 1)


def test_the_input_is_checked_again_after_the_ct_has_been_forwarded(stepped):
    stepped.set_destination("tps", forward_ct=True)
    images = make_series(slices=4)
    uid = segmented(stepped, images[:3])
    stepped.tps.answer = lambda image: stepped.take(images[3:]) and 0
    assert stepped.deliver(uid).results[0].state == "cancelled"
    assert not stepped.tps.structure_sets(uid)


def test_a_destination_that_echoes_the_ct_back_causes_no_loop(stepped):
    stepped.set_destination("tps", forward_ct=True)
    images = make_series(slices=3)
    uid = segmented(stepped, images)

    def echo(dataset):
        if dataset.SOPClassUID == CTImageStorage:
            stepped.transfer([dataset]).close()
        return 0

    stepped.tps.answer = echo
    stepped.deliver(uid)
    stepped.judge(uid)
    assert stepped.deliver(uid).series.state == "done"


def test_the_ct_goes_unchanged_ahead_of_the_structure_set(stepped):
    stepped.set_destination("tps", forward_ct=True)
    images = make_series(slices=3, transfer_syntax=JPEGLSLossless)
    uid = segmented(stepped, images)
    stepped.deliver(uid)
    assert stepped.tps.received[-4:] == [*images, *stepped.tps.structure_sets(uid)]
    assert stepped.tps.received[-2].file_meta.TransferSyntaxUID == JPEGLSLossless


def test_a_destination_that_knows_only_implicit_vr_gets_the_same_pixels(stepped):
    images = make_series(slices=3, transfer_syntax=JPEGLSLossless)
    with PlanningSystem([ImplicitVRLittleEndian]) as old:
        stepped.set_destination("tps", forward_ct=True, port=old.port)
        assert stepped.deliver(segmented(stepped, images)).series.state == "done"
    assert [d.SOPInstanceUID for d in old.received[:3]] == [d.SOPInstanceUID for d in images]
    assert np.array_equal([d.pixel_array for d in old.received[:3]], phantom(3) + 1024)


def test_a_folder_gets_whole_files_with_holes_as_it_asks(stepped, tmp_path):
    stepped.set_destination("share", folder=tmp_path / "in", forward_ct=True, holes="nested")
    stepped.set_rule(send_to=["share", "tps"], structures={"Bone": {}})
    ring = np.minimum(phantom(3), 40)
    ring[:, 12:36, 20:44], ring[:, 18:30, 26:38] = 900, 20
    uid = segmented(stepped, make_series(ring))
    (result,) = stepped.deliver(uid).results
    assert sorted(path.name[:2] for path in (tmp_path / "in").iterdir()) == ["CT"] * 3 + ["RS"]
    nested = pydicom.dcmread(tmp_path / "in" / f"RS.{result.sop_instance_uid}.dcm")
    (keyhole,) = stepped.tps.structure_sets(uid)
    assert [len(d.ROIContourSequence[0].ContourSequence) for d in (nested, keyhole)] == [6, 3]


def test_a_share_that_is_not_mounted_is_waited_for(stepped, tmp_path):
    stepped.set_destination("tps", folder=tmp_path / "share" / "in")
    uid = segmented(stepped, make_series(slices=3))
    assert stepped.deliver(uid).series.state == "sending"
    (tmp_path / "share").mkdir()
    assert stepped.deliver(uid).series.state == "done"
