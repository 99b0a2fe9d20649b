"""Keeping the data folder to the one account that runs the node."""

import os
import pwd
from pathlib import Path

from aiace_node.errors import InputError


def keep_private(data_dir: Path) -> None:
    """Close the folder to other accounts, and likewise all that this process writes from now on.

    Even root is turned away from another account's folder: the lock files and the database's
    journal that it left there would stop the node.
    """
    status = data_dir.stat()
    if status.st_uid != os.geteuid():
        owner = _account(status.st_uid)
        raise InputError(
            f"data_dir: {data_dir} belongs to the account {owner}, which alone may use it;"
            f" run this as `sudo -u {owner} aiace-node ...`"
        )
    if status.st_mode & 0o077:
        data_dir.chmod(0o700)
    os.umask(0o077)


def _account(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"'#{uid}'"
