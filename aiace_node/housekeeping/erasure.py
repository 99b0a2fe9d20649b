"""Erasing one patient from the database, the files and the node's own safety copies."""

import json
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from sqlalchemy import delete, or_, select, text
from sqlalchemy.orm import Session

from aiace_node.dicom.elements import DicomError
from aiace_node.dicom.header import ImageHeader, read_header
from aiace_node.errors import InputError
from aiace_node.housekeeping.removal import remove_objects, remove_series
from aiace_node.housekeeping.retention import remove_safety_copies
from aiace_node.qa.pairing import follow_up
from aiace_node.settings import Qa
from aiace_node.store import audit
from aiace_node.store.backup import stored_files
from aiace_node.store.database import Store
from aiace_node.store.events import record_event
from aiace_node.store.qa import QaCase, QaReturn
from aiace_node.store.series import StateError
from aiace_node.store.tables import Base, Event, OpenTransfer, ReceivedObject, Series, now
from aiace_node.store.trash import empty_trash, throw_away

_MEASURING_TIME = timedelta(minutes=10)
"""A returned set that has waited longer is stuck, not being measured."""


@dataclass
class Traces:
    patient_id: str
    names: set[str] = field(default_factory=set)
    series_uids: set[str] = field(default_factory=set)
    """Of CT series with any image of the patient's, and of QA cases."""
    other_files: set[str] = field(default_factory=set)
    """Structure sets and other objects, whether or not a row refers to them."""

    def is_patient(self, patient_id: str) -> bool:
        """Planning systems change the case of letters."""
        return patient_id.strip().casefold() == self.patient_id.casefold()


def find_patient(store: Store, patient_id: str) -> Traces:
    """Raises `InputError` if the node has nothing of the patient's."""
    traces = Traces(patient_id.strip())
    if not traces.patient_id:
        raise InputError("the patient ID is empty")
    with store.read() as session:
        for identities in (
            select(Series.uid, Series.patient_id, Series.patient_name),
            select(QaCase.series_uid, QaCase.patient_id, QaCase.patient_name),
        ):
            for uid, other_id, name in session.execute(identities):
                if traces.is_patient(other_id):
                    traces.series_uids.add(uid)
                    traces.names.add(name)
        # A series goes by its first image's patient, but may hold another's images too.
        as_stored = json.dumps(traces.patient_id)
        likely = select(ReceivedObject.header).where(
            ReceivedObject.header.icontains(as_stored, autoescape=True)
        )
        for header in map(ImageHeader.from_json, filter(None, session.scalars(likely))):
            if traces.is_patient(header.patient_id):
                traces.series_uids.add(header.series_uid)
                traces.names.add(header.patient_name)
        returns = session.execute(select(QaReturn.path, QaReturn.patient_id, QaReturn.series_uid))
        traces.other_files = {
            path
            for path, other_id, uid in returns
            if traces.is_patient(other_id) or uid in traces.series_uids
        }
        is_image = ReceivedObject.header.is_not(None)
        on_disk = select(ReceivedObject.path).where(
            is_image, ReceivedObject.expired_digest.is_(None)
        )
        images = set(session.scalars(on_disk))
    for path in stored_files(store.data_dir):
        if path not in images and _belongs(store.path(path), traces):
            traces.other_files.add(path)
    if not (traces.series_uids or traces.other_files):
        raise InputError("the node has nothing under that patient ID")
    return traces


def _belongs(path: Path, traces: Traces) -> bool:
    try:
        header = read_header(path)
    except FileNotFoundError:
        return False
    except DicomError:
        value = traces.patient_id.encode()
        # As DICOM writes a value: after its length in two or four bytes, which end in zero.
        data = path.read_bytes()
        return any(b"\0" + value + pad in data for pad in (b" ", b"\x10\0"))
    if is_theirs := traces.is_patient(header.patient_id):
        traces.names.add(header.patient_name)
    return is_theirs


def erase(store: Store, settings: Qa, traces: Traces, actor: str) -> None:
    """Raises `StateError`, and erases nothing, while the node is at work on the patient."""
    uids, paths = sorted(traces.series_uids), sorted(traces.other_files)
    with store.write() as session:
        _require_rest(session, uids, paths)
        cases = delete(QaCase).where(QaCase.series_uid.in_(uids))
        automatic_paths = session.scalars(cases.returning(QaCase.automatic_path)).all()
        returns = delete(QaReturn).where(QaReturn.path.in_(paths) | QaReturn.series_uid.in_(uids))
        returned_paths = session.scalars(returns.returning(QaReturn.path)).all()
        throw_away(session, [*paths, *automatic_paths, *returned_paths])
        remove_objects(session, ReceivedObject.path.in_(paths))
        for uid in uids:
            remove_series(session, uid)
            audit.record(session, actor, "erased", uid)
        _remove_mentions(session, traces)
        record_event(session, "erased", None, f"A patient with {len(uids)} series.", actor)
    empty_trash(store, wait=True)
    remove_safety_copies(store, now() + timedelta(days=1))
    _clear_free_space(store)
    follow_up(store, settings)  # The patient may have been an organ's reference shape.


def _require_rest(session: Session, uids: list[str], paths: list[str]) -> None:
    """Work under way would write new files and rows after the old ones had gone."""
    states = session.scalars(select(Series.state).where(Series.uid.in_(uids))).all()
    folders = session.scalars(select(OpenTransfer.folder)).all()
    measuring = select(QaReturn.id).where(
        QaReturn.path.in_(paths),
        QaReturn.state == "waiting",
        QaReturn.received_at > now() - _MEASURING_TIME,
    )
    if (
        {"receiving", "segmenting"} & set(states)
        or any(path.rpartition("/")[0] in folders for path in paths)
        or session.scalar(measuring.limit(1))
    ):
        raise StateError(
            "the node is receiving, segmenting or measuring this patient; try again in a minute"
        )


def _remove_mentions(session: Session, traces: Traces) -> None:
    """Events of no series may quote a file's name or an error."""
    surnames = {name.partition("^")[0] for name in traces.names}
    words = filter(None, [traces.patient_id, *surnames, *traces.series_uids])
    mentions = or_(*(Event.message.icontains(word, autoescape=True) for word in words))
    session.execute(
        delete(Event)
        .where(Event.series_uid.is_(None), Event.kind.in_(("refused", "failed")), mentions)
        .execution_options(synchronize_session=False)
    )


def _clear_free_space(store: Store) -> None:
    """A deleted row stays readable in the database's files until they are written afresh."""
    with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        if store.engine.name == "postgresql":
            connection.execute(text(f"VACUUM (FULL, ANALYZE) {', '.join(Base.metadata.tables)}"))
            return
        connection.execute(text("VACUUM"))
        is_busy, _, _ = connection.execute(text("PRAGMA wal_checkpoint(TRUNCATE)")).one()
    if is_busy:
        raise InputError(
            "The patient is erased, but a reader keeps the database's log from being emptied. "
            "Restart the node to finish."
        )
