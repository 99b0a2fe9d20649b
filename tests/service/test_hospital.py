"""One node as a hospital runs it: under systemd's protocol, on HTTPS, logging to a journal."""

import itertools
import json
import re
import shutil
import signal
import socket
import ssl
import threading
from contextlib import suppress
from multiprocessing import get_context
from unittest.mock import Mock

import httpx
import pytest

from aiace_node.client import ApiError, Client
from aiace_node.service import supervisor
from tests.certificates import make_certificate
from tests.node import PlanningSystem, RunningNode, send, wait_until
from tests.synthetic import make_series, to_bytes
from tests.web.shapes import box, change, decide, open_draft, redraw

PATIENT = {"PatientName": "Zebrawood", "PatientID": "QX-7731"}


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    """The socket's path, and the messages that systemd would have had."""
    path, messages = str(tmp_path_factory.mktemp("sd") / "notify"), []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
        link.bind(path)

        def listen():
            while message := link.recv(4096):
                messages.append(message.decode())

        (listener := threading.Thread(target=listen)).start()
        yield path, messages
        link.sendto(b"", path)
        listener.join()


@pytest.fixture(scope="module")
def node(tmp_path_factory, told, program):
    program("openssl")
    folder = tmp_path_factory.mktemp("hospital")
    make_certificate(folder, "authority", names=None)
    make_certificate(folder, "node", "authority")
    extra = '[http.tls]\ncertificate = "node.crt"\nkey = "node.key"\n[sources.drop]\nfolder = "in"'
    (folder / "node.log").touch()
    journal = (folder / "node.log").stat()
    with pytest.MonkeyPatch.context() as patch, PlanningSystem() as tps:
        patch.setenv("NOTIFY_SOCKET", told[0])
        patch.setenv("JOURNAL_STREAM", f"{journal.st_dev}:{journal.st_ino}")
        patch.setenv("SUDO_USER", "physicist")
        with RunningNode(folder, tps, extra=extra, wait_for_web=False) as node:
            node.tps, node.url = tps, node.url.replace("http", "https")
            node.trust = ssl.create_default_context(cafile=folder / "authority.crt")
            node.wait_until(lambda: any("READY=1" in message for message in told[1]))
            yield node


def is_healthy(node):
    return httpx.get(f"{node.url}/healthz", verify=node.trust).is_success


def test_ready_means_that_every_part_is_at_work(node, told):
    assert is_healthy(node)
    assert told[1][0] == "STATUS=Waiting for: receiver, worker, web"


def test_https_only_with_a_secure_cookie_and_silent_clients_stop_nobody(node):
    address = "127.0.0.1", node.settings.http.port
    with pytest.raises(httpx.TransportError):
        httpx.get(f"{node.url}/healthz".replace("https", "http"))
    with socket.create_connection(address), httpx.Client(verify=node.trust) as client:
        body, headers = {"token": node.token()}, {"X-AIACE-Session": "main"}
        answer = client.post(f"{node.url}/api/v1/session", json=body, headers=headers)
    assert "Secure" in answer.headers["set-cookie"]


def test_a_renewed_certificate_is_served_without_a_restart(node, cli):
    folder = node.config.parent
    certificate, key = make_certificate(folder, "renewed", "authority", days=9)
    shutil.copyfile(certificate, folder / "node.crt")
    assert is_healthy(node)  # The key is still the old one.
    shutil.copyfile(key, folder / "node.key")
    assert ssl.get_server_certificate(("127.0.0.1", node.settings.http.port)) == (
        certificate.read_text()
    )
    said = cli("check", "--config", node.config).out
    assert re.search("WARNING +http.tls: .* expires on", said)
    assert re.search("ok +dicom: .*\nok +http: https://", said)
    assert f"the browser app is at https://127.0.0.1:{node.settings.http.port}" in node.log


def test_endless_headers_are_refused(node):
    bare = socket.create_connection(("127.0.0.1", node.settings.http.port), timeout=60)
    with node.trust.wrap_socket(bare, server_hostname="127.0.0.1") as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nX: " + b"x" * 2**16)
        assert b"over the limit" in connection.recv(1000)


def test_the_trail_says_who_did_what(node, cli):
    node.send(images := make_series(slices=4, **PATIENT))
    uid = images[0].SeriesInstanceUID
    node.wait_for_state(uid, "done")
    with Client(node.url, node.token("Doctor", "editor"), tls=node.trust) as api:
        for index in range(4):
            api.call("GET", f"/series/{uid}/slices/{index}")
        draft = open_draft(api, uid)
        change(api, draft, redraw("Bone", 6, box(20, 15, 34, 27, 6)))
        decide(api, draft, "accept")
        api.call("GET", f"/results/{draft['result_id']}")
    sent = [node.tps.wait_for_structure_set(uid, number).SOPInstanceUID for number in (1, 2)]
    node.wait_for_state(uid, "done")
    cli("jobs", "discard", uid, "--reason", "Not Zebrawood's", "--config", node.config)

    def trail(*filters):
        lines = cli("audit", "--json", *filters, "--config", node.config).out.splitlines()
        return [json.loads(line) for line in lines]

    wait_until(lambda: trail("--action", "downloaded"))
    entries = trail("--patient", "qx-7731")
    assert sorted(
        (e["who"], e["action"], e["detail"].split(", by ")[0]) for e in entries
    ) == sorted(
        [
            ("scanner", "received", "4 CT images, 4 of them new"),
            *(("node", "sent", f"RT Structure Set {one} to tps") for one in sent),
            ("Doctor", "viewed", "Images"),
            ("Doctor", "viewed", "Contours"),
            ("Doctor", "edited", "Contours"),
            ("Doctor", "accepted", ""),
            ("Doctor", "downloaded", f"RS.{sent[1]}.dcm"),
            ("physicist", "discarded", ""),
        ]
    )
    assert trail("--series", uid[-12:]) == entries
    assert (
        trail("--since", entries[0]["time"][:10], "--until", "9999-12-31", "--series", uid)
        == entries
    )
    assert trail("--until", "2000-01-01") == trail("--series", "%") == []
    assert re.search(
        "physicist +granted +editor token for Doctor", cli("audit", "--config", node.config).out
    )


def test_sighup_stops_nothing_and_the_watchdog_waits_for_a_dead_child(node, told):
    messages = told[1]
    receiver, web = node.pid("receiver"), node.pid("web")
    node.process.send_signal(signal.SIGHUP)
    messages.clear()
    node.kill("worker")
    node.wait_until(lambda: "STATUS=Waiting for: worker" in messages)
    node.wait_until(lambda: "WATCHDOG=1" in messages[-1])
    assert (node.pid("receiver"), node.pid("web")) == (receiver, web) and is_healthy(node)


def test_a_child_that_stops_beating_is_not_vouched_for_and_then_killed(monkeypatch):
    clock = Mock(monotonic=itertools.count().__next__)
    monkeypatch.setattr(supervisor, "time", clock)
    process = get_context("spawn").Process(target=signal.pause)
    process.start()
    try:
        child = supervisor._Child("web", process)
        for _ in range(1000):  # Starting may take long.
            child.take_pulse()
        assert not child.is_at_work
        for _ in range(1000):
            child.beats.value += 1
            child.take_pulse()
        clock.monotonic = itertools.count(2000, 1e-5).__next__
        for _ in range(1000):  # Looking often makes no time pass.
            child.take_pulse()
        assert child.is_at_work
        clock.monotonic = itertools.count(2001).__next__
        for _ in range(100):
            child.take_pulse()
        assert not child.is_at_work and process.is_alive()
        for _ in range(600):
            child.take_pulse()
        process.join(60)
        assert process.exitcode == -signal.SIGKILL
    finally:
        process.kill()


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_the_log_names_no_patient_whatever_goes_wrong(node, told):
    def scan(**attributes):
        return make_series(slices=3, **PATIENT | attributes)

    mixed, unmatched, damaged, refused, filed = (scan() for _ in range(5))
    mixed[1].PatientID, damaged[2].SOPInstanceUID = "QX-7732", "Zebrawood"
    for image in unmatched:
        image.ProtocolName = "For Zebrawood"
    node.tps.answer = lambda _: 0xA700
    for images in (mixed, unmatched, damaged, refused):
        send(node.port, images)
    for number, image in enumerate(filed):
        data = to_bytes(image).replace(b"ORIGINAL", b"\xff" * 8)
        (node.config.parent / "in" / f"Zebrawood QX-7731 {number}.dcm").write_bytes(data)
    for images, state in [(mixed, "held"), (unmatched, "unmatched"), (damaged, "held")]:
        node.wait_for_state(images[0].SeriesInstanceUID, state)
    node.wait_for_state(filed[0].SeriesInstanceUID, "sending")
    node.wait_until(lambda: "at tps failed" in node.log)
    uid = refused[0].SeriesInstanceUID
    node.wait_for_state(uid, "sending")
    with Client(node.url, node.token(), tls=node.trust) as api:
        assert api.call("GET", "/series?search=Zebrawood")
        for method, path in [("GET", "/series/Zebrawood"), ("POST", f"/series/{uid}/release")]:
            with suppress(ApiError):
                api.call(method, path, {"reason": "Zebrawood QX-7731"})
    assert node.stop() == 0
    node.wait_until(lambda: told[1][-1].startswith("STOPPING=1"))
    assert not re.search("(?i)zebrawood|QX-773", node.log)
    assert re.search(r"(?m)^<4>receiver: held: series [\d.]+$", node.log)
    assert all(re.match("<[2-6]>", line) for line in node.log.splitlines())
    data_dir = node.settings.data_dir
    assert not [path for path in (data_dir, *data_dir.rglob("*")) if path.stat().st_mode & 0o077]
