"""Finding system programs, and ports for them."""

import glob
import os
import shutil
import socket
import subprocess
import sysconfig
import time
from contextlib import contextmanager


def find_program(name):
    """Skips Python's own scripts: pynetdicom installs namesakes of DCMTK's tools there."""
    scripts = os.path.realpath(sysconfig.get_path("scripts"))
    folders = [folder for folder in os.get_exec_path() if os.path.realpath(folder) != scripts]
    folders = ["/usr/bin", "/usr/sbin", *folders, *glob.glob("/usr/lib/postgresql/*/bin")]  # noqa: PTH207
    return shutil.which(name, path=os.pathsep.join(folders))


@contextmanager
def serving(command, port):
    """Runs a server for the length of the block, which begins once it listens."""
    with subprocess.Popen(command) as process:
        try:
            while True:
                assert process.poll() is None, f"{command[0]} ended"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.02)
            yield
        finally:
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
