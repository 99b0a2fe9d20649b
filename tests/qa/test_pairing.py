"""Returned sets against a store that holds a CT and its results; the job is run in place."""

from datetime import UTC, datetime
from io import BytesIO

import pydicom
import pytest
from pydicom.uid import generate_uid
from sqlalchemy import delete, select

from aiace_node.errors import InputError
from aiace_node.intake.transfer import Sender, Transfer
from aiace_node.pipeline import qa as job
from aiace_node.qa.archive import load_cases, pair_files
from aiace_node.qa.pairing import new_return
from aiace_node.qa.records import Review
from aiace_node.qa.report.page import render_page
from aiace_node.settings import load_settings
from aiace_node.store.ct import load_ct
from aiace_node.store.edits import Edit
from aiace_node.store.node import Node
from aiace_node.store.qa import FORMAT, QaCase, QaReturn
from aiace_node.store.results import save_files
from aiace_node.store.tables import ReceivedObject, Result
from tests.qa.shapes import ellipse
from tests.qa.studies import structure_set
from tests.synthetic import make_series, to_bytes


def drawn(radius=8.0, **others):
    gland = {z: [ellipse(40, 20, radius)] for z in (6.0, 9.0, 12.0)}
    return {"Parotid_L": gland, "Cord": {3.0: [ellipse(20, 30, 4)]}} | others


def exported(data, **attributes):
    """As a planning system writes it again: nothing of ours but the contours and references."""
    dataset = pydicom.dcmread(BytesIO(data))
    own = {"SOPInstanceUID": generate_uid(), "Manufacturer": "TPS", "StructureSetLabel": "CT_1"}
    dataset.update(own | attributes)
    return to_bytes(dataset)


class Department:
    def __init__(self, study):
        self.study, self.store = study, study.store
        self.node = Node(self.store, load_settings(study.config), [])
        self.ct = self.scan()
        self.automatic = self.add_result(drawn())

    def receive(self, *files):
        transfer = Transfer(self.store, Sender("tps", 0))
        for data in files:
            transfer.receive(data)
        transfer.close()

    def scan(self, **attributes):
        images = make_series(slices=8, Manufacturer="Maker", StationName="CT1", **attributes)
        self.receive(*map(to_bytes, images))
        return load_ct(self.store, images[0].SeriesInstanceUID)[0]

    def add_result(self, contours, version="1", kind="automatic", state="current"):
        uid = generate_uid()
        data = structure_set(self.ct, contours, version=version, sop_instance_uid=uid)
        files = save_files(self.store, self.node.settings, uid, "AIACE", [], lambda _: data)
        about = {"series_uid": self.ct.header.series_uid, "revision": 1, "label": "AIACE"}
        model = {"model_name": "model", "model_version": version, "kind": kind, "state": state}
        with self.store.write() as session:
            session.add(Result(sop_instance_uid=uid, path=files.path, **about, **model))
        return data

    def hand_in(self, data, **review):
        row = new_return(self.store, data, "test", Review(**review))
        with self.store.write() as session:
            session.add(row)
        job.measure_review(self.node, row.id)
        with self.store.read() as session:
            return session.get(QaReturn, row.id)

    def export(self, contours, day=1, **attributes):
        return self.hand_in(exported(structure_set(self.ct, contours, day), **attributes))

    @property
    def case(self):
        (case,) = load_cases(self.store)
        return case

    def outcome(self, organ="Parotid_L"):
        return next(outcome for outcome in self.case.outcomes if outcome.organ == organ)

    @property
    def grown_mm(self):
        return self.outcome().measures.p90_mm


@pytest.fixture
def department(study):
    return Department(study)


def test_a_returned_set_is_paired_and_described(department):
    department.export(drawn(10), ApprovalStatus="APPROVED", ReviewerName="A^^^", OperatorsName="B")
    case = department.case
    assert (case.model_version, case.protocol, case.scanner) == (
        "model 1",
        "Head and neck",
        "Maker CT1",
    )
    assert (case.observer, case.approval, case.patient_id) == ("A", "APPROVED", "PHANTOM-1")
    assert [(o.organ, o.status) for o in case.outcomes] == [
        ("Parotid_L", "edited"),
        ("Cord", "unchanged"),
    ]
    assert department.grown_mm == pytest.approx(2, abs=0.05)
    assert pair_files(department.store, case.series_uid)[0].read_bytes() == department.automatic


def test_the_observer_is_the_token_then_the_reviewer_then_the_operator(department):
    department.export(drawn(9))
    assert department.case.observer == "unknown"
    department.export(drawn(10), OperatorsName="Operator")
    assert department.case.observer == "Operator"
    named = exported(structure_set(department.ct, drawn(11), 1), ReviewerName="Reviewer")
    department.hand_in(named, observer="Token")
    assert department.case.observer == "Token"


def test_our_own_output_echoed_back_is_no_review(department):
    assert department.hand_in(department.automatic).state == "ignored"
    rerouted = exported(department.automatic, Manufacturer="aiace-node")
    assert department.hand_in(rerouted).state == "ignored"
    assert not load_cases(department.store)
    department.export(drawn(10))
    department.hand_in(department.automatic)
    assert department.outcome().status == "edited"


def test_an_unchanged_export_is_accepted_as_it_is(department):
    department.hand_in(exported(department.automatic))
    assert {outcome.status for outcome in department.case.outcomes} == {"unchanged"}
    assert "1 case came back untouched" in render_page(department.study.report())
    department.hand_in(exported(department.automatic, ApprovalStatus="APPROVED"))
    assert "came back untouched" not in render_page(department.study.report())


def test_the_automatic_set_exported_beside_the_edited_one_does_not_undo_the_review(department):
    department.export(drawn(10))
    assert department.export(drawn(), day=2, OperatorsName="Exporter").state == "ignored"
    assert department.outcome().status == "edited"
    department.export(drawn(), day=2, ApprovalStatus="APPROVED")
    assert department.outcome().status == "unchanged"


def test_an_edit_that_keeps_our_uid_is_still_a_review(department):
    uid = pydicom.dcmread(BytesIO(department.automatic)).SOPInstanceUID
    department.hand_in(structure_set(department.ct, drawn(10), sop_instance_uid=uid))
    assert department.outcome().status == "edited"


def test_three_exports_are_one_case_at_its_latest_version(department):
    first, second, third = (
        exported(structure_set(department.ct, drawn(8 + day), day)) for day in (1, 2, 3)
    )
    states = [department.hand_in(data).state for data in (first, third, second, first)]
    assert states == ["paired", "paired", "ignored", "paired"]
    assert department.grown_mm == pytest.approx(3, abs=0.05)
    assert department.study.report().organs[1].maps[0].cases == 1


def test_an_export_after_an_accept_updates_the_case_and_keeps_its_clicks(department):
    accepted = department.add_result(drawn(10, Cord={}), kind="accepted")
    work = {"clicks": {"Parotid_L": 4}, "seconds": 75.0, "rejections": {"Cord": "In the canal"}}
    department.hand_in(accepted, observer="Editor", in_editor=True, **work)
    assert department.hand_in(exported(accepted, Manufacturer="aiace-node")).state == "ignored"

    department.export(drawn(10, Cord={}), ApprovalStatus="APPROVED", ReviewerName="Approver")
    case = department.case
    assert (case.observer, case.approval, case.seconds) == ("Editor", "APPROVED", 75)
    assert (department.outcome().clicks, department.outcome("Cord").rejection) == (
        4,
        "In the canal",
    )

    department.export(drawn(11), day=2, ReviewerName="Corrector")
    assert department.case.observer == "Corrector"
    assert department.grown_mm == pytest.approx(3, abs=0.05)
    assert department.outcome("Cord").status == "unchanged"


def test_clicks_that_a_plugin_made_through_the_api_are_counted(department):
    click = {"point": [1, 2, 3], "kind": "boundary"}
    about = {"observer": "A", "token_id": 1, "changed_slices": 1, "duration_ms": 5}
    edit = Edit(at=datetime.now(UTC), structure="Parotid_L", clicks=[click] * 3, **about)
    edit.series_uid, edit.model_version = department.ct.header.series_uid, "1"
    with department.store.write() as session:
        session.add(edit)
    department.export(drawn(10))
    assert (department.outcome().clicks, department.outcome("Cord").clicks) == (3, 0)


def test_a_rejected_set_counts_as_rejected_until_it_is_accepted_after_all(department):
    work = {"observer": "A", "in_editor": True, "seconds": 20.0}
    department.hand_in(department.automatic, set_rejection="Wrong side", **work)
    assert department.study.report().counts == {"rejected": 2}
    department.hand_in(department.automatic, **work)
    assert department.study.report().counts == {"unchanged": 2}
    assert department.case.seconds == 20


def test_where_a_result_was_superseded_the_closer_one_is_taken(department):
    department.add_result(drawn(12), version="2")
    department.export(drawn(9))
    assert (department.case.model_version, round(department.grown_mm)) == ("model 1", 1)
    department.export(drawn(13), day=2)
    assert (department.case.model_version, round(department.grown_mm)) == ("model 2", 1)


def test_what_cannot_be_paired_is_listed_with_its_reason(department, capsys):
    good = structure_set(department.ct, drawn(10))
    frame, series = department.ct.header.frame_of_reference_uid, department.ct.header.series_uid
    returns = {
        "made no automatic structure set": structure_set(department.scan(), drawn(10)),
        "has not contoured": good.replace(series.encode(), b"9" + series[1:].encode()),
        "frame of reference": good.replace(frame.encode(), b"9" + frame[1:].encode()),
        "patient ID": exported(good, PatientID="SOMEBODY-ELSE"),
        "cannot be read": good[: len(good) // 2],
    }
    for data in [*returns.values()] * 2:
        assert department.hand_in(data).state == "unpaired"
    report = department.study.report()
    assert not report.cases
    for cause, listed in zip(returns, reversed(report.unpaired), strict=True):
        assert cause in listed.reason
    assert department.study.run("cases") == 0
    assert "SOMEBODY-ELSE" in capsys.readouterr().out


def test_a_set_that_names_no_series_is_placed_by_its_images(department):
    department.export(drawn(10), ReferencedFrameOfReferenceSequence=[], PatientName="TEST^P")
    assert department.outcome().status == "edited"


def test_pairs_outlive_the_images(department):
    early, late = (exported(structure_set(department.ct, drawn(9 + day), day)) for day in (1, 2))
    for path, _ in department.ct.slices:
        path.unlink()
    assert department.hand_in(early).state == "paired"
    with department.store.write() as session:
        session.execute(delete(ReceivedObject))
    assert department.hand_in(late).state == "paired"
    assert department.study.run("remeasure") == 0
    assert department.study.report().organs[1].spread.p90_mm == pytest.approx(3, abs=0.05)


def test_a_job_that_runs_again_after_a_crash_counts_once(department):
    department.receive(exported(structure_set(department.ct, drawn(10))))
    with department.store.read() as session:
        number = session.scalar(select(ReceivedObject.id).filter_by(kind="structure_set"))
        job.measure_received(department.node, number)
        job.measure_received(department.node, number)
        assert [row.source for row in session.scalars(select(QaReturn))] == ["tps"]
    assert department.outcome().status == "edited"


def test_a_lost_result_leaves_the_set_listed(department):
    for path in department.store.path("results").rglob("*.dcm"):
        path.unlink()
    department.export(drawn(10))
    assert "automatic structure set" in department.study.report().unpaired[0].reason


def test_pairs_of_a_later_release_are_refused(department):
    department.export(drawn(10))
    with department.store.write() as session:
        session.scalar(select(QaCase)).format = FORMAT + 1
    with pytest.raises(InputError, match="later release"):
        department.study.report()
