import pytest
from sqlalchemy import select

from aiace_node.qa.archive import load_cases
from aiace_node.qa.atlas import load_references
from aiace_node.store import audit
from aiace_node.store.backup import make_safety_copy
from aiace_node.store.events import record_event
from aiace_node.store.tables import Base, now
from tests.housekeeping.cases import (
    corrected_set,
    done,
    edit_in_browser,
    image_files,
    record_click,
    send_back,
)
from tests.synthetic import make_series, to_bytes

pytestmark = pytest.mark.on_both_databases

GONE = {"PatientID": "GONE-4711", "PatientName": "Erasable^Phantom"}


def all_rows(store):
    tables = [table for name, table in Base.metadata.tables.items() if name != "audit"]
    with store.read() as session:
        return repr([session.execute(select(table)).all() for table in tables])


def test_nothing_of_the_patient_is_left_and_nobody_else_is_touched(stepped, cli):
    store = stepped.store
    theirs = done(stepped, **GONE)
    other = done(stepped, PatientID="GONE-47110", PatientName="Staying^Phantom")
    for uid in (theirs, other):
        record_click(stepped, uid, now())
        send_back(stepped, corrected_set(store, uid))
        edit_in_browser(stepped, uid)
    unpaired = corrected_set(store, other)
    unpaired.update(GONE | {"PatientID": "gone-4711"})
    send_back(stepped, unpaired)
    mixed = make_series(slices=3)
    mixed[2].update(GONE)
    scout = make_series(slices=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **GONE)
    mixed_uid = stepped.take(mixed + scout).series.uid
    # What a crash leaves: files without a row, whole or cut short.
    whole = to_bytes(corrected_set(store, theirs))
    store.path("results/whole.dcm").write_bytes(whole)
    store.path("results/cut.dcm").write_bytes(whole[:-9])
    with store.write() as session:
        record_event(session, "refused", None, "The file 'ERASABLE_1.dcm' was left in the folder.")
    make_safety_copy(store.engine, store.data_dir, "migration")

    unconfirmed = cli("erase", "GONE-4711", "--config", stepped.config)
    assert unconfirmed.code == 1 and "Erasable^Phantom" in unconfirmed.out
    assert image_files(stepped, theirs)
    assert cli("erase", "GONE-4711", "--yes", "--config", stepped.config).code == 0

    files = [path for path in store.data_dir.rglob("*") if path.is_file()]
    assert [path for path in files if b"erasable" in path.read_bytes().lower()] == []
    rows = all_rows(store)
    assert not any(
        trace in rows.lower() for trace in ("erasable", "'gone-4711'", theirs, mixed_uid)
    )
    assert "Staying^Phantom" in rows and len(image_files(stepped, other)) == 6
    (case,) = load_cases(store)
    assert case.series_uid == other
    assert [reference.case_number for reference in load_references(store, "Bone")] == [case.number]
    with store.read() as session:
        assert audit.search(session, series=theirs, action="erased")


def test_a_patient_who_is_being_received_is_left_whole(stepped, cli):
    images = make_series(slices=3, PatientID="ARRIVING")
    transfer = stepped.transfer(images)
    answer = cli("erase", "ARRIVING", "--yes", "--config", stepped.config)
    assert answer.code == 1 and "try again" in answer.err
    transfer.close()
    assert stepped.judge(images[0].SeriesInstanceUID).series.image_count == 3


@pytest.mark.parametrize("patient_id", [" ", "%", "PHANTOM"])
def test_a_part_of_an_id_or_a_pattern_erases_nobody(stepped, cli, patient_id):
    uid = stepped.take(make_series(slices=2)).series.uid
    assert cli("erase", patient_id, "--yes", "--config", stepped.config).code == 1
    assert len(image_files(stepped, uid)) == 2
