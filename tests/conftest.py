"""Fixtures for the real data, Debian's programs and the command line."""

import os
import tarfile
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from aiace_node.cli.main import main
from tests.programs import find_program

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def _forbid_skip(report):
    """With the real data at hand the run is meant to be complete; only a GPU may be missing."""
    needs_gpu = "gpu" in getattr(report, "keywords", ())
    if report.skipped and os.environ.get("AIACE_TEST_DATA") and not needs_gpu:
        report.outcome = "failed"
        report.longrepr = f"AIACE_TEST_DATA is set, so nothing may be skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def test_data():
    """The folder with dicom/, openkbp/, sarcoma/ and two-observers/."""
    if not (folder := os.environ.get("AIACE_TEST_DATA")):
        pytest.skip("needs the real data: set AIACE_TEST_DATA")
    return Path(folder).resolve()


def _unpacked(name):
    @pytest.fixture(scope="session", name=name.replace("-", "_"))
    def fixture(test_data, tmp_path_factory):
        """The archive's contents, shared by all tests: copy before changing anything."""
        folder = tmp_path_factory.mktemp(name)
        with tarfile.open(test_data / "dicom" / f"{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        return folder / name

    return fixture


head_neck = _unpacked("head-neck")
thorax = _unpacked("thorax")
vendors = _unpacked("vendors")


@pytest.fixture(scope="session")
def program():
    """`program("storescu")` is the path of a system program; the test skips without it."""
    return lambda name: find_program(name) or pytest.skip(f"needs the program {name}")


@pytest.fixture(scope="session")
def postgres(program):
    """A running server; `postgres.new_database()` is a `database_url` for the settings."""
    from tests.postgres import Postgres

    program("initdb")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def database_url(request):
    """None, for SQLite. Tests marked `on_both_databases` run again with a PostgreSQL URL."""
    if getattr(request, "param", "sqlite") == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return None


def pytest_generate_tests(metafunc):
    is_marked = metafunc.definition.get_closest_marker("on_both_databases")
    if is_marked and "database_url" in metafunc.fixturenames:
        metafunc.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """`cli("check", "--config", path)` runs `aiace-node` in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return CommandResult(stop.value.code or 0, *capsys.readouterr())

    return run
