import errno
import socket
import struct
import subprocess
from contextlib import ExitStack

import numpy as np
import pydicom
import pytest
from pydicom import uid as uids
from pynetdicom import AE
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.sop_class import Verification

from aiace_node.dicom.pixels import load_image
from aiace_node.intake import scp
from aiace_node.intake.completion import judge_quiet_series
from aiace_node.settings import Source
from aiace_node.store import spool
from aiace_node.store.ct import load_ct
from aiace_node.store.worklist import left_out
from tests.node import associate, send
from tests.synthetic import make_series, phantom, write_series


def echo(port, calling, sop_class=Verification):
    ae = AE(calling)
    ae.add_requested_context(sop_class)
    association = ae.associate("127.0.0.1", port, ae_title="AIACE")
    if association.is_established:
        assert association.send_c_echo().Status == 0
        association.release()
    return association


def job_sizes(past):
    return [past.series.image_count for job in past.jobs if job.state == "queued"]


def test_sources_and_destinations_are_answered_and_others_rejected(stepped):
    assert echo(stepped.port, "CT1").is_released
    assert echo(stepped.port, "TPS").is_released
    stranger = echo(stepped.port, "CT2")
    assert stranger.is_rejected
    assert stranger.acceptor.primitive.reason_str == "Calling AE title not recognised"


def test_the_right_title_from_another_address_is_rejected(stepped):
    elsewhere = {"scanner": Source(ae_title="CT1", host="127.0.0.2")}
    stepped.node.settings = stepped.node.settings.model_copy(update={"sources": elsewhere})
    assert echo(stepped.port, "CT1").is_rejected


def test_multi_frame_ct_is_declined_so_that_the_scanner_falls_back(stepped):
    assert echo(stepped.port, "CT1", uids.EnhancedCTImageStorage).rejected_contexts


@pytest.mark.parametrize(
    "syntax",
    [
        uids.ImplicitVRLittleEndian,
        uids.ExplicitVRLittleEndian,
        uids.JPEGLSLossless,
        uids.JPEG2000Lossless,
        uids.RLELossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_images_are_stored_as_they_came(stepped, syntax):
    images = make_series(slices=3, transfer_syntax=syntax)
    stepped.send(images)
    ct, _ = load_ct(stepped.store, images[0].SeriesInstanceUID)
    assert np.array_equal(load_image(ct).voxels, phantom(3))
    stored = pydicom.dcmread(ct.slices[0].path)
    assert stored == images[0]
    assert stored.file_meta.TransferSyntaxUID == syntax


def test_jpeg_lossless_from_dcmtk(stepped, program, tmp_path):
    images = make_series(slices=3)
    for path in write_series(tmp_path, images):
        subprocess.run([program("dcmcjpeg"), path, path], check=True)
    address = ["-aet", "CT1", "127.0.0.1", str(stepped.port)]
    subprocess.run([program("storescu"), "-xs", "+sd", *address, tmp_path], check=True)
    ct, _ = load_ct(stepped.store, images[0].SeriesInstanceUID)
    assert ct.header.transfer_syntax_uid == uids.JPEGLosslessSV1
    assert np.array_equal(load_image(ct).voxels, phantom(3))


def test_an_image_is_on_disk_before_it_is_acknowledged(stepped):
    (image,) = make_series(slices=1)
    before = stepped.spooled()
    with associate(stepped.port, [image]) as association:
        assert association.send_c_store(image).Status == 0
        (path,) = stepped.spooled() - before
        assert pydicom.dcmread(path) == image


def test_twenty_slices_in_twenty_associations_make_one_job(stepped):
    images = make_series()
    for image in images:
        stepped.send([image])
    past = stepped.judge(images[0].SeriesInstanceUID)
    assert (len(past.jobs), job_sizes(past)) == (1, [20])


def test_two_series_interleaved_make_one_job_each(stepped):
    first, second = make_series(slices=5), make_series(slices=5, PatientID="OTHER")
    stepped.send([image for pair in zip(first, second, strict=True) for image in pair])
    for images in (first, second):
        past = stepped.judge(images[0].SeriesInstanceUID)
        assert (past.series.patient_id, job_sizes(past)) == (images[0].PatientID, [5])


def test_a_sender_that_stalls_with_its_association_open_gets_no_job_yet(stepped):
    images = make_series(slices=6)
    uid = images[0].SeriesInstanceUID
    with associate(stepped.port, images) as association:
        association.send_c_store(images[0])
        # Another transfer of the series ends, and its quiet time of zero passes.
        stepped.transfer(images[1:5]).close()
        judge_quiet_series(stepped.node)
        past = stepped.history(uid)
        assert (past.series.state, past.series.quiet_at, past.jobs) == ("receiving", None, [])
        association.send_c_store(images[5])
    assert job_sizes(stepped.judge(uid)) == [6]


@pytest.mark.parametrize("how", ["abort", "drop"])
def test_a_broken_transfer_is_held_until_a_resend(stepped, how):
    images = make_series()
    uid = images[0].SeriesInstanceUID
    with associate(stepped.port, images) as association:
        for image in images[:12]:
            assert association.send_c_store(image).Status == 0
        if how == "drop":
            association.dul.socket.socket.shutdown(socket.SHUT_RDWR)
        association.abort()
    past = stepped.judge(uid)
    assert (past.series.state, past.jobs) == ("held", [])
    assert "12 arrived" in past.series.reason
    assert [event.kind for event in past.events] == ["held"]

    stepped.send(images)
    assert job_sizes(stepped.judge(uid)) == [20]


def test_the_last_image_cut_off_in_an_association_of_its_own_holds_the_series(stepped):
    images = make_series(slices=6)
    uid = images[0].SeriesInstanceUID
    stepped.send(images[:5])
    with associate(stepped.port, images) as association:
        send_pdu = association.dul.send_pdu

        def send_half(primitive):
            if isinstance(primitive, P_DATA):
                ((context, data),) = primitive.presentation_data_value_list
                if data[0] == 2:  # The data set's last fragment.
                    primitive = P_DATA()
                    primitive.presentation_data_value_list = [[context, b"\0" + data[1:3000]]]
            send_pdu(primitive)

        association.dul.send_pdu = send_half
        association.dimse_timeout = 0.2  # It aborts when no answer comes.
        assert "Status" not in association.send_c_store(images[5])
    stepped.wait_for_arrivals(uid, 2)
    assert stepped.judge(uid).series.state == "held"
    stepped.send(images[5:])
    assert job_sizes(stepped.judge(uid)) == [6]


def test_localizers_dose_reports_and_private_objects_are_accepted_and_left_out(stepped):
    images = make_series(slices=7)
    localizer, report, private = images[4:]
    localizer.ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    localizer.ImageOrientationPatient = [1, 0, 0, 0, 0, -1]
    report.SOPClassUID, private.SOPClassUID = uids.XRayRadiationDoseSRStorage, "1.3.12.2.1107.5.9.1"
    for other in (report, private):
        other.SeriesInstanceUID = uids.generate_uid()
        del other.PixelData
    stepped.send(images)
    past = stepped.judge(images[0].SeriesInstanceUID)
    assert job_sizes(past) == [4]
    assert [item.note for item in past.left_out] == ["Localizer"]
    with stepped.store.read() as session:
        notes = {item.sop_instance_uid: item.note for item in left_out(session)}
    assert notes[report.SOPInstanceUID] == "X-Ray Radiation Dose SR Storage"
    assert private.SOPInstanceUID in notes


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
@pytest.mark.parametrize("keyword", ["SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"])
def test_a_uid_that_is_a_path_is_refused_with_nothing_written(stepped, keyword):
    images = make_series(slices=5)
    uid, good = images[0].SeriesInstanceUID, images[4].get(keyword)
    setattr(images[4], keyword, "../x")
    before = stepped.spooled()
    assert send(stepped.port, images) == [0, 0, 0, 0, 0xC000]
    assert len(stepped.spooled() - before) == 4
    # The four look whole, and are not.
    assert f"refused: its {keyword}" in stepped.judge(uid).series.reason

    setattr(images[4], keyword, good)
    stepped.send(images)
    assert job_sizes(stepped.judge(uid)) == [5]


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_uids_with_leading_zeros_are_accepted(stepped):
    images = make_series(slices=3, SeriesInstanceUID="1.2.003.04")
    images[0].SOPInstanceUID = "1.2.003.04.005"
    stepped.send(images)
    assert job_sizes(stepped.judge("1.2.003.04")) == [3]


def test_a_full_disk_is_answered_out_of_resources_and_holds_the_series(stepped, monkeypatch):
    def fail(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    images = make_series(slices=5)
    uid = images[0].SeriesInstanceUID
    before = stepped.spooled()
    with associate(stepped.port, images) as association:
        for image in images[:4]:
            association.send_c_store(image)
        with monkeypatch.context() as patch:
            patch.setattr(spool.os, "fsync", fail)
            assert association.send_c_store(images[4]).Status == 0xA700
    assert len(stepped.spooled() - before) == 4
    assert "No space left" in stepped.judge(uid).series.reason
    stepped.send(images[4:])
    assert job_sizes(stepped.judge(uid)) == [5]


@pytest.mark.parametrize(
    "greeting",
    [b"", b"GET / HTTP/1.0\r\n\r\n", b"\x16\x03\x01", b"\x01\0\0\0\x01\0half"],
    ids=["silent", "http", "tls", "half a request"],
)
def test_probes_take_no_slot_from_a_scanner(stepped, greeting):
    with ExitStack() as probes:
        for _ in range(scp.MAX_ASSOCIATIONS + 1):
            socket.create_connection(("127.0.0.1", stepped.port)).close()
            probe = probes.enter_context(socket.create_connection(("127.0.0.1", stepped.port)))
            probe.sendall(greeting)
        stepped.send(make_series(slices=2))


def test_a_stall_inside_a_pdu_is_timed_out(stepped, monkeypatch):
    monkeypatch.setattr(scp, "STALL_SECONDS", 0.2)
    images = make_series(slices=3)
    with associate(stepped.port, images) as association:
        for image in images:
            association.send_c_store(image)
        association.dul.socket.socket.sendall(struct.pack(">BxI", 4, 5000) + bytes(100))
        assert stepped.judge(images[0].SeriesInstanceUID).series.state == "held"
        association.abort()


def test_senders_beyond_the_limit_are_told_to_try_later(stepped, monkeypatch):
    monkeypatch.setattr(stepped.listener, "slots", scp.threading.Semaphore(1))
    with associate(stepped.port, make_series(slices=1)):
        assert echo(stepped.port, "CT1").acceptor.primitive.result_str == "Rejected Transient"
    assert stepped.listener.slots.acquire(timeout=20)
