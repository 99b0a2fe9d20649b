"""What each of the node's processes does, from its start until SIGTERM."""

import ctypes
import gc
import itertools
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from aiace_node.errors import InputError
from aiace_node.intake.completion import judge_forever
from aiace_node.intake.folder import watch_sources_forever
from aiace_node.intake.scp import Listener
from aiace_node.intake.transfer import Transfer
from aiace_node.pipeline.worker import STOP_GRACE_SECONDS, working
from aiace_node.service.health import beat
from aiace_node.service.logs import start_logging
from aiace_node.service.upkeep import follow, keep_house_forever
from aiace_node.service.webhook import announce_forever
from aiace_node.store import pause, presence
from aiace_node.store.database import open_store
from aiace_node.store.live import LiveSettings
from aiace_node.store.node import Node
from aiace_node.store.patience import patiently
from aiace_node.store.tasks import QUEUES
from aiace_node.store.workers import NODES_OWN

log = logging.getLogger(__name__)

WORKER_NICENESS = 5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def receive(node: Node) -> None:
    data_dir, dicom = node.settings.data_dir, node.settings.dicom
    transfer_ended = threading.Event()
    with presence.exclusive(data_dir, "receiver"):
        patiently(lambda: Transfer.recover_all(node.store))
        listener = Listener(node, transfer_ended, beat)
        # pynetdicom forces a full collection every 12 s, which would visit all that was imported.
        gc.freeze()
        _in_background(lambda: listener.serve_forever(poll_interval=0.2))
        _in_background(lambda: judge_forever(node, transfer_ended))
        _in_background(lambda: watch_sources_forever(node, transfer_ended))
        _in_background(lambda: keep_house_forever(node))
        _in_background(lambda: announce_forever(node))
        with presence.ready(data_dir, "receiver"):
            log.info("receiving as %s on %s:%d", dicom.ae_title, dicom.host, dicom.port)
            _wait_for_sigterm()
        listener.stop(STOP_GRACE_SECONDS)


def work(node: Node) -> None:
    queues = set(QUEUES.values())
    if not node.settings.workers.segment_on_node:
        queues.remove("segment")
    # Two processes with one name would take over each other's running jobs.
    with presence.exclusive(node.settings.data_dir, "worker"):
        _work_as(node, NODES_OWN, queues)


def work_elsewhere(node: Node) -> None:
    """It only segments: destinations know the node's address, and their folders are the node's.

    It takes its machine's first free name, so that after a crash it resumes its own job at once.
    """
    with ExitStack() as stack:
        for number in itertools.count(1):
            name = f"{socket.gethostname()}-{number}"
            with suppress(BlockingIOError):
                lock = presence.exclusive(node.settings.data_dir, f"worker-{name}", wait=False)
                stack.enter_context(lock)
                break
        _work_as(node, name, {"segment"})


def _work_as(node: Node, name: str, queues: set[str]) -> None:
    with working(node, name, queues) as overseer:
        _in_background(overseer.oversee_forever)
        _wait_for_sigterm(beat)


def _wait_for_nodes_folder(data_dir: Path) -> None:
    """A worker that made itself an empty one would fail every job."""
    if not presence.was_held(data_dir, "serve"):
        log.warning("waiting for the node's data folder to be mounted at %s", data_dir)
    while not presence.was_held(data_dir, "serve"):
        time.sleep(0.5)


def serve_web(node: Node) -> None:
    from aiace_node.web.server import run  # Only this process needs the editor's network.

    run(node, beat)


NODE_ROLES = {"receiver": receive, "worker": work, "web": serve_web}
EXTRA_WORKER = "extra-worker"
ROLES = {**NODE_ROLES, EXTRA_WORKER: work_elsewhere}


def run_role(role: str, live: LiveSettings) -> None:
    """The whole life of a child. It starts on the supervisor's settings, which are good even
    while the files are not."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches us all; the supervisor acts.
    reload = threading.Event()
    signal.signal(signal.SIGHUP, lambda *_: reload.set())
    start_logging()
    if role in ("worker", EXTRA_WORKER):
        _prepare_for_jobs()
    else:
        _keep_freed_memory(block_mb=8)
    _in_background(_exit_with_parent)
    lifetime = ExitStack()  # Never closed, so that a restore waits for our last thread.
    code = 0
    try:
        _wait_for_nodes_folder(live.settings.data_dir)
        lifetime.enter_context(pause.at_work(live.settings.data_dir))
        node = Node(open_store(live.settings), live.settings, live.rules)
        node.checked_models, node.change_is_refused = live.models, live.is_refused
        _in_background(lambda: follow(live, node, reload, leads=role == "receiver"))
        ROLES[role](node)
    except InputError as error:
        log.error("%s", error)
        code = os.EX_CONFIG
    except Exception:
        log.exception("%s failed", role)
        code = 1
    sys.stderr.flush()
    os._exit(code)  # Not waiting for stalled connections: all that matters is on disk.


def _prepare_for_jobs() -> None:
    """Before any thread starts, and before torch is imported."""
    os.nice(WORKER_NICENESS)  # A click must not wait for a job.
    _keep_freed_memory(block_mb=100)
    # Each size of CT leaves a megabyte of kernels in two caches, and they take 3 ms to make again.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "64")


def _keep_freed_memory(block_mb: int) -> None:
    """Page faults on fresh memory can take a third of a job, a click or a C-STORE.

    So all threads share one heap, which keeps what ordinary work needs. Only blocks larger than
    `block_mb` go straight back to the system.
    """
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, block_mb << 20)
        mallopt(_M_TRIM_THRESHOLD, 4 * block_mb << 20)


def _in_background(loop: Callable[[], object]) -> None:
    """Run something that the process is of no use without; if it fails, the process restarts."""

    def run() -> None:
        try:
            loop()
        except Exception:
            log.exception("a background thread failed")
            os._exit(1)

    threading.Thread(target=run, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _wait_for_sigterm(meanwhile: Callable[[], None] = lambda: None) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    while not stop.wait(1):
        meanwhile()
