from aiace_node.settings import load_settings
from aiace_node.store.database import open_store
from aiace_node.store.tokens import list_tokens


def test_a_ruined_database_is_set_aside_by_a_restore(cli, tmp_path):
    (config := tmp_path / "node.toml").write_text('data_dir = "data"')
    cli("token", "create", "Tester", "--config", config)
    folder = cli("backup", tmp_path / "backups", "--config", config).out.strip()
    for path in list((tmp_path / "data").glob("node.sqlite*")):
        path.unlink()
    (tmp_path / "data" / "node.sqlite").write_text("ruined " * 1000)

    answer = cli("restore", folder, "--yes", "--config", config)
    assert answer.code == 0, answer.err
    assert [token.name for token in list_tokens(open_store(load_settings(config)))] == ["Tester"]
    (kept,) = (tmp_path / "data" / "backups").glob("*/node.sqlite")
    assert kept.read_text().startswith("ruined")
