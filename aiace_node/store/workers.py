"""Which workers are alive."""

from datetime import timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from aiace_node.store.database import Store
from aiace_node.store.tables import Worker

NODES_OWN = "main"
"""The name of the worker that `serve` runs."""
FORGET_AFTER = timedelta(days=7)


def show_life(store: Store, name: str) -> None:
    """Outside `Store.write`, so that a worker which waits for its turn there is not given up."""
    seen = {"seen_at": func.now()}
    with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        row = insert(Worker).values(name=name, **seen)
        connection.execute(row.on_conflict_do_update(index_elements=["name"], set_=seen))
        connection.execute(delete(Worker).where(Worker.seen_at < func.now() - FORGET_AFTER))


def seconds_silent(session: Session) -> dict[str, float]:
    """By name."""
    rows = session.execute(select(Worker, func.now()).order_by(Worker.name))
    return {worker.name: (now - worker.seen_at).total_seconds() for worker, now in rows}
