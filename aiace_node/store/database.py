"""Opening the store: one database for records and tasks, and the data folder beside it."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from pydantic import SecretStr
from sqlalchemy.orm import Session

from aiace_node.errors import InputError
from aiace_node.settings import Settings
from aiace_node.store import postgres, presence
from aiace_node.store.backup import make_safety_copy
from aiace_node.store.privacy import keep_private

if TYPE_CHECKING:
    from dbos import DBOSClient

APPLICATION = "aiace-node"
MIGRATIONS = Path(__file__).with_name("migrations")


class Store:
    """Shared by all threads of a process."""

    def __init__(self, data_dir: Path, database_url: SecretStr | None = None) -> None:
        self.data_dir = data_dir
        self.is_shared = database_url is not None
        """Whether the database is PostgreSQL, which other machines can reach."""
        if database_url:
            self.engine = postgres.create_engine(database_url.get_secret_value())
            self._reader: sa.Engine = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        else:
            self.engine = self._reader = _create_sqlite_engine(data_dir / "node.sqlite")
        # At exit too: the last connection to close folds SQLite's log into the database.
        weakref.finalize(self, self.engine.dispose)

    def path(self, stored: str) -> Path:
        """Rows hold paths relative to the data folder, so that it can be moved or shared."""
        return self.data_dir / stored

    def is_mounted(self) -> bool:
        """Whether the data folder is still the one that was opened."""
        return presence.was_held(self.data_dir, "migration")

    def read(self) -> Session:
        """For `with`. It never waits for a writer, and its rows stay usable afterwards."""
        return Session(self._reader)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction, on disk once the block ends. Keep it short, and do not nest them."""
        with Session(self.engine, expire_on_commit=False, info={"store": self}) as session:
            session.execute(_one_writer(self.engine))
            yield session
            if session.info.get("enqueued") and self.is_shared:
                session.execute(postgres.RING)
            session.commit()
            if session.info.get("enqueued") and not self.is_shared:
                presence.ring(self.data_dir)

    def rings(self) -> Iterator[None]:
        """Yields whenever a task has been queued."""
        return postgres.rings(self.engine) if self.is_shared else presence.rings(self.data_dir)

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
        store = Store(settings.data_dir, settings.database_url)
        with presence.exclusive(settings.data_dir, "migration"):
            _migrate(store.engine, store.data_dir)
    except (OSError, sa.exc.DatabaseError) as error:
        cause = getattr(error, "orig", error)
        if settings.database_url and not isinstance(error, OSError):
            raise InputError(f"database_url: cannot use the database: {cause}") from error
        raise InputError(f"data_dir: cannot use {settings.data_dir}: {cause}") from error
    return store


def _one_writer(engine: sa.Engine) -> sa.TextClause:
    """The first statement of a write transaction: it waits until no other is open."""
    return sa.text("BEGIN IMMEDIATE") if engine.name == "sqlite" else postgres.ONE_WRITER


def _create_sqlite_engine(path: Path) -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": 60},
        max_overflow=-1,
        # Statements carry patient names, and errors end up in the log.
        hide_parameters=True,
    )
    sa.event.listen(engine, "connect", _prepare_sqlite)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def require_known(revisions: Iterable[str], what: str) -> None:
    """An older release would misread a newer database, and could damage it."""
    known = {script.revision for script in ScriptDirectory(str(MIGRATIONS)).walk_revisions()}
    if newer := set(revisions) - known:
        raise InputError(
            f"{what} is of a later release of aiace-node (schema {max(newer)}); install that "
            "release, or restore a backup that this one made"
        )


def _migrate(engine: sa.Engine, data_dir: Path) -> None:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with engine.connect() as connection:
        applied = MigrationContext.configure(connection).get_current_heads()
    if set(applied) == set(ScriptDirectory.from_config(config).get_heads()):
        return
    require_known(applied, "the database")
    if applied:
        make_safety_copy(engine, data_dir, "migration")

    from dbos import DBOS

    DBOS.migrate(engine.url.render_as_string(hide_password=False))
    with engine.begin() as connection:
        # Python's sqlite3 would commit each CREATE by itself, and a crash leave half a schema.
        connection.execute(_one_writer(engine))
        config.attributes["connection"] = connection
        command.upgrade(config, "heads")
