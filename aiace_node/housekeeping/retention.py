"""Deleting what has had its time: first a series' images, much later its record.

Time counts from the last thing that happened to the series, a click included. Only series that are
done, unmatched or discarded are touched, so never one that is held, failed or on its way.
"""

import hashlib
import logging
import shutil
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from sqlalchemy import ColumnElement, Select, delete, exists, select
from sqlalchemy.orm import Session

from aiace_node.dicom.header import ImageHeader
from aiace_node.dicom.pixels import pixel_digest
from aiace_node.errors import InputError
from aiace_node.housekeeping.removal import remove_objects, remove_series
from aiace_node.settings import Housekeeping
from aiace_node.store import audit, presence
from aiace_node.store.backup import FILES_LOCK, SAFETY_COPIES
from aiace_node.store.database import Store
from aiace_node.store.drafts import Draft
from aiace_node.store.edits import Edit
from aiace_node.store.qa import QaCase, QaReturn
from aiace_node.store.series import changing
from aiace_node.store.tables import Event, ReceivedObject, Result, Series
from aiace_node.store.trash import empty_trash, throw_away

log = logging.getLogger(__name__)

ACTOR = "retention"
SAFETY_COPY_LIFE = timedelta(days=14)
FINISHED_TASK_LIFE = timedelta(days=7)
_BATCH = 500

HAS_UNFINISHED_EDITS = exists().where(
    Draft.series_uid == Series.uid,
    Draft.state == "open",
    Draft.observer.is_(None),
    Draft.updated_by != "",
    Series.stage != "discarded",
)
_IS_REVIEWED = exists().where(QaCase.series_uid == Series.uid)
_HAS_RESULTS = exists().where(Result.series_uid == Series.uid)
_HAS_IMAGES = Series.expired_images < Series.image_count


def tidy(store: Store, settings: Housekeeping, at: datetime) -> Counter[str]:
    """Returns how much of each kind was deleted. It is safe beside a running node."""
    images, unmatched, records = (
        at - timedelta(days=days)
        for days in (settings.images_days, settings.unmatched_days, settings.records_days)
    )
    counts: Counter[str] = Counter()
    empty_trash(store)
    never_used = (Series.state == "unmatched") & ~_HAS_RESULTS
    ended = Series.state.in_(("done", "unmatched", "discarded"))
    for what, action, due in (
        ("unmatched series", _forget, _idle(settings, unmatched, never_used)),
        ("series' images", _expire, _idle(settings, images, ended & _HAS_IMAGES & ~never_used)),
        ("series' records", _forget, _idle(settings, records, ended & ~_HAS_IMAGES)),
    ):
        with store.read() as session:
            uids = session.scalars(due).all()
        for uid in uids:
            counts[what] += action(store, uid, due.where(Series.uid == uid))
            empty_trash(store)
    counts["other objects"] = _forget_other_objects(store, unmatched)
    counts["returned sets that did not count"] = _forget_uncounted_returns(store, records)
    with store.write() as session:
        session.execute(delete(Event).where(Event.series_uid.is_(None), Event.at < records))
    empty_trash(store)
    _forget_finished_tasks(store, at - FINISHED_TASK_LIFE)
    counts["safety copies"] = remove_safety_copies(store, at - SAFETY_COPY_LIFE)
    for what, count in (+counts).items():
        log.info("retention: deleted %s: %d", what, count)
    return +counts


def _idle(settings: Housekeeping, since: datetime, kind: ColumnElement[bool]) -> Select[str]:
    query = select(Series.uid).where(
        kind,
        Series.updated_at < since,
        ~HAS_UNFINISHED_EDITS,
        ~exists().where(Draft.series_uid == Series.uid, Draft.updated_at >= since),
        ~exists().where(Edit.series_uid == Series.uid, Edit.at >= since),
    )
    return query.where(~(_IS_REVIEWED & _HAS_IMAGES)) if settings.keep_reviewed_cts else query


def _forget(store: Store, uid: str, still_due: Select[str]) -> bool:
    with store.write() as session:
        if session.scalar(still_due) is None:
            return False
        remove_series(session, uid)
        audit.record(session, ACTOR, "deleted", uid, "The series and its record.")
    return True


def _expire(store: Store, uid: str, still_due: Select[str]) -> bool:
    """The headers stay, so that a late structure set is still measured. So does a digest of each
    image, so that the same CT sent again is not taken for a changed one."""
    with store.read() as session:
        digests = {image.id: _digest(store, image) for image in _images(session, uid)}
    with store.write() as session:
        if session.scalar(still_due) is None:
            return False
        with changing(session, uid) as series:
            images = _images(session, uid)
            for image in images:
                image.expired_digest = digests[image.id]
            throw_away(session, (image.path for image in images))
            series.expired_images = series.image_count
        audit.record(session, ACTOR, "deleted", uid, f"{len(images)} images.")
    return True


def _images(session: Session, uid: str) -> Sequence[ReceivedObject]:
    query = select(ReceivedObject).where(
        ReceivedObject.series_uid == uid,
        ReceivedObject.header.is_not(None),
        ReceivedObject.expired_digest.is_(None),
    )
    return session.scalars(query).all()


def _digest(store: Store, image: ReceivedObject) -> str:
    assert image.header is not None
    try:
        return pixel_digest(ImageHeader.from_json(image.header), store.path(image.path))
    except InputError:
        return "unreadable"


def _forget_other_objects(store: Store, before: datetime) -> int:
    """Dose reports and the like, and returned structure sets of which QA has its own copy."""
    query = select(ReceivedObject.id, ReceivedObject.kind, ReceivedObject.path).where(
        ReceivedObject.kind.in_(("left_out", "structure_set")), ReceivedObject.received_at < before
    )
    with store.read() as session:
        ids = [
            number
            for number, kind, path in session.execute(query).all()
            if kind == "left_out" or not _awaits_qa(store, session, path)
        ]
    for start in range(0, len(ids), _BATCH):
        with store.write() as session:
            remove_objects(session, ReceivedObject.id.in_(ids[start : start + _BATCH]))
    return len(ids)


def _awaits_qa(store: Store, session: Session, path: str) -> bool:
    try:
        digest = hashlib.sha256(store.path(path).read_bytes()).hexdigest()
    except FileNotFoundError:
        return False
    return session.scalar(select(QaReturn.id).where(QaReturn.digest == digest).limit(1)) is None


def _forget_uncounted_returns(store: Store, before: datetime) -> int:
    uncounted = delete(QaReturn).where(
        QaReturn.state.in_(("unpaired", "ignored")),
        QaReturn.received_at < before,
        QaReturn.id.not_in(select(QaCase.return_id)),
    )
    with store.write() as session:
        paths = session.scalars(uncounted.returning(QaReturn.path)).all()
        throw_away(session, paths)
    return len(paths)


def _forget_finished_tasks(store: Store, before: datetime) -> None:
    while finished := store.dbos.list_workflows(
        status=["SUCCESS", "CANCELLED"],
        end_time=before.isoformat(),
        limit=_BATCH,
        load_input=False,
        load_output=False,
    ):
        store.dbos.delete_workflows([task.workflow_id for task in finished])


def remove_safety_copies(store: Store, before: datetime) -> int:
    folders = [
        folder
        for folder in store.path(SAFETY_COPIES).glob("[0-9]*-before-*")
        if datetime.fromtimestamp(folder.stat().st_mtime, UTC) < before
    ]
    for folder in folders:
        with presence.exclusive(store.data_dir, FILES_LOCK):  # It may be being restored.
            shutil.rmtree(folder)
    return len(folders)
