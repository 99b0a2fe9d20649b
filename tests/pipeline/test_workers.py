"""A node on PostgreSQL and two `aiace-node worker`s, which these tests stop and kill in turn."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import pytest
from sqlalchemy import text

from aiace_node.store.tables import Job
from tests.node import BONE_RULE, PlanningSystem, RunningNode, associate, wait_until, write_settings
from tests.postgres import PASSWORD
from tests.synthetic import make_series

URGENT_RULE = 'model = "bone"\nsend_to = "tps"\nurgent = true\n[match]\nProtocolName = "urgent"\n'


class ExtraWorker:
    def __init__(self, config, log_path):
        self._log_path = log_path
        command = [sys.executable, "-m", "aiace_node", "worker", "--config", config]
        with log_path.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, process_group=0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.signal(signal.SIGKILL)
            self.process.wait()

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def name(self):
        return self.wait_for(r"worker (\S+) takes from")[1]

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log), explain=lambda: self.log)

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def pause(self):
        child = re.findall(r"as process (\d+)", self.log)[-1]
        self.signal(signal.SIGSTOP)
        wait_until(lambda: "State:\tT" in Path(f"/proc/{child}/status").read_text())


class StuckJob:
    """A series whose job hangs on opening its last image, so that no signal can come too late."""

    def __init__(self, node, workers):
        images = make_series(slices=3)
        self.uid = images[0].SeriesInstanceUID
        before = set(node.settings.data_dir.glob("spool/*/*/*"))
        with associate(node.port, images) as association:
            for image in images:
                association.send_c_store(image)
            self._path = max(set(node.settings.data_dir.glob("spool/*/*/*")) - before)
            self._kept = self._path.rename(self._path.with_suffix(".kept"))
            os.mkfifo(self._path)
        self.id = node.wait_for_state(self.uid, "segmenting").jobs[0].id
        (task,) = node.store.dbos.list_workflows(workflow_ids=[f"segment-{self.id}"])
        (self.worker,) = (worker for worker in workers if worker.name == task.executor_id)

    def mend(self):
        """A worker that hangs on it goes on once it has been stopped and continued."""
        self._kept.replace(self._path)


@pytest.fixture(scope="module")
def tps():
    with PlanningSystem() as system:
        yield system


@pytest.fixture(scope="module")
def site(tmp_path_factory, tps, postgres):
    folder = tmp_path_factory.mktemp("site")
    node = RunningNode(
        folder,
        tps,
        wait_for_web=False,
        database_url=postgres.new_database(),
        rules={"bone": BONE_RULE, "urgent": URGENT_RULE},
        extra="[workers]\nsegment_on_node = false\ntakeover_seconds = 3",
    )
    with ExitStack() as stack:
        workers = [stack.enter_context(ExtraWorker(node.config, folder / f"{n}.log")) for n in "ab"]
        for worker in workers:
            worker.wait_for("waiting for the node's data folder")
        assert not node.settings.data_dir.exists()
        stack.enter_context(node)
        for worker in workers:
            worker.wait_for("model bone is on")
        yield node, workers


def send(node, **attributes):
    node.send(images := make_series(slices=3, **attributes))
    return images[0].SeriesInstanceUID


def test_a_worker_that_was_only_paused_adds_no_second_result(site, tps):
    node, workers = site
    job = StuckJob(node, workers)
    job.worker.pause()
    job.mend()
    node.wait_for_state(job.uid, "done")
    job.worker.signal(signal.SIGCONT)
    job.worker.wait_for(f"job {job.id}: no longer wanted")
    (result,) = node.history(job.uid).results
    assert [s.SOPInstanceUID for s in tps.structure_sets(job.uid)] == [result.sop_instance_uid]
    assert list(node.settings.data_dir.glob("results/*/*")) == [node.store.path(result.path)]


def test_the_job_of_a_worker_that_is_killed_for_good_is_taken_over(site, tps, cli):
    node, workers = site
    job = StuckJob(node, workers)
    node.wait_for_state(send(node), "done")  # Meanwhile, by the other.
    job.worker.signal(signal.SIGKILL)
    job.worker.process.wait()
    job.mend()
    assert [job.attempts for job in node.wait_for_state(job.uid, "done").jobs] == [2]
    assert len(tps.structure_sets(job.uid)) == 1
    said = f"Worker {job.worker.name} has been silent"
    node.wait_until(lambda: said in cli("jobs", "events", "--config", node.config).out)
    listed = cli("jobs", "workers", "--config", node.config).out
    assert re.search(rf"{job.worker.name}\s+lost", listed) and re.search(r"main\s+idle", listed)


def test_a_worker_does_one_job_at_a_time_and_urgent_ones_first(site):
    node, workers = site
    job = StuckJob(node, [worker for worker in workers if worker.process.poll() is None])
    waiting = []
    for protocol in ("Head and neck", "Head and neck", "urgent"):
        waiting.append(send(node, ProtocolName=protocol))
        node.wait_for_state(waiting[-1], "queued")
    job.mend()
    job.worker.pause()
    job.worker.signal(signal.SIGCONT)
    expected = [job.uid, waiting[2], waiting[0], waiting[1]]
    jobs = [node.wait_for_state(uid, "done").jobs[0] for uid in expected]
    assert all(first.finished_at <= second.started_at for first, second in pairwise(jobs))


def test_a_task_whose_end_went_unrecorded_does_not_block_its_queue(site, tps):
    """What a full disk leaves behind: DBOS takes a delivery to be running, and starts no other."""
    node, _ = site
    node.wait_for_state(send(node), "done")
    with node.store.write() as session:
        dropped = "SET status = 'PENDING' WHERE workflow_uuid = 'deliver-1-1'"
        assert session.execute(text(f"UPDATE dbos.workflow_status {dropped}")).rowcount == 1
    tps.wait_for_structure_set(send(node))
    assert "task deliver-1-1 was dropped" in node.log


def test_work_goes_on_after_the_database_has_restarted(site, tps, postgres):
    node, _ = site
    postgres.stop()
    postgres.start()
    tps.wait_for_structure_set(send(node))


def test_a_series_that_hangs_every_worker_fails_and_blocks_nothing(site, tps):
    node, workers = site
    job = StuckJob(node, [worker for worker in workers if worker.process.poll() is None])
    with node.store.write() as session:
        session.get(Job, job.id).attempts = 4
    behind = send(node)
    settings = node.config.read_text()
    node.config.write_text(settings.replace("[workers]", "[workers]\njob_minutes = 0.01"))
    job.worker.wait_for("has run past workers.job_minutes")
    node.config.write_text(settings)
    assert "stopped 4 times" in node.wait_for_state(job.uid, "failed").series.reason
    tps.wait_for_structure_set(behind)


def test_no_log_has_the_password(site):
    node, workers = site
    assert all(PASSWORD not in each.log for each in (node, *workers))


def test_check_tries_the_database(tmp_path, postgres, cli):
    config = write_settings(tmp_path, database_url=postgres.new_database())
    assert re.search(r"ok +database.*on PostgreSQL \d", cli("check", "--config", config).out)
    config.write_text(config.read_text().replace(PASSWORD, "hidden"))
    said = cli("check", "--config", config).out
    assert re.search("FAILED +database.*authentication failed", said) and "hidden" not in said


def test_a_worker_needs_postgresql(tmp_path):
    command = [sys.executable, "-m", "aiace_node", "worker", "--config", write_settings(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 1 and "database_url: is required" in done.stderr
