"""Opening the store: one database for records and tasks, and the data folder beside it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.orm import Session

from aiace_node.errors import InputError
from aiace_node.settings import Settings
from aiace_node.store import presence
from aiace_node.store.privacy import keep_private

if TYPE_CHECKING:
    from dbos import DBOSClient

APPLICATION = "aiace-node"
MIGRATIONS = Path(__file__).with_name("migrations")


class Store:
    """Shared by all threads of a process."""

    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(data_dir / "node.sqlite")),
            connect_args={"timeout": 60},
            max_overflow=-1,
            # Statements carry patient names, and errors end up in the log.
            hide_parameters=True,
        )
        sa.event.listen(self.engine, "connect", _prepare_sqlite)

    def path(self, stored: str) -> Path:
        """Rows hold paths relative to the data folder, so that it can be moved or shared."""
        return self.data_dir / stored

    def read(self) -> Session:
        """For `with`. It never waits for a writer, and its rows stay usable afterwards."""
        return Session(self.engine)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction, on disk once the block ends. Keep it short, and do not nest them."""
        with Session(self.engine, expire_on_commit=False, info={"store": self}) as session:
            # SQLite has no row locks; taking its write lock first does their job.
            session.execute(sa.text("BEGIN IMMEDIATE"))
            yield session
            session.commit()
            if session.info.get("enqueued"):
                presence.ring(self.data_dir)

    @cached_property
    def dbos(self) -> "DBOSClient":
        from dbos import DBOSClient, DBOSPortableJSONSerializer  # most commands enqueue nothing

        return DBOSClient(
            system_database_engine=self.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
        )


def open_store(settings: Settings) -> Store:
    """Creates the data folder and brings the database up to date, where needed."""
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        keep_private(settings.data_dir)
        store = Store(settings.data_dir)
        with presence.exclusive(settings.data_dir, "migration"):
            _migrate(store.engine)
    except (OSError, sa.exc.DatabaseError) as error:
        cause = getattr(error, "orig", error)
        raise InputError(f"data_dir: cannot use {settings.data_dir}: {cause}") from error
    return store


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _migrate(engine: sa.Engine) -> None:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with engine.connect() as connection:
        applied = MigrationContext.configure(connection).get_current_heads()
    if set(applied) == set(ScriptDirectory.from_config(config).get_heads()):
        return

    from dbos import DBOS

    DBOS.migrate(engine.url.render_as_string(hide_password=False))
    with engine.begin() as connection:
        # Python's sqlite3 would commit each CREATE by itself, and a crash leave half a schema.
        connection.execute(sa.text("BEGIN IMMEDIATE"))
        config.attributes["connection"] = connection
        command.upgrade(config, "heads")
