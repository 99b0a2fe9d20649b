"""A node and a planning system, and the faults that can be done to them."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from tests.node import PlanningSystem, RunningNode, wait_until


class _Node(RunningNode):
    """Its log goes through a pipe, which a limit on file size does not cut off."""

    def start(self):
        command = [sys.executable, "-m", "aiace_node", "serve", "--config", self.config]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        log = self._log_path.open("ab", buffering=0)
        threading.Thread(target=_copy_lines, args=(self.process.stdout, log), daemon=True).start()

    def children(self):
        found = set()
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, parent = stat.read_text().rpartition(")")[2].split()[:2]
                if int(parent) == self.process.pid and state != "Z":
                    found.add(int(stat.parent.name))
        return found

    def keep_up(self):
        """As systemd would: on a full disk it may not start at once."""

        def is_up():
            if self.process.poll() is not None:
                self.start()
            with suppress(AssertionError, OSError):
                return self._is_up()

        self.wait_until(is_up)


def _copy_lines(source, target):
    with source, target:
        for line in source:
            target.write(line)


class FaultySite:
    """`faults` are functions of a random generator; each returns once its fault is over.

    With `tmpfs`, which needs root, the data folder is a small disk that is really filled.
    Otherwise the node's writes fail on a limit to the size of its files.
    """

    def __init__(self, folder, *, tmpfs=False, **options):
        self.tps, self.offered = PlanningSystem(), []
        self.tps.answer = self._answer
        extra = "[housekeeping]\nreserve_gb = 0"
        self.node = _Node(folder, self.tps, wait_for_web=False, extra=extra, **options)
        self._tmpfs, self._mood = tmpfs, None
        self._node_lock, self._tps_lock, self._disk_lock = (threading.Lock() for _ in range(3))
        self.faults = {
            "kill -9 serve": self._kill_all,
            "disk full": self._fill_disk,
            "planning system down": self._stop_tps,
        }
        for role in ("receiver", "worker", "web"):
            self.faults[f"kill -9 {role}"] = partial(self._kill, role)
        for mood in ("stalls", "refuses", "loses its answers"):
            self.faults[f"planning system {mood}"] = partial(self._upset_tps, mood)

    def __enter__(self):
        with ExitStack() as stack:
            if self._tmpfs:
                stack.enter_context(_small_disk(self.node.settings.data_dir))
            stack.enter_context(self.tps)
            stack.enter_context(self.node)
            self.node.keep_up()
            self.node.wait_until(lambda: "model bone is on" in self.node.log)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _kill(self, role, _rng):
        def kill():
            with self._node_lock:
                if (pid := self.node.pid(role)) in self.node.children():
                    os.kill(pid, signal.SIGKILL)
                    return True
            return False

        self.node.wait_until(kill)

    def _kill_all(self, _rng):
        with self._node_lock:
            self.node.kill()
        self.node.keep_up()

    def _fill_disk(self, rng):
        room_bytes, seconds = rng.choice([0, 4096, 40_000]), rng.uniform(1, 3)
        with self._disk_lock:
            if self._tmpfs:
                ballast = self.node.settings.data_dir / "ballast"
                with ballast.open("wb", buffering=0) as file:
                    with suppress(OSError):
                        while True:
                            file.write(bytes(1 << 20))
                    file.truncate(file.tell() - room_bytes)
                time.sleep(seconds)
                ballast.unlink()
            else:
                self._limit_file_size(room_bytes)
                time.sleep(seconds)
                self._limit_file_size(resource.RLIM_INFINITY)

    def _limit_file_size(self, size_bytes):
        limit = resource.RLIMIT_FSIZE, (size_bytes, resource.RLIM_INFINITY)
        with self._node_lock, suppress(ProcessLookupError):
            resource.prlimit(self.node.process.pid, *limit)  # First, as new children inherit it.
            for pid in self.node.children():
                with suppress(ProcessLookupError):
                    resource.prlimit(pid, *limit)

    def _stop_tps(self, rng):
        with self._tps_lock:
            self.tps.__exit__()
            time.sleep(rng.uniform(1.5, 3))
            self.tps.__enter__()

    def _upset_tps(self, mood, rng):
        with self._tps_lock:
            self._mood = mood
            time.sleep(rng.uniform(1.5, 3))
            self._mood = None

    def _answer(self, structure_set):
        self.offered.append(structure_set)
        wait_until(lambda: self._mood != "stalls")
        if self._mood == "loses its answers":
            self.tps.hang_up()
        return 0xA700 if self._mood == "refuses" else 0


@contextmanager
def _small_disk(folder):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
