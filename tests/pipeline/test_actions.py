"""The administrator's actions, through `aiace-node jobs`, and the editor's Accept."""

import pytest
from pydicom.uid import generate_uid

from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.geometry.structure import Structure
from aiace_node.store.ct import load_ct
from aiace_node.store.results import add_accepted, save_files
from aiace_node.store.series import StateError
from tests.synthetic import make_series

pytestmark = pytest.mark.on_both_databases


@pytest.fixture
def jobs(stepped, cli):
    return lambda *arguments: cli("jobs", *arguments, "--config", stepped.config)


def accept(stepped, uid, revision):
    sop_instance_uid = generate_uid()
    data = write_structure_set(
        load_ct(stepped.store, uid)[0],
        [Structure("Bone", {})],
        model_name="bone",
        model_version="1",
        sop_instance_uid=sop_instance_uid,
    )
    settings = stepped.node.settings
    files = save_files(stepped.store, settings, sop_instance_uid, "Edited", ["tps"], lambda _: data)
    with stepped.store.write() as session:
        return add_accepted(session, uid, revision, files, "Editor")


def test_a_release_records_who_and_why(stepped, jobs):
    uid = stepped.take(make_series(z_mm=[0, 3, 6, 12]), "It was aborted.").series.uid
    assert jobs("release", uid, "--reason", " ").code == 1
    assert "now queued" in jobs("release", uid[-12:], "--reason", "As scanned", "--by", "MP").out
    past = stepped.work(uid)
    event = past.events[-1]
    assert (event.kind, event.actor, event.message) == ("released", "MP", "As scanned")
    assert past.series.state == "done"
    assert "nothing to release" in jobs("release", uid, "--reason", "Again").err


def test_a_release_does_not_cover_images_that_come_later(stepped, jobs):
    images = make_series(z_mm=[0, 3, 9, 30])
    uid = stepped.take(images[:3]).series.uid
    jobs("release", uid, "--reason", "As scanned")
    assert stepped.take(images[3:]).series.state == "held"


def test_mixed_patients_can_only_be_discarded_and_sent_again(stepped, jobs):
    images = make_series(slices=4)
    images[0].PatientID = "OTHER"
    before = stepped.spooled()
    uid = stepped.take(images).series.uid
    assert "cannot be released" in jobs("release", uid, "--reason", "Please").err
    assert "release or discard" in jobs("run", uid, "--rule", "bone").err
    assert "now held" in jobs("retry", uid).out
    assert "now discarded" in jobs("discard", uid, "--reason", "Mixed up").out
    assert stepped.spooled() == before

    images[0].PatientID = "PHANTOM-1"
    assert stepped.take(images).series.patient_id == "PHANTOM-1"
    assert stepped.work(uid).series.state == "done"


def test_an_unmatched_series_runs_with_a_chosen_rule_once(stepped, jobs):
    images = make_series(slices=5, ProtocolName="Pelvis")
    uid = stepped.take(images[:4]).series.uid
    assert "now unmatched" in jobs("retry", uid).out
    assert "no rule 'bones'" in jobs("run", uid, "--rule", "bones").err
    assert "now queued" in jobs("run", uid, "--rule", "bone").out
    assert stepped.work(uid).series.state == "done"
    assert "already been run" in jobs("run", uid, "--rule", "bone").err
    assert stepped.take(images[4:]).series.state == "queued"


def test_list_show_and_events_explain(stepped, jobs, cli):
    images = make_series(z_mm=[0, 3, 9], PatientID="ID_77%", PatientName="Test^[red]\x07")
    uid = stepped.take(images).series.uid
    done = stepped.work(stepped.take(make_series(slices=3, PatientID="IDx77")).series.uid)

    assert len(cli("jobs", "--config", stepped.config).out.splitlines()) > 2
    _, line = jobs("list", "--state", "held", "--search", "id_77%").out.splitlines()
    assert line.startswith(uid[-12:]) and "Test^[red] " in line and "look lost" in line
    assert "jobs release" in cli("jobs", "--config", stepped.config, "show", uid).out
    shown = jobs("show", done.series.uid).out
    assert "rule bone, model bone 1.2.3, done" in shown and "to tps: sent" in shown
    assert "look lost" in jobs("events", "--limit", 1).out
    assert "no CT series 1" in jobs("show", "1").err
    assert "is not one of" in jobs("list", "--state", "stuck").err


def test_an_accepted_set_goes_instead_of_an_unsent_automatic_one(stepped):
    stepped.set_rule(keep_back=True)
    series = stepped.take(make_series(slices=3)).series
    stepped.segment(series.uid)
    accepted = accept(stepped, series.uid, series.revision)
    assert stepped.deliver(series.uid).series.state == "done"
    (arrived,) = stepped.tps.structure_sets(series.uid)
    assert arrived.SOPInstanceUID == accepted.sop_instance_uid


def test_contours_drawn_on_other_images_or_a_held_series_are_not_accepted(stepped):
    images = make_series(slices=4, ProtocolName=None)
    first = stepped.take(images[:3]).series
    second = stepped.take(images[3:], "It was aborted.").series
    with pytest.raises(StateError, match="images have changed"):
        accept(stepped, first.uid, first.revision)
    with pytest.raises(StateError, match="is held"):
        accept(stepped, first.uid, second.revision)
