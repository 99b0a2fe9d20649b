"""Stopping every process that works on a data folder, on whatever machine, for a restore."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from aiace_node.store import presence


@contextmanager
def at_work(data_dir: Path) -> Iterator[None]:
    """Waits out a pause. Within the block, ask `is_asked` often, and leave once it is."""
    with ExitStack() as stack:
        with presence.shared(data_dir, "pause-ready"):
            stack.enter_context(presence.shared(data_dir, "at-work"))
        yield


def is_asked(data_dir: Path) -> bool:
    return presence.is_ready(data_dir, "pause")


@contextmanager
def paused(data_dir: Path) -> Iterator[None]:
    """Entered once all processes have left."""
    with presence.ready(data_dir, "pause"), presence.exclusive(data_dir, "at-work"):
        yield
