"""How the processes of one node find each other: locks and a bell in the data folder.

The kernel drops a lock when its process dies, however it dies, so none of this goes stale.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def exclusive(data_dir: Path, name: str, *, wait: bool = True) -> Iterator[None]:
    """Hold the lock `name`. Without `wait`, raises BlockingIOError if another process has it."""
    with _run_file(data_dir, f"{name}.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


@contextmanager
def shared(data_dir: Path, name: str) -> Iterator[None]:
    """Hold the lock `name` together with others, so that nobody has it exclusively."""
    with _run_file(data_dir, f"{name}.lock").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


@contextmanager
def ready(data_dir: Path, role: str) -> Iterator[None]:
    """Say that `role` is at work, for as long as the block runs."""
    with exclusive(data_dir, f"{role}-ready"):
        yield


def is_ready(data_dir: Path, role: str) -> bool:
    with _run_file(data_dir, f"{role}-ready.lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def was_held(data_dir: Path, name: str) -> bool:
    """Whether anybody ever took this lock. Not so in the empty folder under an unmounted share."""
    return (data_dir / "run" / f"{name}.lock").exists()


def ring(data_dir: Path) -> None:
    """Tell this machine's worker that there is a task. Unheard, it is found by the next poll."""
    with suppress(OSError):
        bell = os.open(_run_file(data_dir, "bell"), os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(bell, b"!")
        finally:
            os.close(bell)


def rings(data_dir: Path) -> Iterator[None]:
    """Yields whenever the bell has rung."""
    path = _run_file(data_dir, "bell")
    path.unlink(missing_ok=True)
    os.mkfifo(path)
    # Being a writer too keeps the pipe from ending between callers.
    bell = os.open(path, os.O_RDWR)
    while os.read(bell, 4096):
        yield


def _run_file(data_dir: Path, name: str) -> Path:
    (data_dir / "run").mkdir(exist_ok=True)
    return data_dir / "run" / name
