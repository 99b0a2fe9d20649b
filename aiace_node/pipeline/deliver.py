"""One try at one delivery. A try that fails schedules the next, so waiting takes no thread."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from pydicom.uid import UID, ExplicitVRLittleEndian, SegmentationStorage
from sqlalchemy import select
from sqlalchemy.orm import Session

from aiace_node.dicom.header import ImageHeader, read_header
from aiace_node.dicom.rtstruct_write import segmentation_uid
from aiace_node.errors import InputError
from aiace_node.pipeline.senders import RefusedError, SendError, connect
from aiace_node.settings import Destination
from aiace_node.store import audit
from aiace_node.store.ct import load_ct, slices_of
from aiace_node.store.events import record_event
from aiace_node.store.node import Node
from aiace_node.store.results import schedule_delivery
from aiace_node.store.series import changing
from aiace_node.store.tables import Delivery, Result, Series, now

log = logging.getLogger(__name__)

FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 300.0
REPORT_AFTER_ATTEMPTS = 8
"""About two minutes: longer than a restart of the destination."""


class _NotNowError(Exception):
    """The delivery was called off, or must wait for its series."""


def deliver(node: Node, delivery_id: int, ticket: int) -> None:
    """Safe to run again after a crash: the same file is sent, under the same UID."""
    with node.store.read() as session:
        query = select(Delivery, Result.series_uid).join(Result).where(Delivery.id == delivery_id)
        if (row := session.execute(query).first()) is None:
            return
    delivery, series_uid = row
    attempt = _Attempt(node, series_uid, delivery_id, ticket)
    destination = node.settings.destinations.get(delivery.destination)
    try:
        attempt.check_input()
        if destination is None:
            raise SendError("The settings no longer have this destination.")
        attempt.send(delivery, destination)
    except _NotNowError:
        return
    except Exception as error:
        if not isinstance(error, SendError | OSError | InputError):
            log.exception("delivery %d failed", delivery_id)
        never_arrived = isinstance(error, RefusedError) and not delivery.may_have_arrived
        attempt.record_failure(str(error), destination, never_arrived)


@dataclass(frozen=True)
class _Attempt:
    node: Node
    series_uid: str
    delivery_id: int
    ticket: int

    @contextmanager
    def _locked(self) -> Iterator[tuple[Session, Series, Delivery]]:
        with self.node.store.write() as session, changing(session, self.series_uid) as series:
            yield session, series, session.get_one(Delivery, self.delivery_id)

    def _is_ours(self, delivery: Delivery) -> bool:
        return delivery.state == "pending" and delivery.ticket == self.ticket

    def check_input(self, *, about_to_send: bool = False) -> None:
        """New images cancel a delivery under this same lock. So it is either stopped here, or
        known to have left and reported as superseded."""
        with self._locked() as (_, series, delivery):
            may_go = self._is_ours(delivery) and series.is_settled
            if may_go:
                delivery.may_have_arrived |= about_to_send
            elif self._is_ours(delivery):
                delivery.state, delivery.next_try_at = "waiting", None
        if not may_go:
            raise _NotNowError

    def send(self, delivery: Delivery, destination: Destination) -> None:
        store, settings = self.node.store, self.node.settings
        path = store.path(delivery.path)
        header = read_header(path)
        if destination.format == "seg":
            header = _as_segmentation(header)
        images = []
        if destination.forward_ct and not delivery.ct_forwarded:
            with store.read() as session:
                images = slices_of(store, session, self.series_uid)
        headers = [header, *(image.header for image in images)]
        tls = settings.tls_with(destination)
        with connect(destination, settings.dicom.ae_title, headers, tls) as send:
            if images:
                for image in images:
                    send(*image)
                with self._locked() as (session, _, delivery):
                    delivery.ct_forwarded = True
                    self._audit(session, delivery, f"{len(images)} CT images")
            # Not before the destination has answered: one that is down would cost this every try.
            file = self._segmentation(path) if destination.format == "seg" else path
            self.check_input(about_to_send=True)
            kind = UID(header.sop_class_uid).name.removesuffix(" Storage")
            what = f"{kind} {header.sop_instance_uid}"
            try:
                send(file, header)
            except SendError as error:
                if not isinstance(error, RefusedError):
                    with store.write() as session:
                        self._audit(session, delivery, f"{what}, unconfirmed,")
                raise
        with self._locked() as (session, _, delivery):
            self._audit(session, delivery, what)
            delivery.state, delivery.sent_at, delivery.next_try_at = "sent", now(), None
            delivery.attempts, delivery.error = delivery.attempts + 1, ""
        log.info("series %s: sent to %s", self.series_uid, delivery.destination)

    def _segmentation(self, structure_set: Path) -> bytes:
        from aiace_node.dicom.seg import write_segmentation  # Most sites never need highdicom.

        ct, _ = load_ct(self.node.store, self.series_uid)
        return write_segmentation(ct, structure_set.read_bytes())

    def _audit(self, session: Session, delivery: Delivery, what: str) -> None:
        detail = f"{what} to {delivery.destination}"
        audit.record_once(session, "node", "sent", self.series_uid, detail)

    def record_failure(
        self, cause: str, destination: Destination | None, never_arrived: bool
    ) -> None:
        with self._locked() as (session, series, delivery):
            if not self._is_ours(delivery):
                return
            delivery.attempts, delivery.error = delivery.attempts + 1, cause
            delivery.may_have_arrived &= not never_arrived
            delivery.failing_since = delivery.failing_since or now()
            patience = timedelta(hours=destination.retry_hours if destination else 0)
            name = delivery.destination
            if now() - delivery.failing_since >= patience:
                delivery.state, delivery.next_try_at = "failed", None
                record_event(session, "failed", series.uid, f"Delivery to {name} failed. {cause}")
                return
            if delivery.attempts == REPORT_AFTER_ATTEMPTS:
                message = f"Delivery to {name} is still being tried. {cause}"
                record_event(session, "delayed", series.uid, message)
            schedule_delivery(session, delivery, wait_seconds(delivery.attempts))
        log.warning("series %s: try %d at %s failed", series.uid, delivery.attempts, name)


def _as_segmentation(structure_set: ImageHeader) -> ImageHeader:
    return replace(
        structure_set,
        sop_class_uid=SegmentationStorage,
        sop_instance_uid=segmentation_uid(structure_set.sop_instance_uid),
        transfer_syntax_uid=ExplicitVRLittleEndian,
    )


def wait_seconds(attempts: int) -> float:
    return min(FIRST_WAIT_SECONDS * 2.0 ** min(attempts - 1, 32), LONGEST_WAIT_SECONDS)
