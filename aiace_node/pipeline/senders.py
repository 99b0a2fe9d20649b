"""Getting files to a destination, by C-STORE or into a folder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import pydicom
from pydicom.dataset import FileMetaDataset
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from aiace_node.dicom.header import ImageHeader
from aiace_node.intake import link
from aiace_node.settings import Destination
from aiace_node.store import spool

CONNECT_SECONDS = 10.0
ANSWER_SECONDS = 120.0
"""A planning system may import a structure set before it answers."""

Send = Callable[[Path, ImageHeader], None]


class SendError(Exception):
    """The destination did not confirm. The object may have arrived even so."""


class RefusedError(SendError):
    """The destination said that it did not keep the object."""


def connect(
    destination: Destination, calling_ae_title: str, headers: Sequence[ImageHeader]
) -> AbstractContextManager[Send]:
    """For `with`: a function that sends any of the objects that `headers` describe."""
    if destination.folder:
        return _open_folder(destination.folder)
    return _associate(destination, calling_ae_title, headers)


@contextmanager
def _open_folder(folder: Path) -> Iterator[Send]:
    def send(path: Path, header: ImageHeader) -> None:
        prefix = "RS" if header.is_structure_set else "CT"
        spool.publish(folder / f"{prefix}.{header.sop_instance_uid}.dcm", path.read_bytes())

    # Not its parents: under a share that is not mounted, files would land on the local disk.
    folder.mkdir(exist_ok=True)
    yield send


@contextmanager
def _associate(
    destination: Destination, calling_ae_title: str, headers: Sequence[ImageHeader]
) -> Iterator[Send]:
    assert destination.host and destination.port and destination.ae_title
    ae = AE(calling_ae_title)
    ae.connection_timeout = ae.acse_timeout = CONNECT_SECONDS
    ae.dimse_timeout = ae.network_timeout = ANSWER_SECONDS
    for sop_class, syntax in sorted({(h.sop_class_uid, s) for h in headers for s in _syntaxes(h)}):
        ae.add_requested_context(sop_class, syntax)

    def on_open(event: evt.Event) -> None:
        link.tune(event.assoc, ANSWER_SECONDS)
        link.keep_responses(event.assoc)

    association = ae.associate(
        destination.host,
        destination.port,
        ae_title=destination.ae_title,
        evt_handlers=[(evt.EVT_CONN_OPEN, on_open)],
    )
    if not association.is_established:
        raise SendError(_why_not_associated(association, destination))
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


def _why_not_associated(association: Association, destination: Destination) -> str:
    peer = f"{destination.ae_title} at {destination.host}:{destination.port}"
    answer = association.acceptor.primitive
    if answer and association.is_rejected:
        return f"{peer} rejects the association: {answer.reason_str}."
    if association.rejected_contexts:
        return f"{peer} does not accept RT structure sets."
    return f"{peer} does not answer."


def _store(association: Association, path: Path, header: ImageHeader) -> None:
    what = UID(header.sop_class_uid).name
    syntax = UID(header.transfer_syntax_uid)
    accepted = [
        context.transfer_syntax[0]
        for context in association.accepted_contexts
        if context.abstract_syntax == header.sop_class_uid
    ]
    if not accepted:
        raise RefusedError(f"It does not accept {what}.")
    dataset = pydicom.dcmread(path, force=True)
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
