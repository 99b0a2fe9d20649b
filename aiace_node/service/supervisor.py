"""`aiace-node serve`: keeps the receiver, the worker and the web server running.

They are separate processes, so that a long job slows neither a scanner nor a click, and a crash of
one leaves the others at work.
"""

import logging
import os
import signal
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing import Process
from multiprocessing.connection import wait
from pathlib import Path

from aiace_node.errors import InputError
from aiace_node.pipeline.worker import STOP_GRACE_SECONDS
from aiace_node.service.processes import ROLES, run_role, start_logging
from aiace_node.store import presence
from aiace_node.store.node import open_node

log = logging.getLogger(__name__)

STEADY_SECONDS = 10.0
"""A process that ran this long is restarted at once; one that keeps dying, ever more slowly."""
LONGEST_WAIT_SECONDS = 5.0
_TICK_SECONDS = 0.2


@dataclass
class _Child:
    role: str
    process: Process | None = None
    starts: int = 0
    start_at_s: float = 0.0
    wait_s: float = 0.0

    def keep_running(self, settings_path: Path) -> None:
        now_s = time.monotonic()
        if self.process and (code := self.process.exitcode) is not None:
            if code == os.EX_CONFIG and self.starts == 1:
                raise InputError(f"the {self.role} process cannot start; the cause is above")
            was_steady = now_s - self.start_at_s > STEADY_SECONDS
            self.wait_s = 0 if was_steady else min(2 * self.wait_s + 0.1, LONGEST_WAIT_SECONDS)
            log.error("%s ended with code %d; restarting it", self.role, code)
            self.process.close()
            self.process, self.start_at_s = None, now_s + self.wait_s
        if self.process is None and now_s >= self.start_at_s:
            self.process = Process(target=run_role, args=(self.role, settings_path), name=self.role)
            self.process.start()
            self.starts, self.start_at_s = self.starts + 1, now_s
            log.info("started %s as process %s", self.role, self.process.pid)


def serve(settings_path: Path) -> None:
    """Returns after SIGTERM or Ctrl-C, once the children have stopped."""
    start_logging()
    node = open_node(settings_path)
    node.store.engine.dispose()  # A connection must not cross a fork.
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    children = [_Child(role) for role in ROLES]
    with ExitStack() as stack:
        try:
            stack.enter_context(presence.exclusive(node.settings.data_dir, "serve", wait=False))
        except BlockingIOError:
            raise InputError(f"data_dir: another node is using {node.settings.data_dir}") from None
        stack.callback(_stop, children)
        while not stop.is_set():
            for child in children:
                child.keep_running(settings_path)
            wait([child.process.sentinel for child in children if child.process], _TICK_SECONDS)


def _stop(children: list[_Child]) -> None:
    processes = [child.process for child in children if child.process]
    for process in processes:
        process.terminate()
    deadline_s = time.monotonic() + STOP_GRACE_SECONDS + 3
    for process in processes:
        process.join(max(deadline_s - time.monotonic(), 0))
        process.kill()
        process.join()
    log.info("stopped")
