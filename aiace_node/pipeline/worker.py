"""Running the durable tasks, on DBOS.

Each task is a plain function of ids that keeps its progress in our own tables, and is the only
step of its workflow. So a workflow that one release left unfinished can be run by the next.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from dbos import DBOS, DBOSPortableJSONSerializer
from dbos import error as dbos_error

from aiace_node.errors import InputError
from aiace_node.pipeline.deliver import deliver
from aiace_node.pipeline.oversight import Overseer
from aiace_node.pipeline.qa import measure_received, measure_review
from aiace_node.pipeline.segment import MAX_ATTEMPTS, segment, warm_segmenter
from aiace_node.routing.rules import model_names
from aiace_node.store.database import APPLICATION
from aiace_node.store.events import record_event
from aiace_node.store.node import Node
from aiace_node.store.patience import patiently
from aiace_node.store.tasks import QUEUES, Task
from aiace_node.store.workers import show_life

log = logging.getLogger(__name__)

TASKS: dict[Task, Callable[..., None]] = {
    "segment": segment,
    "deliver": deliver,
    "measure_received": measure_received,
    "measure_review": measure_review,
}

# DBOS resumes only workflows of the running version, which by default is a hash of their source.
# Change this only together with a migration that moves unfinished workflows over.
WORKFLOW_VERSION = "1"
STOP_GRACE_SECONDS = 10
_SLOT_FREED_SECONDS = 0.03


@contextmanager
def working(node: Node, name: str, queues: Collection[str]) -> Iterator[Overseer]:
    """Run tasks in the background. On entry, those that the worker `name` left unfinished resume.

    Keep the overseer running for as long as the block does.
    """
    DBOS(
        config={
            "name": APPLICATION,
            "system_database_url": node.store.engine.url.render_as_string(),
            "system_database_engine": node.store.engine,
            "application_version": WORKFLOW_VERSION,
            "executor_id": name,
            "serializer": DBOSPortableJSONSerializer(),
            "log_level": "WARNING",
        }
    )
    running: dict[str, float] = {}
    loading = threading.Thread(target=_load_models, args=(node,), daemon=True)
    for task, function in TASKS.items():
        _register(node, task, function, running, loading)
    if "segment" in queues:
        loading.start()
    if node.store.is_shared:
        show_life(node.store, name)
    DBOS.listen_queues(list(queues))
    DBOS.launch()
    DBOS.register_queue("segment", worker_concurrency=1)
    DBOS.register_queue("deliver", partition_concurrency=1)
    DBOS.register_queue("qa", global_concurrency=1)
    threading.Thread(target=_answer_bell, args=(node, queues), daemon=True).start()
    log.info("worker %s takes from: %s", name, ", ".join(sorted(queues)))
    yield Overseer(node, name, running)
    DBOS.destroy(workflow_completion_timeout_sec=STOP_GRACE_SECONDS if running else 0)


def _register(
    node: Node,
    name: Task,
    function: Callable[..., None],
    running: dict[str, float],
    loading: threading.Thread,
) -> None:
    # Not DBOS's retries: it records each one, which it cannot do on a full disk.
    @DBOS.step(name=name)
    def step(*ids: int) -> None:
        if name == "segment":
            loading.join()  # A worker that dies while it starts must not count against the series.
        try:
            patiently(lambda: function(node, *ids))
        except Exception as error:
            log.exception("task %s %s failed", name, ids)
            with node.store.write() as session:
                record_event(session, "failed", None, f"Task {name} {ids} failed: {error}")

    # A job counts its own attempts, and a delivery is no cause of crashes, so must outlive them.
    @DBOS.workflow(name=name, max_recovery_attempts=MAX_ATTEMPTS if QUEUES[name] == "qa" else None)
    def workflow(*ids: int) -> None:
        running[task := str(DBOS.workflow_id)] = time.monotonic()
        try:
            step(*ids)
        finally:
            running.pop(task, None)
            threading.Timer(_SLOT_FREED_SECONDS, _wake, [[QUEUES[name]]]).start()


def _answer_bell(node: Node, queues: Collection[str]) -> None:
    """Queues poll once a second, which costs nothing; the bell makes them prompt."""
    for _ in node.store.rings():
        _wake(queues)


def _wake(queues: Collection[str]) -> None:
    with suppress(dbos_error.DBOSException):  # The worker is stopping.
        for queue in queues:
            DBOS.wake_queue(queue)


def _load_models(node: Node) -> None:
    for name in model_names(node.rules):
        try:
            log.info("model %s is on %s", name, warm_segmenter(node.models.get(name)).device_name)
        except InputError as error:
            log.error("model %s: %s", name, error)
