"""Seeing that every task which a worker took is being worked on.

DBOS resumes a worker's tasks when that same worker starts again, and otherwise leaves them be.
"""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NoReturn

from dbos import DBOS
from sqlalchemy.exc import OperationalError

from aiace_node.store.events import record_event
from aiace_node.store.node import Node
from aiace_node.store.workers import seconds_silent, show_life

log = logging.getLogger(__name__)

LOOK_SECONDS = 5.0


class UnfitError(Exception):
    """This worker should restart, and so give up its tasks."""


@dataclass
class Overseer:
    node: Node
    name: str
    running: Mapping[str, float]
    """When each workflow that is under way in this process began, by `time.monotonic`."""
    _not_running: set[str] = field(default_factory=set)
    _in_touch_since_s: float = field(default_factory=time.monotonic)

    def oversee_forever(self) -> NoReturn:
        while True:
            time.sleep(min(LOOK_SECONDS, self.node.settings.workers.takeover_seconds / 4))
            self._require_fitness()
            try:
                self._look()
            except OperationalError as error:
                log.warning("the database cannot be used: %s", error.orig)
                self._in_touch_since_s = time.monotonic()

    def _require_fitness(self) -> None:
        if not self.node.store.is_mounted():
            raise UnfitError("the data folder has gone")
        limit_minutes = self.node.settings.workers.job_minutes
        for task, started_s in dict(self.running).items():
            if task.startswith("segment") and time.monotonic() - started_s > 60 * limit_minutes:
                raise UnfitError(f"task {task} has run past workers.job_minutes")

    def _look(self) -> None:
        if self.node.store.is_shared:
            show_life(self.node.store, self.name)
        taken = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        self._requeue_dropped({task.workflow_id for task in taken if task.executor_id == self.name})
        if others := {str(task.executor_id) for task in taken} - {self.name}:
            self._take_over_from_silent(others)

    def _requeue_dropped(self, ours: set[str]) -> None:
        """On a full disk DBOS cannot note that a task has ended, which would block its queue."""
        before, self._not_running = self._not_running, ours - set(self.running)
        for task in before & self._not_running:
            log.warning("task %s was dropped; queueing it again", task)
            DBOS.resume_workflow(task)
            self._not_running.remove(task)

    def _take_over_from_silent(self, others: set[str]) -> None:
        limit_s = self.node.settings.workers.takeover_seconds
        if time.monotonic() - self._in_touch_since_s < limit_s:
            return  # While the database was away, nobody could show life.
        with self.node.store.read() as session:
            alive = {name for name, s in seconds_silent(session).items() if s < limit_s}
        for name in others - alive:
            if DBOS.recover_workflows([name]):
                message = f"Worker {name} has been silent for {limit_s:g} s. Others do its job."
                with self.node.store.write() as session:
                    record_event(session, "worker_lost", None, message)
