"""The whole database as one file, taken while it is in use, and put back."""

import os
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from aiace_node.errors import InputError

NAMES = {"sqlite": "database.sqlite", "postgresql": "database.pgdump"}


def dump(engine: sa.Engine, path: Path) -> None:
    """As it was at one moment. Writers are not held up."""
    if engine.name == "postgresql":
        _run(engine, "pg_dump", "--format=custom", "--file", str(path))
        return
    with engine.connect() as connection:
        # Unlike a copy of the pages, this leaves out whatever has been deleted.
        connection.execute(sa.text("VACUUM INTO :path"), {"path": str(path)})


def load(engine: sa.Engine, path: Path) -> None:
    """In place of all that the database holds, in one transaction."""
    if engine.name == "postgresql":
        _load_postgresql(engine, path)
        return
    source = sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)
    with closing(source), closing(sqlite3.connect(str(engine.url.database), timeout=60)) as target:
        source.backup(target)


def _load_postgresql(engine: sa.Engine, path: Path) -> None:
    # pg_restore --clean would leave the tables that a later release added.
    quote = engine.dialect.identifier_preparer.quote
    drops = [f"DROP TABLE {quote(name)} CASCADE;" for name in sa.inspect(engine).get_table_names()]
    clear = " ".join(["DROP SCHEMA IF EXISTS dbos CASCADE;", *drops])
    with tempfile.NamedTemporaryFile(suffix=".sql") as script:
        _run(None, "pg_restore", "--no-owner", "--no-acl", "--file", script.name, str(path))
        strict = "--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1"
        _run(engine, "psql", *strict, "--command", clear, "--file", script.name)


def _run(engine: sa.Engine | None, program: str, *arguments: str) -> None:
    command, environment = [program, *arguments], dict(os.environ)
    if engine:
        url = engine.url
        # Everybody can read a command line, so the password goes another way.
        if password := url.password or url.query.get("password"):
            environment["PGPASSWORD"] = str(password)
        query = {key: value for key, value in url.query.items() if key != "password"}
        bare = sa.URL.create("postgresql", url.username, None, url.host, url.port, url.database)
        command += ["--no-password", "--dbname", bare.set(query=query).render_as_string()]
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    except FileNotFoundError:
        raise InputError(f"{program} is not installed; install postgresql-client") from None
    if done.returncode:
        # The lines of detail may quote rows.
        causes = [line for line in done.stderr.splitlines() if "error:" in line.lower()]
        raise InputError(f"{program} failed: {' '.join(causes[:1])}")
