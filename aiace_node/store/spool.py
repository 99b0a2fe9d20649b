"""Writing files so that they survive a power cut."""

import os
from contextlib import suppress
from pathlib import Path


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def write_new(path: Path, data: bytes) -> None:
    """Never overwrites. A crash can leave part of the file, but no other failure does."""
    _write(path, "xb", data)
    _sync_folder(path.parent)


def publish(path: Path, data: bytes) -> None:
    """For folders that others watch: the file appears whole, to all who may read the folder."""
    partial = path.with_name(f".{path.stem}.part")
    _write(partial, "wb", data)
    with suppress(OSError):  # A share may have no modes to set.
        partial.chmod(path.parent.stat().st_mode & 0o664)
    partial.replace(path)
    _sync_folder(path.parent)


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


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
