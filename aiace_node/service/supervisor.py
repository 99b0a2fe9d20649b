"""`aiace-node serve`: keeps the receiver, the worker and the web server running.

They are separate processes, so that a long job slows neither a scanner nor a click, and a crash of
one leaves the others at work.
"""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack
from ctypes import c_uint64
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from multiprocessing.context import ForkProcess as Process
from pathlib import Path

from aiace_node.errors import InputError
from aiace_node.pipeline.worker import STOP_GRACE_SECONDS
from aiace_node.service import health
from aiace_node.service.logs import start_logging
from aiace_node.service.processes import EXTRA_WORKER, NODE_ROLES, run_role
from aiace_node.store import presence
from aiace_node.store.database import open_store
from aiace_node.store.live import LiveSettings

log = logging.getLogger(__name__)

STEADY_SECONDS = 10.0
"""A process that ran this long is restarted at once; one that keeps dying, ever more slowly."""
LONGEST_WAIT_SECONDS = 5.0
QUIET_SECONDS = 15.0
"""A process that has not beaten for this long is no longer vouched for to systemd."""
HUNG_SECONDS = 120.0
"""After this long it is killed, and so restarted."""
_TICK_SECONDS = 0.2


@dataclass
class _Child:
    role: str
    process: Process | None = None
    starts: int = 0
    start_at_s: float = 0.0
    wait_s: float = 0.0
    beats: c_uint64 = field(default_factory=c_uint64)
    beats_seen: int = 0
    silent_s: float = 0.0
    pulse_at_s: float = 0.0

    @property
    def is_at_work(self) -> bool:
        return self.process is not None and self.beats_seen > 0 and self.silent_s < QUIET_SECONDS

    def take_pulse(self) -> None:
        """Each call counts for at most a tick, so that a machine that was suspended kills nobody,
        and for no more than has passed: the loop spins while a dying child frees its memory."""
        beats, now_s = self.beats.value, time.monotonic()
        passed_s, self.pulse_at_s = min(now_s - self.pulse_at_s, _TICK_SECONDS), now_s
        self.silent_s = self.silent_s + passed_s if beats == self.beats_seen > 0 else 0
        self.beats_seen = beats
        if self.process and self.silent_s > HUNG_SECONDS:
            log.error("%s has hung for %.0f s; killing it", self.role, self.silent_s)
            self.process.kill()
            self.silent_s = QUIET_SECONDS

    def keep_running(self, live: LiveSettings) -> None:
        now_s = time.monotonic()
        if self.process and (code := self.process.exitcode) is not None:
            if code == os.EX_CONFIG and self.starts == 1:
                raise InputError(f"the {self.role} process cannot start; the cause is above")
            was_steady = now_s - self.start_at_s > STEADY_SECONDS
            self.wait_s = 0 if was_steady else min(2 * self.wait_s + 0.1, LONGEST_WAIT_SECONDS)
            was_asked = code in (0, -signal.SIGTERM)  # As by a restore.
            level = logging.INFO if was_asked else logging.ERROR
            log.log(level, "%s ended with code %d; restarting it", self.role, code)
            self.process.close()
            self.process, self.start_at_s = None, now_s + self.wait_s
        if self.process is None and now_s >= self.start_at_s:
            self.beats, self.beats_seen = health.count_next_childs_beats(), 0
            self.process = Process(target=run_role, args=(self.role, live), name=self.role)
            self.process.start()
            self.starts, self.start_at_s = self.starts + 1, now_s
            log.info("started %s as process %s", self.role, self.process.pid)


def serve(settings_path: Path) -> None:
    """Returns after SIGTERM or Ctrl-C, once the children have stopped."""
    start_logging()
    live = LiveSettings(settings_path)
    open_store(live.settings).engine.dispose()  # A connection must not cross a fork.
    with ExitStack() as stack:
        try:
            stack.enter_context(presence.exclusive(live.settings.data_dir, "serve", wait=False))
        except BlockingIOError:
            raise InputError(f"data_dir: another node is using {live.settings.data_dir}") from None
        _supervise(live, NODE_ROLES)


def lend_a_worker(settings_path: Path) -> None:
    """`aiace-node worker`: as `serve`, with one child that segments for a node elsewhere."""
    start_logging()
    live = LiveSettings(settings_path)
    if not live.settings.database_url:
        raise InputError(
            f"{settings_path}: database_url: is required for more workers, since SQLite cannot be"
            " shared between machines; `serve` has a worker of its own"
        )
    _supervise(live, [EXTRA_WORKER])


def _supervise(live: LiveSettings, roles: Iterable[str]) -> None:
    stop, hung_up = threading.Event(), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    signal.signal(signal.SIGHUP, lambda *_: hung_up.set())
    children = [_Child(role) for role in roles]
    try:
        while not stop.is_set():
            for child in children:
                child.keep_running(live)
            if hung_up.is_set():
                hung_up.clear()
                _pass_on_sighup(children)
                live.look(at_once=True)
            live.look()
            _tell_systemd(children)
            wait([child.process.sentinel for child in children if child.process], _TICK_SECONDS)
    finally:
        _stop(children)


def _pass_on_sighup(children: list[_Child]) -> None:
    for child in children:
        if child.process and child.process.pid:
            os.kill(child.process.pid, signal.SIGHUP)


def _tell_systemd(children: list[_Child]) -> None:
    """If a child stays away for the unit's WatchdogSec, systemd restarts the whole node."""
    for child in children:
        child.take_pulse()
    if missing := [child.role for child in children if not child.is_at_work]:
        health.notify(f"STATUS=Waiting for: {', '.join(missing)}")
    else:
        health.notify("READY=1", "WATCHDOG=1", "STATUS=At work")


def _stop(children: list[_Child]) -> None:
    health.notify("STOPPING=1", "STATUS=Stopping")
    processes = [child.process for child in children if child.process]
    for process in processes:
        process.terminate()
    deadline_s = time.monotonic() + STOP_GRACE_SECONDS + 3
    for process in processes:
        process.join(max(deadline_s - time.monotonic(), 0))
        process.kill()
        process.join()
    log.info("stopped")
