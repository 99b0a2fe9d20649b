"""The record of every click edit, written in batches so that no click waits for the disk."""

import logging
import threading
from collections import deque
from datetime import datetime
from typing import Any, Self

from sqlalchemy import JSON, insert
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Mapped, mapped_column

from aiace_node.store.database import Store
from aiace_node.store.tables import Base, now

log = logging.getLogger(__name__)

PAUSE_S = 2


class Edit(Base):
    __tablename__ = "edits"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime]
    series_uid: Mapped[str] = mapped_column(index=True)
    observer: Mapped[str]
    token_id: Mapped[int]
    structure: Mapped[str]
    clicks: Mapped[list[dict[str, Any]]] = mapped_column(JSON)
    """The new ones only, each with its point and kind."""
    changed_slices: Mapped[int]
    duration_ms: Mapped[float]
    model_version: Mapped[str]


class EditLog:
    """Writes while it is entered as a context, and once more on leaving."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: deque[dict[str, Any]] = deque()
        self._stop = threading.Event()
        self._writer = threading.Thread(target=self._keep_writing, name="edit-log", daemon=True)

    def __enter__(self) -> Self:
        self._writer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._writer.join()

    def record(self, **columns: Any) -> None:
        self._waiting.append({"at": now(), **columns})

    def _keep_writing(self) -> None:
        while not self._stop.wait(PAUSE_S):
            self._write()
        self._write()

    def _write(self) -> None:
        rows = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if not rows:
            return
        try:
            with self._store.write() as session:
                session.connection().execute(insert(Edit), rows)
        except SQLAlchemyError:
            log.exception("%d edits could not be recorded yet", len(rows))
            self._waiting.extendleft(reversed(rows))
