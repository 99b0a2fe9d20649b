"""Running the durable tasks, on DBOS.

Each task is a plain function of ids that keeps its progress in our own tables, and is the only
step of its workflow. So a workflow that one release left unfinished can be run by the next.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dbos import DBOS, DBOSPortableJSONSerializer
from sqlalchemy.exc import OperationalError

from aiace_node.errors import InputError
from aiace_node.pipeline.deliver import deliver
from aiace_node.pipeline.qa import measure_received, measure_review
from aiace_node.pipeline.segment import MAX_ATTEMPTS, segment, warm_segmenter
from aiace_node.store import presence
from aiace_node.store.database import APPLICATION
from aiace_node.store.events import record_event
from aiace_node.store.node import Node
from aiace_node.store.tasks import QUEUES, Task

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
def working(node: Node, executor_id: str) -> Iterator[None]:
    """Run tasks in the background. On entry, those that `executor_id` left unfinished resume."""
    DBOS(
        config={
            "name": APPLICATION,
            "system_database_url": node.store.engine.url.render_as_string(hide_password=False),
            "system_database_engine": node.store.engine,
            "application_version": WORKFLOW_VERSION,
            "executor_id": executor_id,
            "serializer": DBOSPortableJSONSerializer(),
            "log_level": "WARNING",
        }
    )
    running: set[object] = set()
    for name, function in TASKS.items():
        _register(node, name, function, running)
    DBOS.launch()
    DBOS.register_queue("segment", worker_concurrency=1)
    DBOS.register_queue("deliver", partition_concurrency=1)
    DBOS.register_queue("qa", global_concurrency=1)
    threading.Thread(target=_answer_bell, args=(node,), daemon=True).start()
    threading.Thread(target=_load_models, args=(node,), daemon=True).start()
    yield
    DBOS.destroy(workflow_completion_timeout_sec=STOP_GRACE_SECONDS if running else 0)


def _register(node: Node, name: Task, function: Callable[..., None], running: set[object]) -> None:
    # Only the database's own trouble, such as a full disk, gets this far; it is waited out.
    @DBOS.step(name=name, retries_allowed=True, max_attempts=10_000, max_interval_seconds=30)
    def step(*ids: int) -> None:
        try:
            function(node, *ids)
        except OperationalError:
            raise
        except Exception as error:
            log.exception("task %s %s failed", name, ids)
            with node.store.write() as session:
                record_event(session, "failed", None, f"Task {name} {ids} failed: {error}")

    # A job counts its own attempts, and a delivery is no cause of crashes, so must outlive them.
    @DBOS.workflow(name=name, max_recovery_attempts=MAX_ATTEMPTS if QUEUES[name] == "qa" else None)
    def workflow(*ids: int) -> None:
        running.add((name, ids))
        try:
            step(*ids)
        finally:
            running.discard((name, ids))
            threading.Timer(_SLOT_FREED_SECONDS, presence.ring, [node.store.data_dir]).start()


def _answer_bell(node: Node) -> None:
    """Queues poll once a second, which costs nothing; the bell makes them prompt."""
    for _ in presence.rings(node.store.data_dir):
        for queue in set(QUEUES.values()):
            DBOS.wake_queue(queue)


def _load_models(node: Node) -> None:
    for name in dict.fromkeys(name for rule in node.rules for name in rule.models):
        try:
            log.info("model %s is on %s", name, warm_segmenter(node.models.get(name)).device_name)
        except InputError as error:
            log.error("model %s: %s", name, error)
