"""The DICOM listener: C-ECHO and C-STORE, from configured peers only."""

import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import cast

from pydicom.uid import (
    UID,
    AllTransferSyntaxes,
    CTImageStorage,
    DeflatedExplicitVRLittleEndian,
)
from pynetdicom import AE, _config, build_context, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu_primitives import A_ASSOCIATE, A_RELEASE
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass, VerificationServiceClass
from pynetdicom.sop_class import uid_to_service_class
from pynetdicom.transport import AddressInformation, RequestHandler, ThreadedAssociationServer
from sqlalchemy.exc import SQLAlchemyError

from aiace_node import tls
from aiace_node.dicom.elements import DicomError
from aiace_node.dicom.encoding import file_meta
from aiace_node.dicom.header import COMPRESSED, MULTI_FRAME_CT, UNCOMPRESSED
from aiace_node.errors import InputError
from aiace_node.intake import link
from aiace_node.intake.transfer import MAX_OBJECT_BYTES, Sender, Transfer
from aiace_node.settings import Peer
from aiace_node.store.node import Node

log = logging.getLogger(__name__)

MAX_ASSOCIATIONS = 32
MAX_PDU_BYTES = 1 << 20
REQUEST_SECONDS = 10.0
"""For a new connection to ask for an association."""
STALL_SECONDS = 60.0
"""Inside a PDU."""
IDLE_SECONDS = 600.0
"""Between images: a scanner may send as it reconstructs."""

SUCCESS = 0
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000

# Result, source and reason of an A-ASSOCIATE-RJ.
_UNKNOWN_CALLER, _BUSY = (1, 1, 3), (2, 3, 2)
_NOT_SECURED = 1, 1, 1
# How a connection begins.
_ASSOCIATE_REQUEST, _TLS_HANDSHAKE = b"\x01", b"\x16"


class Listener(ThreadedAssociationServer):
    """Bound once built. Run `serve_forever` in a thread, and end it with `stop`."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, node: Node, transfer_ended: threading.Event, beat: Callable[[], None] = lambda: None
    ) -> None:
        self.node = node
        self._beat = beat
        self.transfer_ended = transfer_ended
        self.slots = threading.Semaphore(MAX_ASSOCIATIONS)
        _config.LOG_HANDLER_LEVEL = "none"  # Its handlers format every PDU, logged or not.
        dicom = node.settings.dicom
        ae = AE(dicom.ae_title)
        ae.maximum_pdu_size = MAX_PDU_BYTES
        ae.acse_timeout, ae.network_timeout = REQUEST_SECONDS, IDLE_SECONDS
        # It would count port scanners and health probes too; `slots` counts senders.
        ae.maximum_associations = 1 << 30
        ae._servers.append(self)
        try:
            address = AddressInformation(dicom.host, dicom.port).as_tuple
            super().__init__(ae, address, dicom.ae_title, [], request_handler=_Connection)
        except OSError as error:
            raise InputError(
                f"dicom.port: cannot listen on {dicom.host}:{dicom.port}: {error.strerror}"
            ) from error

    def service_actions(self) -> None:
        """Runs at every turn of the loop that accepts connections."""
        super().service_actions()
        self._beat()

    def stop(self, grace_s: float) -> None:
        """Stop listening, and give the senders that are connected time to finish."""
        self.shutdown()
        deadline = time.monotonic() + grace_s
        for _ in range(MAX_ASSOCIATIONS):
            self.slots.acquire(timeout=max(deadline - time.monotonic(), 0))


class _Connection(RequestHandler):
    """One TCP connection, in a thread of its own from the first byte to the last row."""

    server: Listener
    _transfer: Transfer | None = None
    _asked_for_release = False
    _certified_names: set[str]

    def handle(self) -> None:
        with cast(socket.socket, self.request) as bare:
            if connection := self._open(bare):
                with connection:
                    self.request = connection
                    self._converse()

    def _open(self, bare: socket.socket) -> socket.socket | None:
        """The connection to speak DICOM on. A probe ends here, before it has cost anything.

        pynetdicom would shake hands in the loop that accepts, where one silent client stops all.
        """
        first, keys = _first_byte(bare), self.server.node.settings.dicom.tls
        if first != _TLS_HANDSHAKE:
            return bare if first == _ASSOCIATE_REQUEST else None
        try:
            if keys:
                secured = keys.server_context().wrap_socket(bare, server_side=True)
                self._certified_names = tls.peer_names(secured)
                return secured
            why = "the settings have no [dicom.tls]"
        except tls.TlsError as error:
            why = f"dicom.tls: {error}"
        except OSError as error:
            why = tls.explain(error)
        log.warning("TLS from %s failed: %s", self.client_address[0], why)
        return None

    def _converse(self) -> None:
        association = self._create_association()
        link.tune(association, STALL_SECONDS)
        link.answer_stores_at_once(association, self._store)
        association.bind(evt.EVT_REQUESTED, self._admit)
        association.bind(evt.EVT_ACSE_RECV, self._before_release)
        try:
            association.run()
        finally:
            association.dul.kill_dul()
            association.dul.join()
            if self._transfer:
                self._finish(self._transfer, association)

    def _admit(self, event: evt.Event) -> None:
        request = cast(A_ASSOCIATE, event.assoc.requestor.primitive)
        node, address = self.server.node, self.client_address[0]
        calling, called = request.calling_ae_title.strip(), request.called_ae_title.strip()
        peers = [*node.settings.sources.items(), *node.settings.destinations.items()]
        source, peer = next((p for p in peers if p[1].is_caller(calling, address)), ("", None))
        if peer is None:
            rejection, why = _UNKNOWN_CALLER, "no source or destination has this title and address"
        elif why := self._security_fault(peer):
            rejection = _NOT_SECURED
        elif not self.server.slots.acquire(blocking=False):
            rejection, why = _BUSY, f"{MAX_ASSOCIATIONS} associations are open"
        else:
            sender = Sender(source, node.settings.quiet_seconds(source), calling, called)
            reserve_gb = node.settings.housekeeping.reserve_gb
            self._transfer = Transfer(node.store, sender, reserve_gb=reserve_gb)
            event.assoc.acceptor.supported_contexts = _contexts(request)
            return
        log.warning("rejected %r at %s: %s", calling, address, why)
        event.assoc.acse.send_reject(*rejection)
        event.assoc.kill()

    def _security_fault(self, peer: Peer) -> str:
        if not self.server.node.settings.tls_with(peer):
            return ""
        if not isinstance(self.request, ssl.SSLSocket):
            return "it must use TLS, unless its settings say tls = false"
        name = peer.certificate_name
        if name and name.casefold() not in self._certified_names:
            return f"its certificate is for {sorted(self._certified_names)}, not {name}"
        return ""

    def _store(self, request: C_STORE, transfer_syntax: str) -> link.Answer:
        assert self._transfer is not None and request.DataSet is not None
        meta = file_meta(
            str(request.AffectedSOPClassUID), str(request.AffectedSOPInstanceUID), transfer_syntax
        )
        data = meta + request.DataSet.getbuffer()
        try:
            self._transfer.receive(data)
        except DicomError as error:
            status, why = CANNOT_UNDERSTAND, str(error)
        except (OSError, SQLAlchemyError) as error:
            status = OUT_OF_RESOURCES
            why = f"the node cannot store it ({getattr(error, 'strerror', 'database error')})"
            log.exception("cannot store an object")
        else:
            return link.Answer(SUCCESS)
        self._transfer.lose(data, f"An image was refused: {why}.")
        return link.Answer(status, why)

    def _before_release(self, event: evt.Event) -> None:
        """A sender whose release is answered will not send again, so the clean end must be on
        disk first."""
        is_release = isinstance(event.primitive, A_RELEASE)  # type: ignore[attr-defined]
        if self._transfer and is_release and link.unfinished_object(event.assoc) is None:
            self._asked_for_release = True
            try:
                self._transfer.close()
            except (OSError, SQLAlchemyError):  # `_finish` tries again, unless we crash first.
                with suppress(OSError):
                    self.request.shutdown(socket.SHUT_RDWR)
            self.server.transfer_ended.set()

    def _finish(self, transfer: Transfer, association: Association) -> None:
        fault = "The transfer was aborted, or the connection dropped."
        part = link.unfinished_object(association)
        if link.was_over_the_limit(association):
            fault = f"An object was refused: it is over the limit of {MAX_OBJECT_BYTES >> 20} MiB."
            part = part or b""
        if part is not None:
            transfer.lose(part, fault)
        is_clean = self._asked_for_release and part is None
        try:
            transfer.close_patiently(None if is_clean else fault)
        finally:
            self.server.slots.release()
            self.server.transfer_ended.set()


def _first_byte(connection: socket.socket) -> bytes:
    connection.settimeout(REQUEST_SECONDS)
    try:
        return connection.recv(1, socket.MSG_PEEK)
    except OSError:
        return b""


def _contexts(request: A_ASSOCIATE) -> list[PresentationContext]:
    proposed = {cx.abstract_syntax for cx in request.presentation_context_definition_list}
    return [context for sop_class in proposed if sop_class and (context := _context(sop_class))]


@lru_cache(maxsize=512)
def _context(sop_class: UID) -> PresentationContext | None:
    """Any storage class, private ones too: a refusal would fail the scanner's whole job."""
    served = StorageServiceClass, VerificationServiceClass, ServiceClass
    # Declining multi-frame CT makes a scanner fall back to single frames.
    if sop_class in MULTI_FRAME_CT or uid_to_service_class(sop_class) not in served:
        return None
    # In order of preference, so that no sender is asked to compress with loss.
    syntaxes = [*UNCOMPRESSED, *COMPRESSED]
    if sop_class != CTImageStorage:
        skipped = {*syntaxes, DeflatedExplicitVRLittleEndian}
        syntaxes += [syntax for syntax in AllTransferSyntaxes if syntax not in skipped]
    return build_context(sop_class, [*syntaxes])
