import copy
from datetime import timedelta

import numpy as np
import pytest
from pydicom.uid import RLELossless

from aiace_node.dicom.pixels import load_image
from aiace_node.intake import transfer as transfers
from aiace_node.intake.completion import judge_quiet_series
from aiace_node.intake.transfer import Sender, Transfer
from aiace_node.store.ct import load_ct
from aiace_node.store.tables import now
from tests.synthetic import make_series, phantom, to_bytes

ABORTED = "The transfer was aborted."


def test_nothing_is_judged_before_the_quiet_time_ends(stepped):
    images = make_series(slices=3)
    transfer = Transfer(stepped.store, Sender("scanner", 3600))
    for image in images:
        transfer.receive(to_bytes(image))
    transfer.close()
    assert judge_quiet_series(stepped.node) == pytest.approx(3600, abs=60)
    past = stepped.history(images[0].SeriesInstanceUID)
    assert (past.series.state, past.jobs) == ("receiving", [])
    assert past.series.quiet_at > now() + timedelta(minutes=59)


def test_a_job_records_its_rule(stepped):
    (job,) = stepped.take(make_series(slices=3)).jobs
    assert (job.rule_name, job.model_name, job.rule["send_to"]) == ("bone", "bone", ["tps"])


def one_position_twice():
    return make_series(z_mm=[0, 3, 3, 6])


def one_slice_of_another_patient():
    images = make_series(slices=4)
    images[2].PatientID = "OTHER"
    return images


@pytest.mark.parametrize(
    ("images", "words", "releasable"),
    [
        (one_position_twice(), "More than one image lies at z = 3", False),
        (one_slice_of_another_patient(), "2 different patient", False),
        (make_series(slices=1), "only one slice", True),
        (make_series(z_mm=[0, 3, 6, 9, 15, 21]), "look lost", True),
    ],
)
def test_unsound_series_are_held(stepped, images, words, releasable):
    past = stepped.take(images)
    assert (past.series.state, past.series.releasable, past.jobs) == ("held", releasable, [])
    assert words in past.series.reason
    assert [(e.kind, e.message) for e in past.events] == [("held", past.series.reason)]


def test_a_gap_closes_when_the_missing_slice_comes(stepped):
    images = make_series(slices=6)
    assert stepped.take(images[:2] + images[3:]).series.state == "held"
    assert stepped.take(images[2:3]).series.state == "queued"


def test_a_rule_may_allow_uneven_spacing(stepped):
    stepped.set_rule(allow_uneven_spacing=True)
    assert stepped.take(make_series(z_mm=[0, 3, 6, 9, 15, 21])).series.state == "queued"


def test_without_a_protocol_name_a_series_is_kept_unmatched(stepped):
    past = stepped.take(make_series(slices=3, ProtocolName=None))
    assert (past.series.state, past.jobs) == ("unmatched", [])
    assert "bone: the series has no ProtocolName" in past.series.reason
    assert load_ct(stepped.store, past.series.uid)[0].grid.shape == (3, 48, 64)


def test_rules_can_match_the_called_and_calling_titles(stepped):
    stepped.set_rule(match={"CalledAETitle": "AIACE_HN", "CallingAETitle": "CT1"})
    images = make_series(slices=3, ProtocolName=None)
    stepped.send(images)
    assert stepped.judge(images[0].SeriesInstanceUID).series.state == "unmatched"
    stepped.send(images, called="AIACE_HN")
    assert stepped.judge(images[0].SeriesInstanceUID).series.state == "queued"


@pytest.mark.parametrize("compress", [False, True])
def test_the_same_series_twice_makes_no_second_job(stepped, compress):
    images = make_series(slices=4)
    first = stepped.take(images)
    files = stepped.spooled()
    for image in images if compress else ():
        image.compress(RLELossless, generate_instance_uid=False)
    second = stepped.take(images)
    assert [(job.id, job.state) for job in second.jobs] == [(first.jobs[0].id, "queued")]
    assert (second.series.revision, second.events) == (first.series.revision, [])
    assert stepped.spooled() == files


@pytest.mark.parametrize(
    "change", [{"PatientID": "OTHER"}, {"PixelData": bytes(2 * 48 * 64)}, {"RescaleSlope": 2}]
)
def test_the_same_uids_with_other_content_are_held_and_overwrite_nothing(stepped, change):
    images = make_series(slices=4)
    stepped.take(images)
    before = {path: path.read_bytes() for path in stepped.spooled()}
    impostor = copy.deepcopy(images[1])
    impostor.update(change)
    past = stepped.take([impostor])
    assert (past.series.state, past.series.releasable) == ("held", False)
    assert "share one SOPInstanceUID" in past.series.reason
    assert [job.state for job in past.jobs] == ["cancelled"]
    assert {path: path.read_bytes() for path in before} == before
    assert stepped.take(images).series.state == "held"


def test_hounsfield_units_survive_the_spool(stepped):
    images = make_series(slices=2)
    words = np.zeros((48, 64), "<u2")
    words[0, :3] = 65535, 2000, 1024
    for image, slope in zip(images, (1, 2), strict=True):
        image.PixelData, image.RescaleSlope = words.tobytes(), slope
        image.add_new("PixelPaddingValue", "US", 2000)
    ct, _ = load_ct(stepped.store, stepped.take(images).series.uid)
    hu = load_image(ct).voxels
    assert hu[:, 0, 2].tolist() == [0, 1024]
    assert (hu[:, 0, 0] > 3000).all() and (hu[:, 0, 1] <= -1000).all()


@pytest.mark.parametrize(
    ("resend", "state"),
    [(slice(0, 8), "queued"), (slice(5, 8), "queued"), (slice(0, 2), "held")],
    ids=["all", "the rest", "a few again"],
)
def test_what_mends_an_abort(stepped, resend, state):
    images = make_series(slices=8)
    stepped.take(images[:5], ABORTED)
    assert stepped.take(images[resend]).series.state == state


def test_another_batch_does_not_make_up_for_the_end_of_an_aborted_one(stepped):
    images = make_series(slices=8)
    stepped.take(images[4:6], ABORTED)
    assert stepped.take(images[:4]).series.state == "held"
    assert stepped.take(images[6:]).series.state == "queued"


def test_allowing_uneven_spacing_does_not_hide_what_an_abort_lost(stepped):
    stepped.set_rule(allow_uneven_spacing=True)
    images = make_series(slices=8)
    stepped.take(images[:3], ABORTED)
    assert stepped.take(images[5:]).series.state == "held"
    assert stepped.take(images[3:5]).series.state == "queued"


def test_a_parallel_transfer_that_ends_cleanly_does_not_mend_an_abort(stepped):
    images = make_series(slices=8)
    beside = stepped.transfer(images[:2])
    stepped.transfer(images[4:6]).close(ABORTED)
    for image in images[2:4]:
        beside.receive(to_bytes(image))
    beside.close()
    assert stepped.judge(images[0].SeriesInstanceUID).series.state == "held"


def test_a_resend_counts_even_if_the_drop_is_noticed_after_it(stepped):
    images = make_series(slices=8)
    dropped = stepped.transfer(images[:5])
    stepped.transfer(images).close()
    dropped.close(ABORTED)
    assert stepped.judge(images[0].SeriesInstanceUID).series.state == "queued"


def test_later_images_do_not_make_up_for_a_refused_one(stepped):
    images = make_series(slices=5)
    refusal = stepped.transfer([])
    refusal.lose(to_bytes(images[0]), "An image was refused.")
    refusal.close()
    assert stepped.take(images[1:]).series.state == "held"
    assert stepped.take(images[:1]).series.state == "queued"


def test_after_a_crash_rows_are_rebuilt_from_the_spool(stepped, monkeypatch):
    monkeypatch.setattr(transfers, "BATCH_OBJECTS", 4)
    images = make_series(slices=8)
    uid = images[0].SeriesInstanceUID
    before = stepped.spooled()
    stepped.transfer(images[:7])
    assert stepped.history(uid).series.image_count == 4
    torn = max(stepped.spooled() - before)
    torn.write_bytes(torn.read_bytes()[:-10])

    Transfer.recover_all(stepped.store)
    past = stepped.judge(uid)
    assert (past.series.state, past.series.image_count) == ("held", 6)
    assert "node stopped" in past.series.reason
    assert not torn.exists()
    assert stepped.take(images).series.state == "queued"
    assert np.array_equal(load_image(load_ct(stepped.store, uid)[0]).voxels, phantom(8))
