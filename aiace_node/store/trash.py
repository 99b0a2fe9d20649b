"""Deleting stored files: noted with the rows' removal, and done afterwards.

So a crash leaves no file behind that nobody knows of, and no file vanishes under a backup.
"""

from collections.abc import Iterable
from contextlib import suppress

from sqlalchemy import delete, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from aiace_node.store import presence, spool
from aiace_node.store.backup import FILES_LOCK
from aiace_node.store.database import Store
from aiace_node.store.tables import NEVER_REUSE_IDS, Base

_BATCH = 1000


class Trash(Base):
    __tablename__ = "trash"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    path: Mapped[str]


def throw_away(session: Session, paths: Iterable[str]) -> None:
    session.add_all(Trash(path=path) for path in set(paths))


def empty_trash(store: Store, *, wait: bool = False) -> None:
    """Without `wait`, a backup that is under way puts it off until the next call."""
    with suppress(BlockingIOError), presence.exclusive(store.data_dir, FILES_LOCK, wait=wait):
        while _delete_some(store):
            pass


def _delete_some(store: Store) -> bool:
    with store.read() as session:
        rows = session.scalars(select(Trash).limit(_BATCH)).all()
    if not rows:
        return False
    paths = [store.path(row.path) for row in rows]
    for path in paths:
        path.unlink(missing_ok=True)
    for folder in {path.parent for path in paths if path.is_relative_to(store.path("spool"))}:
        spool.remove_if_empty(folder)
        spool.remove_if_empty(folder.parent)
    with store.write() as session:
        session.execute(delete(Trash).where(Trash.id.in_([row.id for row in rows])))
    return True
