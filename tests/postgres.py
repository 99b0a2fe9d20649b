"""A real PostgreSQL server on loopback, with a password, in a folder of its own."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from tests.programs import find_program, free_port

PASSWORD = "open-sesame-for-tests"


class Postgres:
    def __enter__(self):
        self.port = free_port()
        self._numbers = itertools.count(1)
        # PostgreSQL refuses to run as root, and its own account cannot enter pytest's folders.
        self._folder = Path(tempfile.mkdtemp(prefix="aiace-postgres-"))
        self._options = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        (self._folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            self._options |= {"user": "postgres", "group": "postgres", "extra_groups": []}
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, "postgres")
        options = "-D data -U aiace --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        subprocess.run([find_program("initdb"), *options.split()], check=True, **self._options)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        # Not UTC, so that a time which depends on the server's zone shows.
        options = f"-D data -h 127.0.0.1 -p {self.port} -F -c timezone=Asia/Tokyo"
        command = [find_program("postgres"), *options.split(), "-c", "unix_socket_directories="]
        self._server = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._options)
        while True:
            try:
                return self._execute("SELECT 1")
            except psycopg.OperationalError:
                assert self._server.poll() is None, "PostgreSQL did not start"
                time.sleep(0.05)

    def stop(self):
        """Drops every connection."""
        self._server.send_signal(signal.SIGINT)
        self._server.wait()

    def new_database(self):
        """The URL of an empty one, as the settings take it."""
        name = f"node_{next(self._numbers)}"
        self._execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://aiace:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _execute(self, statement):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(statement)
