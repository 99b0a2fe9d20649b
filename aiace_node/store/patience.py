"""Waiting out trouble that is the machine's and not the series'."""

import errno
import logging
import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy.exc import OperationalError

log = logging.getLogger(__name__)

T = TypeVar("T")

FIRST_WAIT_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 10.0
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


def will_pass(error: BaseException) -> bool:
    """Whether it comes of a full disk, or of a database that is away."""
    is_full = isinstance(error, OSError) and error.errno in _NO_ROOM
    return is_full or isinstance(error, OperationalError)


def patiently(action: Callable[[], T], *also: type[Exception]) -> T:
    """Repeat `action` until such trouble is over, and until it raises none of `also`.

    A commit can succeed and its answer be lost, so `action` must be safe to repeat after one.
    """
    wait_s = FIRST_WAIT_SECONDS
    while True:
        try:
            return action()
        except Exception as error:
            if not (will_pass(error) or isinstance(error, also)):
                raise
            log.warning("trying again in %g s: %s", wait_s, getattr(error, "orig", error))
        time.sleep(wait_s)
        wait_s = min(2 * wait_s, LONGEST_WAIT_SECONDS)
