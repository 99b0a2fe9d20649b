import importlib
import pkgutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

import aiace_node.store
from aiace_node.errors import InputError
from aiace_node.settings import Settings, load_settings
from aiace_node.store.database import open_store
from aiace_node.store.events import recent_events, record_event
from aiace_node.store.tables import Base, Series
from aiace_node.store.tasks import enqueue
from aiace_node.store.worklist import list_series

pytestmark = pytest.mark.on_both_databases


@pytest.fixture(scope="module")
def store(tmp_path_factory, database_url):
    folder = tmp_path_factory.mktemp("store") / "100% of a name?"
    return open_store(Settings(data_dir=folder, database_url=database_url))


def test_the_migrations_build_the_tables_that_the_code_describes(store):
    for module in pkgutil.iter_modules(aiace_node.store.__path__):
        importlib.import_module(f"aiace_node.store.{module.name}")
    ours = {"include_name": lambda name, kind, _: kind != "table" or name in Base.metadata.tables}
    with store.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts=ours)
        assert compare_metadata(context, Base.metadata) == []


def test_commits_are_synced_and_the_folder_is_private(store):
    with store.read() as session:
        if store.is_shared:
            assert session.scalar(text("SHOW synchronous_commit")) == "on"
        else:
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


def test_writers_take_turns_even_on_a_row_that_does_not_exist_yet(store):
    def count_image(_):
        with store.write() as session:
            series = session.get(Series, "1.2") or new_series("1.2", image_count=0)
            series.image_count += 1
            session.add(series)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_image, range(20)))
    with store.read() as session:
        assert session.get(Series, "1.2").image_count == 20


def test_a_name_with_a_nul_in_it_is_stored_and_found(store):
    with store.write() as session:
        session.add(new_series("1.3", patient_name="Test^Phantom\0\u5c71"))
    with store.read() as session:
        assert [series.uid for series in list_series(session, search="PHANTOM\0")] == ["1.3"]


@pytest.mark.parametrize(
    "value",
    [
        '"postgresql://aiace:x@hidden@127.0.0.1/node"',
        '"postgresql://aiace:hidden/node"',
        '"mysql://aiace:hidden@127.0.0.1/node"',
        '["postgresql://aiace:hidden@127.0.0.1/node"]',
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(tmp_path, value):
    (tmp_path / "node.toml").write_text(f"database_url = {value}")
    with pytest.raises(InputError, match="database_url: should be") as refusal:
        load_settings(tmp_path / "node.toml")
    assert "hidden" not in str(refusal.value)


def test_a_wrong_password_is_named_but_not_shown(tmp_path, postgres):
    url = f"postgres://aiace:hidden@127.0.0.1:{postgres.port}/postgres"
    settings = Settings(data_dir=tmp_path, database_url=url)
    with pytest.raises(InputError, match=r"database_url: .*authentication failed") as refusal:
        open_store(settings)
    assert "hidden" not in f"{refusal.value} {settings!r} {settings.model_dump_json()}"


def test_a_frozen_writer_loses_its_turn_and_its_changes(tmp_path, postgres, monkeypatch):
    settings = Settings(data_dir=tmp_path, database_url=postgres.new_database())
    other = open_store(settings)
    monkeypatch.setattr("aiace_node.store.postgres.FROZEN_SECONDS", 0.5)
    with pytest.raises(OperationalError), open_store(settings).write() as frozen:
        record_event(frozen, "held", None, "lost")
        with other.write() as session:
            record_event(session, "held", None, "kept")
    with other.read() as session:
        assert [event.message for event in recent_events(session)] == ["kept"]


def new_series(uid, **columns):
    return Series(uid=uid, source="", calling_ae_title="", called_ae_title="", **columns)
