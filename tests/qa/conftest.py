import pytest

from tests.qa.studies import Study
from tests.web.browser import chromium


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.fixture
def browser(program):
    with chromium(program("chromium")) as browser:
        yield browser
