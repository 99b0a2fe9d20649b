"""Getting files to a destination, by C-STORE or into a folder."""

import socket
import ssl
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from io import BytesIO
from pathlib import Path

import pydicom
from pydicom.dataset import FileMetaDataset
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian, SegmentationStorage
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from aiace_node.dicom.header import ImageHeader
from aiace_node.intake import link
from aiace_node.settings import Destination
from aiace_node.store import spool
from aiace_node.tls import MutualTls, TlsError, explain

CONNECT_SECONDS = 10.0
ANSWER_SECONDS = 120.0
"""A planning system may import a structure set before it answers."""

Send = Callable[[Path | bytes, ImageHeader], None]


class SendError(Exception):
    """The destination did not confirm. The object may have arrived even so."""


class RefusedError(SendError):
    """The destination said that it did not keep the object."""


def connect(
    destination: Destination,
    calling_ae_title: str,
    headers: Sequence[ImageHeader],
    tls: MutualTls | None = None,
) -> AbstractContextManager[Send]:
    """For `with`: a function that sends any of the objects that `headers` describe."""
    if destination.folder:
        return _open_folder(destination.folder)
    return _open_association(destination, calling_ae_title, headers, tls)


@contextmanager
def _open_folder(folder: Path) -> Iterator[Send]:
    def send(file: Path | bytes, header: ImageHeader) -> None:
        is_seg = header.sop_class_uid == SegmentationStorage
        prefix = "RS" if header.is_structure_set else "SEG" if is_seg else "CT"
        spool.publish(folder / f"{prefix}.{header.sop_instance_uid}.dcm", _content(file))

    # Not its parents: under a share that is not mounted, files would land on the local disk.
    folder.mkdir(exist_ok=True)
    yield send


def _content(file: Path | bytes) -> bytes:
    return file if isinstance(file, bytes) else file.read_bytes()


def associate(
    destination: Destination,
    calling_ae_title: str,
    contexts: Iterable[tuple[str, str]],
    tls: MutualTls | None,
    patience_s: float | None = None,
) -> Association:
    """An established association, or `SendError`. `contexts` are (SOP class, transfer syntax)."""
    assert destination.host and destination.port and destination.ae_title
    ae = AE(calling_ae_title)
    ae.connection_timeout = ae.acse_timeout = patience_s or CONNECT_SECONDS
    ae.dimse_timeout = ae.network_timeout = answer_s = patience_s or ANSWER_SECONDS
    for sop_class, syntax in contexts:
        ae.add_requested_context(sop_class, syntax)

    def on_open(event: evt.Event) -> None:
        link.tune(event.assoc, answer_s)
        link.keep_responses(event.assoc)

    name = destination.certificate_name or destination.host
    try:
        tls_args = (tls.client_context(), name) if tls else None
    except TlsError as error:
        raise SendError(f"dicom.tls: {error}.") from None
    association = ae.associate(
        destination.host,
        destination.port,
        ae_title=destination.ae_title,
        tls_args=tls_args,
        evt_handlers=[(evt.EVT_CONN_OPEN, on_open)],
    )
    if association.is_established:
        return association
    address = destination.host, destination.port
    answer = association.acceptor.primitive
    if answer and association.is_rejected:
        why = f"rejects the association: {answer.reason_str}"
    elif refused := {cx.abstract_syntax for cx in association.rejected_contexts}:
        why = f"does not accept {' or '.join(sorted(uid.name for uid in refused if uid))}"
    elif tls_args and (fault := _tls_fault(address, *tls_args, ae.connection_timeout)):
        why = f"fails TLS: {fault}"
    else:
        why = "does not answer"
    raise SendError(f"{destination.ae_title} at {address[0]}:{address[1]} {why}.")


def _tls_fault(
    address: tuple[str, int], context: ssl.SSLContext, name: str, timeout_s: float
) -> str | None:
    """pynetdicom keeps the cause to itself, so the handshake is tried once more."""
    with suppress(OSError), socket.create_connection(address, timeout_s) as bare:
        try:
            with context.wrap_socket(bare, server_hostname=name) as secured, suppress(TimeoutError):
                secured.settimeout(1)
                secured.recv(1)  # In TLS 1.3, our certificate is refused only after the handshake.
        except OSError as error:
            return explain(error)
    return None


@contextmanager
def _open_association(
    destination: Destination,
    calling_ae_title: str,
    headers: Sequence[ImageHeader],
    tls: MutualTls | None,
) -> Iterator[Send]:
    contexts = sorted({(h.sop_class_uid, syntax) for h in headers for syntax in _syntaxes(h)})
    association = associate(destination, calling_ae_title, contexts, tls)
    try:
        yield partial(_store, association)
    except BaseException:
        # A clean release would tell the other side that it has all there is.
        if association.is_established:
            association.abort()
        raise
    association.release()


def _syntaxes(header: ImageHeader) -> set[str]:
    """Its own, and what it can become without loss. Explicit VR cannot hold a long contour."""
    if header.is_structure_set:
        return {ImplicitVRLittleEndian}
    return {header.transfer_syntax_uid, ExplicitVRLittleEndian, ImplicitVRLittleEndian}


def _store(association: Association, file: Path | bytes, header: ImageHeader) -> None:
    what = UID(header.sop_class_uid).name
    syntax = UID(header.transfer_syntax_uid)
    accepted = [
        context.transfer_syntax[0]
        for context in association.accepted_contexts
        if context.abstract_syntax == header.sop_class_uid
    ]
    if not accepted:
        raise RefusedError(f"It does not accept {what}.")
    dataset = pydicom.dcmread(BytesIO(_content(file)), force=True)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    try:
        if syntax.is_compressed and syntax not in accepted:
            dataset.decompress(generate_instance_uid=False)
        answer = association.send_c_store(dataset)
    except (RuntimeError, ValueError) as error:
        raise RefusedError(f"{what} cannot be sent: {error}") from error
    if "Status" not in answer:
        raise SendError(f"It did not answer when sent {what}.")
    if code_to_category(answer.Status) not in ("Success", "Warning"):
        meaning = STORAGE_SERVICE_CLASS_STATUS.get(answer.Status, ("", "unknown"))[1]
        cause = answer.get("ErrorComment") or meaning
        raise RefusedError(f"It refuses {what} with status {answer.Status:04X} ({cause}).")
