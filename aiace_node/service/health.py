"""How a process shows the supervisor that it is at work, and the supervisor shows systemd."""

import mmap
import os
import socket
import time
from contextlib import suppress
from ctypes import c_uint64

_REPEAT_SECONDS = 2.0

_beats = c_uint64()
_last_message, _last_sent_s = "", 0.0


def count_next_childs_beats() -> c_uint64:
    """Call it just before a fork. It counts in memory that the two processes share."""
    global _beats
    _beats = c_uint64.from_buffer(mmap.mmap(-1, 8))
    return _beats


def beat() -> None:
    """Call it every few seconds from the loop that does the process' work, once that has begun."""
    _beats.value += 1


def notify(*assignments: str) -> None:
    """sd_notify(3). Outside systemd there is no socket, and nobody to tell."""
    global _last_message, _last_sent_s
    message, now_s = "\n".join(assignments), time.monotonic()
    if message == _last_message and now_s - _last_sent_s < _REPEAT_SECONDS:
        return
    _last_message, _last_sent_s = message, now_s
    if address := os.environ.get("NOTIFY_SOCKET"):
        # A message that is lost must not stop the node; the watchdog sees to a lasting fault.
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.setblocking(False)
            abstract = address.startswith("@")
            link.sendto(message.encode(), f"\0{address[1:]}" if abstract else address)
