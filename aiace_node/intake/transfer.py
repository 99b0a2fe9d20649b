"""The one path by which objects come in, from an association or a folder.

The file is the durable record: an image costs one synced write, and rows follow in batches. Before
a series' first file is written, the database learns that a transfer is under way, so that nothing
leaves for that series meanwhile, and a crash is known afterwards for what it was.
"""

import logging
import uuid
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from io import BytesIO
from typing import ClassVar

import pydicom
from pydicom.uid import CTImageStorage
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from aiace_node.dicom.elements import DicomError
from aiace_node.dicom.header import ImageHeader, is_uid, read_header
from aiace_node.dicom.series import MAX_SLICES
from aiace_node.intake.index import Comparisons, Spooled, index_others, index_slices
from aiace_node.store import audit, spool
from aiace_node.store.database import Store
from aiace_node.store.events import record_event
from aiace_node.store.patience import patiently, will_pass
from aiace_node.store.series import changing, current_job
from aiace_node.store.tables import Arrival, OpenTransfer, ReceivedObject, Series, now

log = logging.getLogger(__name__)

MAX_OBJECT_BYTES = 512 * 2**20
BATCH_OBJECTS = 500


@dataclass(frozen=True)
class Sender:
    source: str
    quiet_seconds: float
    calling_ae_title: str = ""
    called_ae_title: str = ""


class Transfer:
    """Used by one thread at a time. It leaves no trace until something arrives."""

    unrecorded_losses: ClassVar[set[tuple[str, str]]] = set()
    """Series UID and folder, from `lose` until `close`. On a full disk, only we know of them."""

    def __init__(
        self, store: Store, sender: Sender, folder: str | None = None, *, reserve_gb: float = 0
    ) -> None:
        self.reserve_gb = reserve_gb
        self._store = store
        self._sender = sender
        self._folder = folder or f"spool/{now():%Y-%m-%d}/{uuid.uuid4().hex}"
        self._started_at = now()
        self._files = 0
        self._unindexed: list[Spooled] = []
        self._last_at: dict[str, datetime] = {}
        self._lost: defaultdict[str | None, list[tuple[str, str]]] = defaultdict(list)
        self._refusals: list[str] = []
        self._image_counts: dict[str, int] = {}

    def receive(self, data: bytes) -> None:
        """Returns once the object is safe on disk. If it raises, tell `lose` or try again."""
        header = read_header(data)
        is_new_series = header.is_slice and header.series_uid not in self._last_at
        if is_new_series or not self._files:
            self._announce(header)
        if header.is_slice:
            self._last_at[header.series_uid] = now()
            # Only once past the limit, so that the series is held for good and not as a broken one.
            if self._image_counts[header.series_uid] > MAX_SLICES:
                raise DicomError(f"its series is over the limit of {MAX_SLICES} images")
        self._files += 1
        spool.require_room(self._store.data_dir, self.reserve_gb)
        spool.make_folder(self._store.path(self._folder))
        # The size in the name tells a whole file from one that a crash cut short.
        path = f"{self._folder}/{self._files:06}-{len(data)}.dcm"
        spool.write_new(self._store.path(path), data)
        self._unindexed.append(Spooled(path, header))
        if header.is_structure_set or len(self._unindexed) >= BATCH_OBJECTS:
            self._index()

    def lose(self, data: bytes, why: str) -> None:
        """Note an object that was refused or cut off, of which `data` is what we saw."""
        sop_class_uid, sop_instance_uid, series_uid = _identify(data)
        if sop_class_uid in ("", CTImageStorage):
            self._lost[series_uid if is_uid(series_uid) else None].append((sop_instance_uid, why))
            self.unrecorded_losses.add((series_uid, self._folder))
        self._refusals.append(why)

    def close(self, fault: str | None = None) -> None:
        """End it; `fault` says how, unless that was a clean release. If it raises, try again."""
        if not (self._files or self._last_at or self._refusals):
            return
        self._index()
        with self._store.write() as session:
            for uid in sorted({*self._last_at, *filter(None, self._lost)}):
                self._close_arrival(session, uid, fault)
            if self._refusals:
                message = f"{len(self._refusals)} object(s) from {self._sender.source} not stored."
                record_event(session, "refused", None, f"{message} {self._refusals[0]}")
            session.execute(delete(OpenTransfer).where(OpenTransfer.folder == self._folder))
        losses = self.unrecorded_losses
        losses -= {loss for loss in list(losses) if loss[1] == self._folder}
        spool.remove_if_empty(self._store.path(self._folder))
        log.info("%s: %d objects, %s", self._sender.source, self._files, fault or "ended cleanly")
        self._files, self._last_at, self._refusals = 0, {}, []

    def close_patiently(self, fault: str | None = None) -> None:
        """`close`, waiting out a full disk. Until then its series stay as being received."""
        patiently(lambda: self.close(fault), OSError)

    def _announce(self, header: ImageHeader) -> None:
        with self._store.write() as session:
            session.merge(OpenTransfer(folder=self._folder, **vars(self._sender)))
            if header.is_slice:
                self._open_arrival(session, header.series_uid, header)

    def _open_arrival(self, session: Session, uid: str, header: ImageHeader | None) -> None:
        if session.get(Series, uid) is None:
            session.add(Series(uid=uid, source="", calling_ae_title="", called_ae_title=""))
        with changing(session, uid) as series:
            series.stage, series.quiet_at = "receiving", None
            self._image_counts[uid] = series.image_count
            # A resend may choose another rule, but an echo from a destination may not.
            if current_job(session, series) is None:
                series.source = self._sender.source
                series.calling_ae_title = self._sender.calling_ae_title
                series.called_ae_title = self._sender.called_ae_title
            if header and not series.image_count:
                series.patient_name, series.patient_id = header.patient_name, header.patient_id
                series.protocol = header.protocol_name
                series.description = header.series_description
            session.merge(Arrival(series_uid=uid, transfer=self._folder))

    def _close_arrival(self, session: Session, uid: str, fault: str | None) -> None:
        if uid not in self._last_at or not session.get(Arrival, (uid, self._folder)):
            self._open_arrival(session, uid, None)
        with changing(session, uid) as series:
            arrival = session.get_one(Arrival, (uid, self._folder))
            # An image of unknown series may have belonged to any of them.
            lost = self._lost.get(uid, []) + self._lost.get(None, [])
            arrival.lost_uids = [
                sop_instance_uid for sop_instance_uid, _ in lost if sop_instance_uid
            ]
            arrival.fault = fault or (lost[0][1] if lost else None)
            arrival.last_at = self._last_at.get(uid, self._started_at)
            arrival.is_open = False
            images = f"{len(arrival.image_uids)} CT images, {arrival.new_images} of them new"
            audit.record(session, self._sender.source, "received", uid, images)
            others = select(Arrival).where(Arrival.series_uid == uid, Arrival.is_open)
            if session.scalar(others) is None:
                series.quiet_at = now() + timedelta(seconds=self._sender.quiet_seconds)

    def _index(self) -> None:
        if not self._unindexed:
            return
        # A commit can succeed and its answer be lost. A file is no repeat of its own row.
        with self._store.read() as session:
            ours = ReceivedObject.path.in_(file.path for file in self._unindexed)
            indexed = set(session.scalars(select(ReceivedObject.path).where(ours)))
        self._unindexed = [file for file in self._unindexed if file.path not in indexed]
        slices: defaultdict[str, list[Spooled]] = defaultdict(list)
        for file in self._unindexed:
            if file.header.is_slice:
                slices[file.header.series_uid].append(file)
        comparisons = Comparisons(self._store, slices)
        source = self._sender.source
        repeats: list[Spooled] = []
        with self._store.write() as session:
            for uid, files in sorted(slices.items()):
                with changing(session, uid) as series:
                    arrival = session.get_one(Arrival, (uid, self._folder))
                    repeats += index_slices(session, source, series, arrival, files, comparisons)
                    self._image_counts[uid] = series.image_count
            others = [file for file in self._unindexed if not file.header.is_slice]
            index_others(session, source, others)
        self._unindexed = []
        for file in repeats:
            self._store.path(file.path).unlink()

    @classmethod
    def recover_all(cls, store: Store) -> None:
        """Finish what a crash left open. Only the receiver may call this, before it listens."""
        with store.read() as session:
            rows = session.scalars(select(OpenTransfer)).all()
        for row in rows:
            sender = Sender(
                row.source, row.quiet_seconds, row.calling_ae_title, row.called_ae_title
            )
            transfer = cls(store, sender, row.folder)
            try:
                transfer._take_stock()
                transfer.close("The node stopped during the transfer.")
            except Exception as error:
                if will_pass(error):
                    raise
                # Its series stay as being received; the others need not suffer.
                log.exception("cannot recover the transfer in %s", row.folder)

    def _take_stock(self) -> None:
        folder = self._store.path(self._folder)
        paths = [f"{self._folder}/{file.name}" for file in sorted(folder.glob("*.dcm"))]
        with self._store.read() as session:
            # Not now: its sender may have made up for it before the crash.
            written = [datetime.fromtimestamp(f.stat().st_mtime, UTC) for f in folder.glob("*.dcm")]
            arrivals = session.scalars(select(Arrival).where(Arrival.transfer == self._folder))
            self._last_at = {a.series_uid: max([a.first_at, *written]) for a in arrivals}
            query = select(ReceivedObject.id)
            paths = [p for p in paths if not session.scalar(query.where(ReceivedObject.path == p))]
        self._files = len(paths) or 1
        for path in paths:
            file = self._store.path(path)
            try:
                if file.stem.endswith(f"-{file.stat().st_size}"):
                    self._unindexed.append(Spooled(path, read_header(file)))
                    continue
            except DicomError:
                pass
            file.unlink()  # It was being written, so it was never acknowledged.
        for _, header, _ in self._unindexed:
            # A restored backup has files that came just after its database was dumped.
            if header.is_slice and header.series_uid not in self._last_at:
                self._announce(header)
                self._last_at[header.series_uid] = now()


def _identify(data: bytes) -> tuple[str, str, str]:
    """SOP class, instance and series UIDs, as far as a damaged object gives them."""
    keywords = ["SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID"]
    try:
        found = pydicom.dcmread(
            BytesIO(data), force=True, stop_before_pixels=True, specific_tags=keywords
        )
        sop_class, instance, series = (str(found.get(keyword) or "") for keyword in keywords)
        # A UID that the cut went through would name some other series.
        if data.endswith(series.encode()):
            series = ""
        return sop_class or found.file_meta.get("MediaStorageSOPClassUID", ""), instance, series
    except Exception:  # pydicom raises all sorts on damaged input
        return "", "", ""
