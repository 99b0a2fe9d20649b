import copy
import shutil
from datetime import timedelta

import pytest
from pydicom.uid import RLELossless
from sqlalchemy import select

from aiace_node.housekeeping.reminders import remind, warn_of_low_disk
from aiace_node.housekeeping.retention import tidy
from aiace_node.pipeline import actions
from aiace_node.qa.archive import load_cases, pair_files
from aiace_node.qa.corrections import corrected_records
from aiace_node.settings import Housekeeping
from aiace_node.store import audit, presence
from aiace_node.store.backup import FILES_LOCK
from aiace_node.store.ct import load_ct
from aiace_node.store.events import recent_events
from aiace_node.store.series import StateError, UnknownSeriesError
from aiace_node.store.tables import ReceivedObject, now
from aiace_node.web.held_ct import held_ct
from aiace_node.web.refusals import Refusal
from tests.housekeeping.cases import (
    corrected_set,
    done,
    edit_in_browser,
    image_files,
    record_click,
    send_back,
)
from tests.node import send
from tests.synthetic import make_series, phantom

pytestmark = pytest.mark.on_both_databases


def tidy_after(stepped, days, **settings):
    return tidy(stepped.store, Housekeeping(**settings), now() + timedelta(days=days))


def events(stepped, kind):
    with stepped.store.read() as session:
        return [event.message for event in recent_events(session) if event.kind == kind]


def test_images_go_after_their_time_and_the_record_much_later(stepped):
    uid = done(stepped)
    result = stepped.store.path(stepped.history(uid).results[0].path)
    files = image_files(stepped, uid)
    tidy_after(stepped, 29)
    assert len(image_files(stepped, uid)) == 6

    assert tidy_after(stepped, 31)["series' images"] == 1
    assert not files[0].parent.exists() and result.exists()
    assert "deleted" in stepped.history(uid).series.reason
    with pytest.raises(Refusal, match="no longer holds"):
        held_ct(stepped.store, uid)
    with pytest.raises(StateError, match="Send the series again"):
        actions.run_with_rule(stepped.node, uid, "bone", "Tester")
    assert not tidy_after(stepped, 364)

    tidy_after(stepped, 366)
    assert not result.exists()
    with pytest.raises(UnknownSeriesError):
        stepped.history(uid)
    with stepped.store.read() as session:
        assert len(audit.search(session, series=uid, action="deleted")) == 2


def test_unmatched_series_and_useless_objects_go_whole(stepped):
    before = stepped.spooled()
    images = make_series(slices=3, ProtocolName="Pelvis")
    scout = make_series(slices=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    uid = stepped.take(images + scout).series.uid
    tidy_after(stepped, 13)
    assert len(stepped.spooled() - before) == 4
    tidy_after(stepped, 15)
    assert stepped.spooled() <= before
    with pytest.raises(UnknownSeriesError):
        stepped.history(uid)


def test_nothing_that_is_still_wanted_is_ever_deleted(stepped):
    def series(fault=None):
        return stepped.take(make_series(slices=6), fault).series.uid

    held, queued, sending = series("Aborted."), series(), series()
    stepped.segment(sending)
    edit_in_browser(stepped, edited := done(stepped))
    receiving = make_series(slices=6)
    stepped.transfer(receiving).close()
    still_open = stepped.transfer(receiving[:1])
    stepped.set_destination("tps", retry_hours=1e-12)
    stepped.tps.answer = lambda _: 0xA700
    stepped.work(failed := series())
    stepped.deliver(failed)
    stepped.set_rule(keep_back=True)
    stepped.segment(kept := series())

    tidy_after(stepped, 10_000)
    uids = [held, queued, sending, edited, receiving[0].SeriesInstanceUID, failed, kept]
    states = [stepped.history(uid).series.state for uid in uids]
    assert states == ["held", "queued", "sending", "done", "receiving", "failed", "kept"]
    assert [len(image_files(stepped, uid)) for uid in uids] == [6] * 7
    still_open.close()

    remind(stepped.store, Housekeeping(), now())
    assert not events(stepped, "reminder")
    remind(stepped.store, Housekeeping(), now() + timedelta(days=31))
    (reminder,) = events(stepped, "reminder")
    assert all(f"1 {what}" in reminder for what in ("held", "kept", "failed", "with unfinished"))


def test_a_click_through_the_api_starts_the_time_afresh(stepped):
    record_click(stepped, uid := done(stepped), now() + timedelta(days=20))
    tidy_after(stepped, 49)
    assert image_files(stepped, uid)
    tidy_after(stepped, 51)
    assert not image_files(stepped, uid)


def test_a_late_return_is_measured_and_its_case_outlives_the_record(stepped):
    returned = corrected_set(stepped.store, uid := done(stepped))
    tidy_after(stepped, 31)
    send_back(stepped, returned)
    tidy_after(stepped, 1000)
    (case,) = [case for case in load_cases(stepped.store) if case.series_uid == uid]
    (bone,) = [outcome for outcome in case.outcomes if outcome.organ == "Bone"]
    assert bone.measures.adjusted_cc == pytest.approx(6 * 4 * 9 / 1000)
    assert all(path.exists() for path in pair_files(stepped.store, uid))


def test_a_return_that_qa_has_not_seen_yet_stays(stepped):
    returned = corrected_set(stepped.store, done(stepped))
    stepped.transfer([returned]).close()
    tidy_after(stepped, 15)
    with stepped.store.read() as session:
        path = select(ReceivedObject.path).filter_by(sop_instance_uid=returned.SOPInstanceUID)
        assert stepped.store.path(session.scalar(path)).exists()


def test_reviewed_cts_can_be_kept_for_training(stepped):
    reviewed, other = done(stepped, PatientID="REVIEWED"), done(stepped)
    send_back(stepped, corrected_set(stepped.store, reviewed))
    tidy_after(stepped, 1000, keep_reviewed_cts=True)
    assert [record.patient for record in corrected_records(stepped.store)[0]] == ["REVIEWED"]
    assert not image_files(stepped, other)
    tidy_after(stepped, 31)
    assert corrected_records(stepped.store)[0] == []


def test_the_same_ct_sent_again_comes_back_and_supersedes_nothing(stepped):
    uid = done(stepped, images := make_series(slices=6))
    held_ct(stepped.store, uid).read_slice(0)
    tidy_after(stepped, 31)
    stepped.take(images[:2] + images[:1])
    with pytest.raises(Refusal):
        held_ct(stepped.store, uid)
    compressed = copy.deepcopy(images)
    for image in compressed:
        image.compress(RLELossless, generate_instance_uid=False)
    history = stepped.take(compressed)
    assert (history.series.state, history.series.reason) == ("done", "")
    assert (len(history.jobs), history.events) == (1, [])
    assert (held_ct(stepped.store, uid).read_slice(5) == phantom(6)[5]).all()


@pytest.mark.parametrize("change", ["pixels", "patient", "one more"])
def test_other_images_for_an_expired_series_are_held(stepped, change):
    *images, extra = make_series(slices=7)
    done(stepped, images)
    tidy_after(stepped, 31)
    if change == "pixels":
        images[0].PixelData = images[1].PixelData
    if change == "patient":
        images[0].PatientID = "ANOTHER"
    series = stepped.take([extra] if change == "one more" else images).series
    assert (series.state, series.releasable) == ("held", False)


def test_no_file_is_deleted_during_a_backup_and_none_is_forgotten(stepped):
    files = image_files(stepped, uid := done(stepped))
    with presence.exclusive(stepped.store.data_dir, FILES_LOCK):
        actions.discard(stepped.node, uid, "Tester", "Wrong scan")
    assert all(path.exists() for path in files)
    tidy_after(stepped, 0)
    assert not any(path.exists() for path in files)


def test_finished_tasks_are_forgotten_and_waiting_ones_are_not(stepped):
    first, second = (stepped.take(make_series(slices=3)).jobs[0].id for _ in range(2))
    stepped.store.dbos.cancel_workflow(f"segment-{first}")
    tidy_after(stepped, 8)
    left = {task.workflow_id for task in stepped.store.dbos.list_workflows()}
    assert f"segment-{first}" not in left and f"segment-{second}" in left


def test_below_the_reserve_images_are_refused_until_there_is_room(stepped):
    settings, images = stepped.node.settings, make_series(slices=4)
    uid = images[0].SeriesInstanceUID
    full = Housekeeping(reserve_gb=shutil.disk_usage(settings.data_dir).total / 1e9)
    stepped.send(images[:2])
    stepped.node.settings = settings.model_copy(update={"housekeeping": full})
    assert send(stepped.port, images[2:]) == [0xA700, 0xA700]
    assert "disk is nearly full" in stepped.judge(uid).series.reason
    for _ in range(2):
        warn_of_low_disk(stepped.store, full, now())
    assert len(events(stepped, "low_disk")) == 1

    stepped.node.settings = settings
    stepped.send(images[2:])
    assert stepped.judge(uid).series.state == "queued"
    assert len(load_ct(stepped.store, uid)[0].slices) == 4
