"""Handing work to the worker, in the same transaction as the rows that call for it."""

from typing import Literal

from sqlalchemy.orm import Session

Task = Literal["segment", "deliver", "measure_received", "measure_review"]

QUEUES: dict[Task, str] = {
    "segment": "segment",
    "deliver": "deliver",
    "measure_received": "qa",
    "measure_review": "qa",
}


def enqueue(
    session: Session,
    task: Task,
    *ids: int,
    lane: str | None = None,
    delay_s: float = 0,
    urgent: bool = False,
) -> None:
    """Run `task(*ids)` once, after `session` (from `Store.write`) commits.

    Tasks in one `lane` run in turn, and delay no other lane.
    """
    options = {
        "workflow_name": task,
        "workflow_id": "-".join([task, *map(str, ids)]),
        "queue_name": QUEUES[task],
        "queue_partition_key": lane,
        "priority": 1 if urgent else 2,
        "delay_seconds": delay_s or None,
    }
    session.info["store"].dbos.enqueue_in_transaction(session, options, *ids)
    session.info["enqueued"] = True
