"""A watched folder. Notifications only prompt a scan, so one that never comes loses nothing."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG
from typing import Literal, NoReturn

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from aiace_node.dicom.elements import DicomError, NotDicomError, TruncatedError
from aiace_node.intake.transfer import MAX_OBJECT_BYTES, Sender, Transfer
from aiace_node.store import spool
from aiace_node.store.database import Store
from aiace_node.store.node import Node

log = logging.getLogger(__name__)

SETTLE_SECONDS = 1.0
"""A file is read once it has not changed for this long."""
STUCK_SECONDS = 30.0
"""A half-copied file keeps the transfer open for this long; then its series is held."""
RESCAN_SECONDS = 5.0
BUSY_SCAN_SECONDS = 0.25
NEW_SOURCE_SECONDS = 1.0

_DICOM = ".dcm", ".ima", ".img"

Signature = tuple[int, int, int]


@dataclass
class _File:
    signature: Signature
    unchanged_since: float
    state: Literal["waiting", "stored", "passed_over"] = "waiting"


def watch_sources_forever(node: Node, transfer_ended: threading.Event) -> NoReturn:
    """Keeps one thread on each folder that the settings name."""
    threads: dict[Path, threading.Thread] = {}
    while True:
        threads = {folder: thread for folder, thread in threads.items() if thread.is_alive()}
        for folder, sender in _senders(node).items():
            if folder not in threads:
                watch = WatchedFolder(node.store, folder, sender, transfer_ended).watch
                threads[folder] = threading.Thread(target=watch, args=(node,), daemon=True)
                threads[folder].start()
        time.sleep(NEW_SOURCE_SECONDS)


def _senders(node: Node) -> dict[Path, Sender]:
    settings = node.settings
    return {
        source.folder: Sender(name, settings.quiet_seconds(name))
        for name, source in settings.sources.items()
        if source.folder
    }


class WatchedFolder:
    """All that lands in one burst is one transfer, which ends when no file is left waiting."""

    def __init__(
        self, store: Store, folder: Path, sender: Sender, transfer_ended: threading.Event
    ) -> None:
        self._store = store
        self._folder = folder
        self._sender = sender
        self._transfer_ended = transfer_ended
        self._transfer: Transfer | None = None
        self._files: dict[Path, _File] = {}
        self._reserve_gb = 0.0

    def watch(self, node: Node) -> None:
        """Until the settings no longer name the folder. A burst under way is taken in whole."""
        changed = threading.Event()
        with ExitStack() as stack:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                stack.callback(_notify(self._folder, changed).stop)
            except OSError as error:
                log.warning("%s: %s; it is still scanned", self._folder, error.strerror)
            self._scan_while_named(node, changed)
        if self._transfer:
            self._transfer.close_patiently("Its folder was no longer watched.")
            self._transfer_ended.set()
        log.info("source %s: its folder is no longer watched", self._sender.source)

    def _scan_while_named(self, node: Node, changed: threading.Event) -> None:
        is_busy = False
        while (sender := _senders(node).get(self._folder)) or is_busy:
            self._sender = sender or self._sender
            self._reserve_gb = node.settings.housekeeping.reserve_gb
            changed.clear()
            is_busy = False
            try:
                is_busy = self.scan(time.monotonic())
            except OSError as error:  # Without the file's name, which may be a patient's.
                log.error(
                    "source %s: cannot take files in: %s", self._sender.source, error.strerror
                )
            except Exception:
                log.exception("source %s: cannot take files in", self._sender.source)
            if is_busy:
                time.sleep(BUSY_SCAN_SECONDS)
            else:
                changed.wait(RESCAN_SECONDS)

    def scan(self, now_s: float) -> bool:
        """Do what can be done at this moment. Returns whether there will be more to do."""
        listing = list(_walk(self._folder))
        before, self._files = self._files, {}
        for path, signature in listing:
            known = before.get(path)
            is_same = known is not None and known.signature == signature
            self._files[path] = known if known and is_same else _File(signature, now_s)
        due = [
            (path, file)
            for path, file in self._files.items()
            if file.state == "waiting" and now_s - file.unchanged_since >= SETTLE_SECONDS
        ]
        for path, file in due:
            self._take(path, file, is_stuck=now_s - file.unchanged_since >= STUCK_SECONDS)
        # After taking files, look once more: others may have come meanwhile.
        if due or any(file.state == "waiting" for file in self._files.values()):
            return True
        if self._transfer:
            self._transfer.close_patiently()
            self._transfer = None
            self._transfer_ended.set()
        for path, file in self._files.items():
            # Windows gives a file its full size before it copies. If such a copy had only paused,
            # it is read again when it goes on, and the conflict holds the series.
            if file.state == "stored" and now_s - file.unchanged_since > self._sender.quiet_seconds:
                self._remove(path, file)
        return any(file.state == "stored" for file in self._files.values())

    def _take(self, path: Path, file: _File, is_stuck: bool) -> None:
        transfer = self._transfer = self._transfer or Transfer(self._store, self._sender)
        transfer.reserve_gb = self._reserve_gb
        name = path.relative_to(self._folder)
        data = b""
        try:
            data = _read(path, file.signature[0])
            transfer.receive(data)
        except NotDicomError:
            file.state = "passed_over"
        except DicomError as error:
            if is_stuck or not isinstance(error, TruncatedError):
                transfer.lose(data, f"The file {str(name)!r} was left in the folder: {error}.")
                file.state = "passed_over"
        else:
            file.state = "stored"

    def _remove(self, path: Path, file: _File) -> None:
        file.state = "passed_over"
        try:
            if _signature(path.stat()) == file.signature:
                path.unlink()
        except FileNotFoundError:
            pass
        except OSError as error:
            log.warning("source %s: a stored file stays: %s", self._sender.source, error.strerror)
        for parent in path.relative_to(self._folder).parents[:-1]:
            spool.remove_if_empty(self._folder / parent)


def _read(path: Path, size: int) -> bytes:
    # An empty file may be an image whose copy has just begun, unless it is a marker like done.txt.
    is_marker = not size and path.suffix[1:].isalpha() and path.suffix.lower() not in _DICOM
    if is_marker or size > MAX_OBJECT_BYTES:
        raise NotDicomError("it is not an image")
    try:
        data = path.read_bytes()
    except OSError as error:  # A share locks a file that is being written.
        raise TruncatedError(f"it cannot be read: {error.strerror}") from error
    if not any(data[:1024]):
        raise TruncatedError("it is empty so far")
    return data


def _walk(folder: Path) -> Iterator[tuple[Path, Signature]]:
    """Hidden files are passed over: copying tools use such names until they have finished."""

    def on_error(error: OSError) -> None:
        # A share that has gone away must not look like one in which nothing is left to wait for.
        is_ordinary = isinstance(error, PermissionError | FileNotFoundError)
        if not is_ordinary or Path(error.filename) == folder:
            raise error

    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            with suppress(FileNotFoundError, PermissionError):
                if S_ISREG((status := path.stat()).st_mode):
                    yield path, _signature(status)


def _signature(status: os.stat_result) -> Signature:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _notify(folder: Path, changed: threading.Event) -> BaseObserver:
    class Handler(events.FileSystemEventHandler):
        def on_any_event(self, event: events.FileSystemEvent) -> None:
            if event.event_type in ("created", "modified", "moved"):
                changed.set()

    observer = Observer()
    observer.schedule(Handler(), str(folder), recursive=True)
    observer.start()
    return observer
