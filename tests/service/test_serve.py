"""`aiace-node serve` as real processes, which these tests kill."""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest
from sqlalchemy import select

from aiace_node.settings import load_settings
from aiace_node.store.qa import QaReturn
from tests.node import (
    BONE_RULE,
    PlanningSystem,
    RunningNode,
    associate,
    referenced_series,
    write_settings,
)
from tests.synthetic import make_series, write_series


@pytest.fixture(scope="module")
def tps():
    with PlanningSystem() as system:
        yield system


@pytest.fixture(scope="module")
def pacs():
    with PlanningSystem() as system:
        yield system


@pytest.fixture(scope="module")
def node(tmp_path_factory, tps, pacs):
    both = 'model = "bone"\nsend_to = ["pacs", "tps"]\n[match]\nProtocolName = "both"\n'
    extra = f"""
        [sources.drop]
        folder = "drop"
        [destinations.pacs]
        ae_title = "PACS"
        host = "127.0.0.1"
        port = {pacs.port}
    """
    options = {"rules": {"bone": BONE_RULE, "both": both}, "extra": extra, "wait_for_web": False}
    with RunningNode(tmp_path_factory.mktemp("node"), tps, **options) as running:
        yield running


def assert_one_whole_result(node, tps, images):
    uid = images[0].SeriesInstanceUID
    past = node.wait_for_state(uid, "done")
    (result,) = past.results
    (arrived,) = tps.structure_sets(uid)
    listed = referenced_series(arrived).ContourImageSequence
    assert arrived.SOPInstanceUID == result.sop_instance_uid
    assert {i.ReferencedSOPInstanceUID for i in listed} == {i.SOPInstanceUID for i in images}
    return past


def is_healthy(node):
    try:
        return httpx.get(f"{node.url}/healthz").is_success
    except httpx.TransportError:
        return False


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_kill_9_while_receiving_loses_nothing_acknowledged(node, tps):
    images = make_series()
    with associate(node.port, images) as association:
        for image in images[:12]:
            assert association.send_c_store(image).Status == 0
        children = [node.pid(role) for role in ("receiver", "worker", "web")]
        node.kill()
        association.abort()
    node.wait_until(lambda: not any(map(is_running, children)))
    node.start()
    assert node.wait_for_state(images[0].SeriesInstanceUID, "held").series.image_count == 12
    node.send(images[12:])
    assert_one_whole_result(node, tps, images)


def test_kill_9_while_segmenting_resumes_the_job(node, tps):
    images = make_series()
    uid = images[0].SeriesInstanceUID
    before = set(node.settings.data_dir.glob("spool/*/*/*"))
    with associate(node.port, images) as association:
        for image in images:
            association.send_c_store(image)
        # The job will hang on reading this image, so that the kill cannot come too late.
        path = max(set(node.settings.data_dir.glob("spool/*/*/*")) - before)
        kept = path.rename(path.with_suffix(".kept"))
        os.mkfifo(path)
    node.wait_for_state(uid, "segmenting")
    node.kill()
    kept.replace(path)
    node.start()
    assert [job.attempts for job in assert_one_whole_result(node, tps, images).jobs] == [2]


def test_kill_9_while_sending_sends_the_same_object_again(node, tps, monkeypatch):
    offered = []

    def kill_at_first_sight(dataset):
        offered.append(dataset)
        if len(offered) > 1:
            return 0
        node.kill()
        return 0xA700

    monkeypatch.setattr(tps, "answer", kill_at_first_sight)
    node.send(images := make_series())
    node.wait_until(lambda: node.process.poll() is not None)
    node.kill()
    node.start()
    assert_one_whole_result(node, tps, images)
    assert offered == 2 * tps.structure_sets(images[0].SeriesInstanceUID)


def test_a_stalled_destination_delays_no_other_and_is_tried_again(node, tps, pacs, monkeypatch):
    wake = threading.Event()
    statuses = [0xA700, 0, 0]
    monkeypatch.setattr(pacs, "answer", lambda _: wake.wait(100) and statuses.pop(0))
    scans = [make_series(slices=3, ProtocolName="both") for _ in range(2)]
    for images in scans:
        node.send(images)
        tps.wait_for_structure_set(images[0].SeriesInstanceUID)
    assert pacs.received == []
    wake.set()
    for images in scans:
        assert_one_whole_result(node, pacs, images)


def test_a_watched_folder_feeds_the_same_path(node, tps):
    write_series(node.config.parent / "drop" / "ct", images := make_series(slices=5))
    assert assert_one_whole_result(node, tps, images).series.source == "drop"


def test_a_structure_set_sent_back_reaches_qa(node, tps):
    node.send(images := make_series(slices=5))
    adjusted = tps.wait_for_structure_set(images[0].SeriesInstanceUID)
    adjusted.ApprovalStatus = "APPROVED"
    node.send([adjusted], calling="TPS")

    def paired():
        with node.store.read() as session:
            return session.scalar(select(QaReturn).where(QaReturn.state == "paired"))

    assert node.wait_until(paired).series_uid == images[0].SeriesInstanceUID


def test_a_second_node_on_the_same_data_is_refused(node):
    command = [sys.executable, "-m", "aiace_node", "serve", "--config", node.config]
    second = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert second.returncode == 1 and "another node is using" in second.stderr


def test_a_child_that_dies_is_restarted(node, tps):
    node.wait_until(lambda: is_healthy(node))
    worker, web = node.pid("worker"), node.pid("web")
    assert os.getpriority(os.PRIO_PROCESS, worker) > os.getpriority(os.PRIO_PROCESS, web)
    receiver = node.pid("receiver")
    node.kill("receiver")
    node.wait_until(lambda: node.pid("receiver") != receiver and is_healthy(node))
    node.send(images := make_series(slices=3))
    assert_one_whole_result(node, tps, images)
    assert (node.pid("worker"), node.pid("web")) == (worker, web)


def test_sigterm_lets_a_sender_finish_and_the_log_names_no_patient(node):
    images = make_series(slices=3)
    with associate(node.port, images) as association:
        node.wait_until(lambda: is_healthy(node))
        node.process.terminate()
        node.wait_until(lambda: not is_healthy(node))
        assert [association.send_c_store(image).Status for image in images] == [0, 0, 0]
    assert node.process.wait(60) == 0
    assert node.history(images[0].SeriesInstanceUID).series.image_count == 3
    assert "phantom" not in node.log.lower()
    assert "Traceback" not in node.log


def test_a_port_in_use_stops_the_node_and_is_named(tmp_path):
    config = write_settings(tmp_path)
    with socket.create_server(("127.0.0.1", load_settings(config).dicom.port)):
        command = [sys.executable, "-m", "aiace_node", "serve", "--config", config]
        done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 1 and "dicom.port: cannot listen" in done.stderr
