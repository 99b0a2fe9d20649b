import importlib
import pkgutil

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

import aiace_node.store
from aiace_node.errors import InputError
from aiace_node.settings import Settings
from aiace_node.store.database import open_store
from aiace_node.store.events import recent_events, record_event
from aiace_node.store.tables import Base
from aiace_node.store.tasks import enqueue


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store") / "100% of a name?"
    return open_store(Settings.model_construct(data_dir=folder))


def test_the_migrations_build_the_tables_that_the_code_describes(store):
    for module in pkgutil.iter_modules(aiace_node.store.__path__):
        importlib.import_module(f"aiace_node.store.{module.name}")
    ours = {"include_name": lambda name, kind, _: kind != "table" or name in Base.metadata.tables}
    with store.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts=ours)
        assert compare_metadata(context, Base.metadata) == []


def test_commits_are_synced_and_the_folder_is_private(store):
    with store.read() as session:
        assert session.scalar(text("PRAGMA journal_mode")) == "wal"
        assert session.scalar(text("PRAGMA synchronous")) == 2
    assert store.data_dir.stat().st_mode & 0o077 == 0


def test_rows_and_their_task_are_committed_together_or_not_at_all(store):
    with pytest.raises(ZeroDivisionError), store.write() as session:
        record_event(session, "held", None, "lost")
        enqueue(session, "segment", 1)
        raise ZeroDivisionError
    with store.write() as session:
        record_event(session, "held", None, "kept")
        enqueue(session, "segment", 2)
    with store.read() as session:
        assert [event.message for event in recent_events(session)] == ["kept"]
    (task,) = store.dbos.list_workflows()
    assert (task.workflow_id, list(task.input["args"])) == ("segment-2", [2])


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "node.sqlite").write_text("not a database " * 100)
    with pytest.raises(InputError, match=r"data_dir: cannot use .*not a database"):
        open_store(Settings.model_construct(data_dir=tmp_path))
