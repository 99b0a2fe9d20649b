"""Writing files so that they survive a power cut."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path


def require_room(folder: Path, reserve_gb: float) -> None:
    """What is left is for the database and for results, so that accepted work can finish."""
    if shutil.disk_usage(folder).free < reserve_gb * 1e9:
        raise OSError(errno.ENOSPC, "its disk is nearly full")


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def write_new(path: Path, data: bytes) -> None:
    """Never overwrites. A crash can leave part of the file, but no other failure does."""
    _write(path, "xb", data)
    sync(path.parent)


def publish(path: Path, data: bytes) -> None:
    """For folders that others watch: the file appears whole, to all who may read the folder."""
    partial = path.with_name(f".{path.stem}.part")
    _write(partial, "wb", data)
    with suppress(OSError):  # A share may have no modes to set.
        partial.chmod(path.parent.stat().st_mode & 0o664)
    partial.replace(path)
    sync(path.parent)


def _write(path: Path, mode: str, data: bytes) -> None:
    file = path.open(mode)
    try:
        with file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        path.unlink()
        raise


def sync(path: Path) -> None:
    """A file's bytes, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
