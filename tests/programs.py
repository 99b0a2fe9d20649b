"""Finding system programs, and ports for them."""

import glob
import os
import shutil
import socket
import sysconfig


def find_program(name):
    """Skips Python's own scripts: pynetdicom installs namesakes of DCMTK's tools there."""
    scripts = os.path.realpath(sysconfig.get_path("scripts"))
    folders = [folder for folder in os.get_exec_path() if os.path.realpath(folder) != scripts]
    folders = ["/usr/bin", "/usr/sbin", *folders, *glob.glob("/usr/lib/postgresql/*/bin")]  # noqa: PTH207
    return shutil.which(name, path=os.pathsep.join(folders))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
