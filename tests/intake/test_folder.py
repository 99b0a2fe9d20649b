import threading

import pytest

from aiace_node.intake.completion import judge_quiet_series
from aiace_node.intake.folder import STUCK_SECONDS, WatchedFolder
from aiace_node.intake.transfer import Sender, Transfer
from aiace_node.store import spool
from tests.synthetic import make_series, write_series


@pytest.fixture
def scan(stepped, tmp_path):
    """`scan(10)` scans a few times, from second 10 of the folder's clock on."""
    watched = WatchedFolder(stepped.store, tmp_path, Sender("drop", 0), threading.Event())

    def run(from_s):
        for step_s in (0, 1, 2):
            watched.scan(from_s + step_s)
        judge_quiet_series(stepped.node)

    return run


@pytest.fixture
def images():
    return make_series(slices=5)


def state(stepped, images):
    series = stepped.history(images[0].SeriesInstanceUID).series
    return series.state, series.image_count


def test_files_are_taken_from_subfolders_and_removed(stepped, scan, images, tmp_path):
    write_series(tmp_path / "patient" / "ct", images)
    scan(0)
    assert state(stepped, images) == ("queued", 5)
    assert not list(tmp_path.iterdir())


def test_other_files_stay_and_hold_nothing(stepped, scan, images, tmp_path):
    write_series(tmp_path, images)
    others = {"Thumbs.db": b"\xd0\xcf" * 200, "done.txt": b"", ".hidden.dcm": b"", "x.txt": b"Hi"}
    for name, data in others.items():
        (tmp_path / name).write_bytes(data)
    scan(0)
    assert state(stepped, images) == ("queued", 5)
    assert {path.name for path in tmp_path.iterdir()} == set(others)


@pytest.mark.parametrize("size", [0, 200, 3000])
def test_a_half_copied_file_is_waited_for(stepped, scan, images, tmp_path, size):
    last = write_series(tmp_path, images)[-1]
    whole = last.read_bytes()
    last.write_bytes(whole[:size])
    scan(0)
    assert state(stepped, images)[0] == "receiving"
    last.write_bytes(whole)
    scan(10)
    assert state(stepped, images) == ("queued", 5)


def test_a_copy_that_never_finishes_holds_its_series(stepped, scan, images, tmp_path):
    last = write_series(tmp_path, images)[-1]
    whole = last.read_bytes()
    last.write_bytes(whole[:3000])
    scan(0)
    scan(STUCK_SECONDS)
    assert state(stepped, images) == ("held", 4)
    assert "'0004.dcm' was left" in stepped.history(images[0].SeriesInstanceUID).series.reason
    assert list(tmp_path.iterdir()) == [last]
    last.write_bytes(whole)
    scan(100)
    assert state(stepped, images) == ("queued", 5)


def test_a_file_that_cannot_be_stored_stays(stepped, scan, images, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    paths = write_series(tmp_path, images)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(spool, "write_new", fail)
        scan(0)
    assert all(path.exists() for path in paths)
    scan(10)
    assert state(stepped, images) == ("queued", 5)


def test_after_a_crash_the_folder_mends_the_series_by_itself(stepped, scan, images, tmp_path):
    write_series(tmp_path, images)
    crashed = WatchedFolder(stepped.store, tmp_path, Sender("drop", 0), threading.Event())
    crashed.scan(0)
    crashed.scan(1)
    Transfer.recover_all(stepped.store)
    scan(0)
    assert state(stepped, images) == ("queued", 5)


def test_a_share_that_goes_away_does_not_end_the_transfer(stepped, scan, images, tmp_path):
    last = write_series(tmp_path, images)[-1]
    whole = last.read_bytes()
    last.write_bytes(whole[:3000])
    scan(0)
    away = tmp_path.rename(tmp_path.with_name("away"))
    with pytest.raises(FileNotFoundError):
        scan(5)
    assert state(stepped, images)[0] == "receiving"
    away.rename(tmp_path)
    last.write_bytes(whole)
    scan(10)
    assert state(stepped, images) == ("queued", 5)
