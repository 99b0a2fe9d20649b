import json
import shutil
from pathlib import Path

import pytest
from sqlalchemy import inspect, text

from aiace_node.errors import InputError
from aiace_node.intake.transfer import Transfer
from aiace_node.settings import load_settings
from aiace_node.store import database
from aiace_node.store.backup import read_contents
from aiace_node.store.database import open_store
from aiace_node.store.series import UnknownSeriesError
from aiace_node.store.tokens import create_token, identify, revoke_tokens
from aiace_node.store.worklist import history
from tests.housekeeping.cases import done, image_files
from tests.synthetic import make_series

pytestmark = pytest.mark.on_both_databases


@pytest.fixture
def back_up(stepped, cli, tmp_path):
    def back_up():
        answer = cli("backup", tmp_path / "backups", "--config", stepped.config)
        assert answer.code == 0, answer.err
        return Path(answer.out.strip())

    return back_up


@pytest.fixture
def restore(stepped, cli):
    return lambda folder: cli("restore", folder, "--yes", "--config", stepped.config)


def test_a_restore_goes_back_and_can_itself_be_undone(stepped, back_up, restore):
    token = create_token(stepped.store, "Leaver")
    earlier = done(stepped)
    queued = stepped.take(make_series(slices=6)).series.uid
    stepped.transfer(cut_off := make_series(slices=4))
    folder = back_up()
    later = done(stepped)
    later_files = image_files(stepped, later)
    revoke_tokens(stepped.store, "Leaver")
    image_files(stepped, earlier)[0].write_bytes(b"rotten")

    answer = restore(folder)
    assert answer.code == 0, answer.err
    with pytest.raises(UnknownSeriesError):
        stepped.history(later)
    assert not later_files[0].exists()
    assert image_files(stepped, earlier)[0].read_bytes()[128:132] == b"DICM"
    assert identify(stepped.store, token, "token") is None
    (job,) = stepped.history(queued).jobs
    assert stepped.store.dbos.list_workflows(workflow_ids=[f"segment-{job.id}"], status="ENQUEUED")
    assert stepped.work(queued).series.state == "done"
    Transfer.recover_all(stepped.store)
    series = stepped.judge(cut_off[0].SeriesInstanceUID).series
    assert (series.state, series.image_count) == ("held", 4)

    assert restore(answer.out.split()[-1]).code == 0
    assert image_files(stepped, later) == later_files


def test_a_backup_shares_files_with_the_last_and_restores_on_a_bare_machine(
    stepped, back_up, cli, tmp_path, database_url, request
):
    uid = done(stepped)
    first, second = back_up(), back_up()
    name = image_files(stepped, uid)[0].relative_to(stepped.store.data_dir)
    assert (second / name).samefile(first / name)
    assert not (second / name).samefile(stepped.store.path(name))
    assert second.stat().st_mode & 0o077 == 0
    shutil.rmtree(first)

    site = shutil.copytree(second / "site", tmp_path / "elsewhere")
    config = site / "aiace-node.toml"
    if database_url:
        new_url = request.getfixturevalue("postgres").new_database()
        config.write_text(config.read_text().replace(database_url, new_url))
    answer = cli("restore", second, "--yes", "--config", config)
    assert answer.code == 0, answer.err
    with open_store(load_settings(config)).read() as session:
        assert history(session, uid).series.state == "done"
    assert (site / "data" / name).read_bytes() == stepped.store.path(name).read_bytes()
    assert (site / "routing_rules" / "bone.toml").exists()


def test_a_damaged_backup_changes_nothing(stepped, back_up, restore):
    name = image_files(stepped, done(stepped))[0].relative_to(stepped.store.data_dir)
    folder = back_up()
    later = done(stepped)
    (folder / name).write_bytes((folder / name).read_bytes()[:-1] + b"\xff")
    assert f"missing or damaged, such as {name}" in restore(folder).err
    assert f"the newest in it is {folder}" in restore(folder.parent).err

    contents = json.loads((folder / "backup.json").read_text())
    for key, value, cause in (
        ("files", {"spool/../../outside": [1, ""]}, "damaged"),
        ("revisions", ["9999"], "later release"),
    ):
        (folder / "backup.json").write_text(json.dumps(contents | {key: value}))
        assert cause in restore(folder).err
    assert len(image_files(stepped, later)) == 6


def test_a_backup_goes_neither_into_the_data_nor_under_a_missing_share(stepped, cli, tmp_path):
    inside = cli("backup", stepped.store.data_dir / "copy", "--config", stepped.config)
    assert "lies within data_dir" in inside.err
    assert "cannot write" in cli("backup", tmp_path / "share" / "x", "--config", stepped.config).err


def test_an_upgrade_backs_up_first_and_the_old_release_can_go_back(
    stepped, restore, tmp_path, monkeypatch
):
    uid, settings = done(stepped), stepped.node.settings
    with stepped.store.read() as session:
        head = session.scalar(text("SELECT version_num FROM alembic_version"))
    next_release = shutil.copytree(database.MIGRATIONS, tmp_path / "migrations")
    (next_release / "versions" / "9999_next.py").write_text(
        f'from alembic import op\nrevision, down_revision = "9999", "{head}"\n'
        'def upgrade():\n    op.execute("CREATE TABLE next (uid TEXT REFERENCES series (uid))")\n'
    )
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", next_release)
        assert inspect(open_store(settings).engine).has_table("next")
    (copy,) = (settings.data_dir / "backups").glob("*-before-migration")
    assert read_contents(copy).revisions == (head,)

    with pytest.raises(InputError, match=r"later release of aiace-node \(schema 9999\)"):
        open_store(settings)
    answer = restore(copy)
    assert answer.code == 0, answer.err
    assert not inspect(open_store(settings).engine).has_table("next")
    assert stepped.history(uid).series.state == "done"
