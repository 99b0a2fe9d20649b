"""Faults of the machine at the worst moment: a full disk, a lost commit, a second worker."""

import errno
import threading
from contextlib import contextmanager
from unittest.mock import Mock

import pytest
from sqlalchemy.exc import OperationalError

from aiace_node.intake.completion import judge_quiet_series, restart_quiet_times
from aiace_node.intake.transfer import Transfer
from aiace_node.pipeline import segment as segmenting
from aiace_node.pipeline.oversight import Overseer, UnfitError
from aiace_node.store import patience, spool
from tests.node import associate
from tests.synthetic import make_series, to_bytes

pytestmark = pytest.mark.on_both_databases


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(patience, "FIRST_WAIT_SECONDS", 0.001)


def spoil_next_write(monkeypatch, store, *, commits):
    """The next transaction raises, having committed or not."""
    write = store.write

    @contextmanager
    def spoiled():
        monkeypatch.setattr(store, "write", write)
        if commits:
            with write() as session:
                yield session
        raise OperationalError(None, None, OSError("the connection was lost"))

    monkeypatch.setattr(store, "write", spoiled)


def before_loading(monkeypatch, action):
    """Once, in the middle of the next job."""
    load_image = segmenting.load_image

    def interrupted(ct):
        monkeypatch.setattr(segmenting, "load_image", load_image)
        action()
        return load_image(ct)

    monkeypatch.setattr(segmenting, "load_image", interrupted)


def test_a_job_waits_for_room_on_the_disk(stepped, monkeypatch):
    stepped.set_destination("tps", holes="nested")
    uid = stepped.take(make_series(slices=3)).series.uid
    write_new, has_room = spool.write_new, [True, False, True, True]

    def write_if_there_is_room(path, data):
        if not has_room.pop(0):
            raise OSError(errno.ENOSPC, "No space left on device")
        write_new(path, data)

    monkeypatch.setattr(spool, "write_new", write_if_there_is_room)
    past = stepped.work(uid)
    assert (past.series.state, past.jobs[0].attempts, has_room) == ("done", 1, [])


@pytest.mark.parametrize("commits", [False, True])
def test_a_result_survives_an_error_in_recording_it(stepped, monkeypatch, commits):
    uid = stepped.take(make_series(slices=3)).series.uid
    before_loading(
        monkeypatch, lambda: spoil_next_write(monkeypatch, stepped.store, commits=commits)
    )
    past = stepped.work(uid)
    assert (past.series.state, len(past.results)) == ("done", 1)


def test_a_worker_that_was_given_up_cannot_fail_its_successors_job(stepped, monkeypatch):
    past = stepped.take(make_series(slices=3))

    def be_replaced_and_fail():
        segmenting._begin(stepped.node, past.jobs[0].id)
        raise OSError(errno.ESTALE, "Stale file handle")

    before_loading(monkeypatch, be_replaced_and_fail)
    assert stepped.segment(past.series.uid).series.state == "segmenting"
    assert stepped.work(past.series.uid).series.state == "done"


def test_a_worker_whose_share_has_gone_stops_and_fails_no_job(stepped, monkeypatch):
    def restart(_seconds):
        with pytest.raises(UnfitError, match="the data folder has gone"):
            Overseer(stepped.node, "main", {})._require_fitness()
        raise SystemExit

    uid = stepped.take(make_series(slices=3)).series.uid
    folder, away = stepped.store.data_dir, stepped.store.data_dir.with_name("away")
    before_loading(monkeypatch, lambda: folder.rename(away))
    monkeypatch.setattr(segmenting, "time", Mock(sleep=restart))
    with pytest.raises(SystemExit):
        stepped.segment(uid)
    monkeypatch.undo()
    away.rename(folder)
    assert stepped.work(uid).series.state == "done"


def test_workers_on_one_gpu_take_turns_and_others_do_not(stepped, monkeypatch):
    def gets_a_turn(gpu):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpu)
        turn, got = segmenting._turn_on(stepped.node, "NVIDIA L4 (float16)"), threading.Event()

        def take():
            with turn:
                got.set()

        threading.Thread(target=take).start()
        return got

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with segmenting._turn_on(stepped.node, "NVIDIA L4 (float16)"):
        same, other = gets_a_turn("0"), gets_a_turn("1")
        assert other.wait(20) and not same.wait(0.05)
    assert same.wait(20)


def test_images_survive_a_commit_whose_answer_is_lost(stepped, monkeypatch):
    before = stepped.spooled()
    transfer = stepped.transfer(images := make_series(slices=3))
    spoil_next_write(monkeypatch, stepped.store, commits=True)
    transfer.close_patiently()
    assert len(stepped.spooled() - before) == 3
    assert stepped.judge(images[0].SeriesInstanceUID).series.state == "queued"


def test_a_release_is_not_answered_until_it_is_on_record(stepped, monkeypatch):
    with associate(stepped.port, images := make_series(slices=3)) as association:
        assert [association.send_c_store(image).Status for image in images] == [0, 0, 0]
        spoil_next_write(monkeypatch, stepped.store, commits=False)
    assert not association.is_released
    assert stepped.judge(images[0].SeriesInstanceUID).series.state == "queued"


def test_a_series_is_not_whole_while_its_refused_images_cannot_be_recorded(stepped, monkeypatch):
    images = make_series(slices=6)
    uid = images[0].SeriesInstanceUID
    stepped.transfer(images[:3]).close()
    rest = stepped.transfer([])
    spoil_next_write(monkeypatch, stepped.store, commits=False)
    with pytest.raises(OperationalError):
        rest.receive(to_bytes(images[3]))
    rest.lose(to_bytes(images[3]), "An image was refused.")
    dicom = stepped.node.settings.dicom.model_copy(update={"quiet_seconds": 60})
    stepped.node.settings = stepped.node.settings.model_copy(update={"dicom": dicom})
    judge_quiet_series(stepped.node)
    assert stepped.history(uid).jobs == []
    rest.close()
    assert stepped.judge(uid).series.state == "held"


def test_time_in_which_the_node_was_down_is_not_quiet_time(stepped):
    images = make_series(slices=6)
    stepped.transfer(images[:3]).close()
    dicom = stepped.node.settings.dicom.model_copy(update={"quiet_seconds": 60})
    stepped.node.settings = stepped.node.settings.model_copy(update={"dicom": dicom})
    restart_quiet_times(stepped.node)
    judge_quiet_series(stepped.node)
    past = stepped.take(images[3:])
    assert (past.series.image_count, len(past.jobs)) == (6, 1)


def test_a_sender_that_repeats_only_the_image_whose_answer_it_lost_ends_the_hold(stepped):
    images = make_series(slices=4)
    assert stepped.take(images, fault="The connection dropped.").series.state == "held"
    assert stepped.take(images[-1:]).series.state == "queued"


def test_a_transfer_that_was_made_up_for_before_a_crash_holds_nothing_after_it(stepped):
    images = make_series(slices=4)
    stepped.transfer(images[:2])
    stepped.transfer(images).close()
    Transfer.recover_all(stepped.store)
    assert stepped.judge(images[0].SeriesInstanceUID).series.state == "queued"
