"""docs/conformance.md, table by table, against the code and a real listener."""

import threading
from io import BytesIO
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom.uid import UID, AllTransferSyntaxes, CTImageStorage, ImplicitVRLittleEndian
from pynetdicom import AE, evt

from aiace_node.dicom import header, rtstruct_read, series
from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.geometry.structure import Code, Structure
from aiace_node.intake import scp, transfer
from aiace_node.pipeline import senders
from aiace_node.settings import Dicom
from aiace_node.tls import MutualTls
from tests.certificates import make_certificate
from tests.stepped_node import _shared_node, stepped  # noqa: F401
from tests.synthetic import make_series, write_series

STATEMENT = (Path(__file__).parents[1] / "docs" / "conformance.md").read_text()
VERIFY = [("1.2.840.10008.1.1", [ImplicitVRLittleEndian])]


def table(heading):
    """The rows of the first table under a heading."""
    text = STATEMENT.split(f"# {heading}\n")[1]
    lines = text[text.index("\n|") :].split("\n\n")[0].strip().splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


@pytest.fixture
def node(request):
    return request.getfixturevalue("stepped")


@pytest.fixture(scope="module")
def tls(tmp_path_factory, program):
    program("openssl")
    certificate, key = make_certificate(tmp_path_factory.mktemp("tls"), "node")
    return MutualTls(certificate=certificate, key=key, trusted=certificate)


def negotiate(node, contexts, calling="CT1"):
    ae = AE(calling)
    for context in contexts:
        ae.add_requested_context(*context)
    association = ae.associate("127.0.0.1", node.port)
    association.release()
    return association


def test_services(node):
    rows = table("Services")
    assert [name for name, *_ in rows] == [UID(uid).name for _, uid, *_ in rows]
    association = negotiate(node, [(uid, [ImplicitVRLittleEndian]) for _, uid, *_ in rows])
    accepted = [context.abstract_syntax for context in association.accepted_contexts]
    assert accepted == [uid for _, uid, receives, _ in rows if receives != "No"]
    sent = {name for name, *_, sends in rows[1:] if sends != "No"}
    assert sent == {name for name, _ in table("Proposed transfer syntaxes")}


def test_associations(node):
    acceptor = negotiate(node, VERIFY).acceptor
    assert [value for _, value in table("Associations")] == [
        Dicom().ae_title,
        str(Dicom().port),
        acceptor.primitive.application_context_name,
        acceptor.implementation_class_uid,
        acceptor.implementation_version_name,
        f"{acceptor.maximum_length:,}",
    ]


def test_rejections(node, tls, monkeypatch):
    answers = [negotiate(node, VERIFY, "STRANGER")]
    plain = node.node.settings
    node.node.settings = plain.model_copy(update={"dicom": Dicom(tls=tls)})
    answers.append(negotiate(node, VERIFY))
    node.node.settings = plain
    monkeypatch.setattr(node.listener, "slots", threading.Semaphore(0))
    answers.append(negotiate(node, VERIFY))
    for answer, (_, *stated) in zip(answers, table("Rejections"), strict=True):
        given = answer.acceptor.primitive
        assert [given.result, given.result_source, given.diagnostic] == [*map(int, stated)]


def test_limits_and_statuses():
    assert [int(value.replace(",", "")) for _, value, _ in table("Limits")] == [
        scp.MAX_ASSOCIATIONS,
        transfer.MAX_OBJECT_BYTES / 2**20,
        series.MAX_SLICES,
        header.MAX_SIDE_PIXELS,
        rtstruct_read.MAX_STRUCTURES,
        scp.REQUEST_SECONDS,
        scp.STALL_SECONDS,
        scp.IDLE_SECONDS,
        senders.CONNECT_SECONDS,
        senders.ANSWER_SECONDS,
    ]
    statuses = [int(status, 16) for status, _ in table("Statuses")]
    assert statuses == [scp.SUCCESS, scp.OUT_OF_RESOURCES, scp.CANNOT_UNDERSTAND]


def test_transfer_syntaxes_for_ct_and_their_order(node):
    stated = [uid for _, uid in table("Transfer syntaxes for CT")]
    others = [syntax for syntax in AllTransferSyntaxes if syntax not in stated]
    # Each context lacks the better syntaxes, and offers the rest worst first.
    offers = [[*others, *reversed(stated[skip:])] for skip in range(len(stated) + 1)]
    association = negotiate(node, [(CTImageStorage, offer) for offer in offers])
    assert [context.transfer_syntax[0] for context in association.accepted_contexts] == stated


def test_proposed_transfer_syntaxes(node):
    proposed = {}

    def note(event):
        for context in event.assoc.requestor.requested_contexts:
            names = proposed.setdefault(context.abstract_syntax.name, set())
            names.update(syntax.name for syntax in context.transfer_syntax)

    ae = AE("TPS")
    ae.add_supported_context(*VERIFY[0])
    server = ae.start_server(("127.0.0.1", 0), False, evt_handlers=[(evt.EVT_REQUESTED, note)])
    try:
        for kind in ("rtstruct", "seg"):
            node.set_destination("tps", port=server.server_address[1], format=kind, forward_ct=True)
            node.work(node.take(make_series(slices=3)).series.uid)
    finally:
        server.shutdown()
    stated = table("Proposed transfer syntaxes")
    assert proposed == {name: set(syntaxes.split("; ")) for name, syntaxes in stated}


def test_structure_set_attributes(tmp_path):
    write_series(tmp_path, slices=2, IssuerOfPatientID="Test", StudyDescription="Test")
    triangle = {0.0: [np.array([(1.0, 1), (9, 1), (1, 5)])]}
    structures = [
        Structure("A", triangle, code=Code("1", "FMA", "A"), description="Remark"),
        Structure("B", triangle, code=Code("1" * 17, "SCT", "B")),
    ]
    data = write_structure_set(
        read_folder(tmp_path), structures, model_name="m", model_version="1", predecessor_uid="1.2"
    )
    written = {element.keyword for element in pydicom.dcmread(BytesIO(data)).iterall()}
    assert written == {word for _, words in table("Structure set") for word in words.split(", ")}


def test_security(tls):
    (_, oldest), (_, suites) = table("Security")
    for context in (tls.server_context(), tls.client_context()):
        assert context.minimum_version.name == oldest.replace(".", "_")
        offered = {one["name"] for one in context.get_ciphers() if one["protocol"] != "TLSv1.3"}
        assert offered == set(suites.split(", "))
