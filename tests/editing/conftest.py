import pytest

from aiace_node.editing.editor import Editor
from aiace_node.models.store import ModelStore


@pytest.fixture(scope="session")
def editor():
    return Editor(ModelStore().get("aiace"))
