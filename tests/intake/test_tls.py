"""DICOM over TLS, in and out, against DCMTK."""

import socket
import ssl
import struct
import subprocess
from contextlib import ExitStack

import numpy as np
import pydicom
import pytest
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian

from aiace_node.dicom.pixels import load_image
from aiace_node.intake import scp
from aiace_node.pipeline.senders import associate
from aiace_node.settings import Destination, Source
from aiace_node.store.ct import load_ct
from aiace_node.tls import MutualTls
from tests.certificates import make_certificate
from tests.node import referenced_series
from tests.programs import free_port, serving
from tests.synthetic import make_series, phantom, write_series


@pytest.fixture(scope="module")
def keys(tmp_path_factory, program):
    program("openssl")
    folder = tmp_path_factory.mktemp("keys")
    make_certificate(folder, "authority", names=None)
    make_certificate(folder, "stranger")
    for name in ("node", "tps"):
        make_certificate(folder, name, "authority")
    make_certificate(folder, "ct1", "authority", names=None)
    return folder


def pair(keys, name, trusted="authority"):
    files = {"certificate": f"{name}.crt", "key": f"{name}.key", "trusted": f"{trusted}.crt"}
    return MutualTls(**{key: keys / file for key, file in files.items()})


def secure(stepped, tls, /, **source):
    settings = stepped.node.settings
    update = {
        "dicom": settings.dicom.model_copy(update={"tls": tls}),
        "sources": {"scanner": Source(ae_title="CT1", host="127.0.0.1", **source)},
    }
    stepped.node.settings = settings.model_copy(update=update)


def tls_options(keys, name, trusted="authority"):
    return ["+tls", keys / f"{name}.key", keys / f"{name}.crt", "+cf", keys / f"{trusted}.crt"]


@pytest.fixture
def call(stepped, keys, program):
    """`call("echoscu", *options)` as the scanner; whether it succeeded."""
    secure(stepped, pair(keys, "node"))

    def call(tool, *options, files=()):
        address = ["-aet", "CT1", "127.0.0.1", str(stepped.port)]
        done = subprocess.run([program(tool), *options, *address, *files], capture_output=True)
        return done.returncode == 0

    return call


def test_a_series_comes_in_whole(stepped, keys, call, tmp_path):
    voxels = phantom(4, 256, 300)  # Each image spans many TLS records.
    images = make_series(voxels)
    assert call("storescu", *tls_options(keys, "ct1"), files=write_series(tmp_path, images))
    uid = images[0].SeriesInstanceUID
    assert stepped.judge(uid).series.state == "queued"
    assert np.array_equal(load_image(load_ct(stepped.store, uid)[0]).voxels, voxels)


def test_a_caller_needs_a_trusted_certificate(keys, call, caplog):
    assert not call("echoscu")
    assert not call("echoscu", "+tla", "+cf", keys / "authority.crt")
    assert not call("echoscu", *tls_options(keys, "stranger"))
    assert call("echoscu", *tls_options(keys, "ct1"))
    for cause in ("it must use TLS", "did not return a certificate", "self-signed certificate"):
        assert cause in caplog.text


def test_a_source_can_be_let_off_tls_or_tied_to_one_name(stepped, keys, call):
    secure(stepped, pair(keys, "node"), tls=False)
    assert call("echoscu")
    secure(stepped, pair(keys, "node"), certificate_name="CT1")
    assert call("echoscu", *tls_options(keys, "ct1"))
    assert not call("echoscu", *tls_options(keys, "tps"))


def test_trusting_a_peers_own_certificate_takes_no_restart(stepped, keys, call):
    (keys / "peers.crt").symlink_to("ct1.crt")
    secure(stepped, pair(keys, "node", trusted="peers"))
    assert call("echoscu", *tls_options(keys, "ct1"))
    assert not call("echoscu", *tls_options(keys, "stranger"))
    (keys / "peers.crt").unlink()
    (keys / "peers.crt").symlink_to("stranger.crt")
    assert call("echoscu", *tls_options(keys, "stranger"))
    assert not call("echoscu", *tls_options(keys, "ct1"))


@pytest.mark.parametrize("how", ["silent", "half a hello", "silent after the handshake"])
def test_silent_clients_do_not_stop_the_next_sender(stepped, keys, call, how, monkeypatch):
    monkeypatch.setattr(scp, "REQUEST_SECONDS", 600)  # The sender must not outwait them.
    with ExitStack() as probes:
        for _ in range(scp.MAX_ASSOCIATIONS + 1):
            probe = probes.enter_context(socket.create_connection(("127.0.0.1", stepped.port)))
            if how == "half a hello":
                probe.sendall(b"\x16\x03\x01\x02\x00\x01")
            elif how != "silent":
                context = pair(keys, "ct1").client_context()
                probes.enter_context(context.wrap_socket(probe, server_hostname="127.0.0.1"))
        assert call("echoscu", *tls_options(keys, "ct1"))


def test_a_handshake_that_stalls_is_closed(stepped, call, monkeypatch):
    monkeypatch.setattr(scp, "REQUEST_SECONDS", 0.2)
    with socket.create_connection(("127.0.0.1", stepped.port), timeout=60) as probe:
        probe.sendall(b"\x16\x03\x01\x02\x00\x01")
        assert probe.recv(1) == b""


def test_a_stall_inside_a_pdu_holds_its_series_and_nobody_else(stepped, keys, call, monkeypatch):
    monkeypatch.setattr(scp, "STALL_SECONDS", 1)
    images = make_series(slices=3)
    node = Destination(ae_title="AIACE", host="127.0.0.1", port=stepped.port)
    contexts = [(CTImageStorage, ExplicitVRLittleEndian)]
    association = associate(node, "CT1", contexts, pair(keys, "ct1"))
    assert [association.send_c_store(image).Status for image in images] == [0, 0, 0]
    connection = association.dul.socket.socket
    assert isinstance(connection, ssl.SSLSocket)
    connection.sendall(struct.pack(">BxI", 4, 5000) + bytes(100))
    assert call("echoscu", *tls_options(keys, "ct1"))
    assert stepped.judge(images[0].SeriesInstanceUID).series.state == "held"
    association.abort()


@pytest.fixture
def deliver_to(stepped, keys, program, tmp_path):
    """One try at a storescp with these options; gives the series' history."""
    secure(stepped, pair(keys, "node"))

    def deliver_to(options, **destination):
        port = free_port()
        with serving([program("storescp"), *options, "-od", tmp_path, str(port)], port):
            stepped.set_destination("tps", port=port, **destination)
            return stepped.work(stepped.take(make_series(slices=3)).series.uid)

    return deliver_to


def test_a_result_goes_out_with_our_certificate(keys, deliver_to, tmp_path):
    past = deliver_to([*tls_options(keys, "tps"), "--require-peer-cert"], forward_ct=True)
    assert past.series.state == "done", past.series.reason
    (path,) = tmp_path.glob("RS.*")
    assert referenced_series(pydicom.dcmread(path)).SeriesInstanceUID == past.series.uid
    assert len(list(tmp_path.glob("CT.*"))) == 3


def test_a_destination_is_known_by_another_name_if_the_settings_say_so(keys, deliver_to):
    assert deliver_to(tls_options(keys, "ct1"), certificate_name="ct1").series.state == "done"


@pytest.mark.parametrize(
    ("own", "trusted", "cause"),
    [
        ("stranger", "authority", "self-signed certificate"),
        ("ct1", "authority", "not valid for '127.0.0.1'"),
        ("tps", "stranger", "unknown ca"),
        (None, None, "fails TLS"),
    ],
    ids=["untrusted", "another name", "it distrusts us", "plain DICOM"],
)
def test_nothing_leaves_unless_both_ends_are_known(keys, deliver_to, tmp_path, own, trusted, cause):
    past = deliver_to(tls_options(keys, own, trusted) if own else ["--acse-timeout", "1"])
    assert past.series.state == "sending" and cause in past.series.reason
    assert not list(tmp_path.iterdir())
