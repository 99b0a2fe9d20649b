"""The record of every click edit and view, written in batches so that none waits for the disk."""

import logging
import threading
from collections import deque
from datetime import datetime
from typing import Any, Self

from sqlalchemy import JSON, insert
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Mapped, mapped_column

from aiace_node.store import audit
from aiace_node.store.database import Store
from aiace_node.store.tables import Base, now
from aiace_node.store.tokens import User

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
        self._deeds: deque[tuple[str, str, str | None, str]] = deque()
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

    def audit(self, user: User, action: str, series_uid: str | None, what: str) -> None:
        """The token is named because a plugin may give any name for its user."""
        self._deeds.append((user.name, action, series_uid, f"{what}, by token {user.token_id}"))

    def _keep_writing(self) -> None:
        while not self._stop.wait(PAUSE_S):
            self._write()
        self._write()

    def _write(self) -> None:
        rows = [self._waiting.popleft() for _ in range(len(self._waiting))]
        deeds = dict.fromkeys(self._deeds.popleft() for _ in range(len(self._deeds)))
        if not rows and not deeds:
            return
        try:
            with self._store.write() as session:
                if rows:
                    session.connection().execute(insert(Edit), rows)
                for deed in deeds:
                    audit.record_once(session, *deed)
        except SQLAlchemyError:
            log.exception("%d edits and views could not be recorded yet", len(rows) + len(deeds))
            self._waiting.extendleft(reversed(rows))
            self._deeds.extendleft(reversed(deeds))
