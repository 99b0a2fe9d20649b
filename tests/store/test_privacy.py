import os

import pytest

from aiace_node.errors import InputError
from aiace_node.settings import Settings
from aiace_node.store.database import open_store


def test_a_folder_that_was_made_open_to_all_is_closed(tmp_path):
    tmp_path.chmod(0o777)
    os.umask(0o022)
    open_store(Settings.model_construct(data_dir=tmp_path))
    assert {path.stat().st_mode & 0o077 for path in (tmp_path, *tmp_path.rglob("*"))} == {0}


def test_root_leaves_nothing_in_another_accounts_folder(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can give a folder away")
    os.chown(tmp_path, 65534, 65534)
    with pytest.raises(InputError, match="sudo -u nobody aiace-node"):
        open_store(Settings.model_construct(data_dir=tmp_path))
    assert not list(tmp_path.iterdir())
