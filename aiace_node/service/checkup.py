"""Whether the node could do its work with these settings, tried without changing anything."""

import errno
import os
import shutil
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from pynetdicom.sop_class import (  # type: ignore[attr-defined]
    CTImageStorage,
    RTStructureSetStorage,
    SegmentationStorage,
    Verification,
)
from sqlalchemy.exc import DatabaseError

from aiace_node.dicom.header import UNCOMPRESSED
from aiace_node.errors import InputError
from aiace_node.models.store import ModelStore
from aiace_node.pipeline.senders import SendError, associate
from aiace_node.routing.rules import load_rules, model_names
from aiace_node.settings import Destination, Dicom, Http, Settings, is_loopback, load_settings
from aiace_node.store import postgres, presence
from aiace_node.tls import Tls, explain

_ECHO_SECONDS = 5
_RENEW_WITHIN = timedelta(days=30)
_LOW_DISK_GB = 5


class Finding(NamedTuple):
    level: Literal["ok", "WARNING", "FAILED"]
    subject: str
    text: str


def examine(config: Path) -> Iterator[Finding]:
    """Raises `SettingsError` for mistakes in the files, since nothing can be tried then."""
    settings = load_settings(config)
    models = ModelStore(settings.models_dir)
    rules = load_rules(settings.rules_dir, settings.destinations, models)
    dicom, http = settings.dicom, settings.http
    runs = _is_running(settings.data_dir)
    yield _port("dicom", f"{dicom.ae_title} on {dicom.host}, port {dicom.port}", dicom, runs)
    yield _port("http", http.url, http, runs)
    for subject, tls in {"dicom.tls": dicom.tls, "http.tls": http.tls}.items():
        if tls:
            yield _certificate(subject, tls)
    yield from _sources(settings)
    for rule in rules:
        yield Finding("ok", f"rule {rule.name}", rule.summary)
    if not rules:
        yield Finding("WARNING", "rules", f"no .toml file in {settings.rules_dir}")
    for name in dict.fromkeys([*model_names(rules), http.editor_model]):
        yield _model(models, name)
    yield _folder("data_dir", settings.data_dir)
    if settings.database_url:
        yield _database(settings.database_url.get_secret_value())
    with ThreadPoolExecutor() as pool:
        examine_one = partial(_destination, settings=settings)
        yield from pool.map(examine_one, settings.destinations, settings.destinations.values())


def _is_running(data_dir: Path) -> bool:
    try:
        return presence.was_held(data_dir, "serve") and presence.is_ready(data_dir, "receiver")
    except OSError:  # The line on data_dir tells of that.
        return False


def _port(subject: str, text: str, place: Dicom | Http, node_runs: bool) -> Finding:
    """Only a warning, as the service may have rights that this command lacks."""
    family = socket.AF_INET6 if ":" in place.host else socket.AF_INET
    try:
        socket.create_server((place.host, place.port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRNOTAVAIL:
            return Finding("WARNING", subject, f"{text}: that is not an address of this machine")
        if not node_runs:
            return Finding("WARNING", subject, f"{text}: cannot listen: {error.strerror}")
    return Finding("ok", subject, text)


def _sources(settings: Settings) -> Iterator[Finding]:
    if not settings.sources:
        yield Finding("WARNING", "sources", "there are none, so no scanner may send")
    for name, source in settings.sources.items():
        subject, addresses = f"source {name}", source.addresses()
        if source.folder:
            yield _folder(subject, source.folder)
        elif not addresses:
            yield Finding("WARNING", subject, f"the name {source.host} has no address")
        elif is_loopback(settings.dicom.host) and not any(map(is_loopback, addresses)):
            advice = 'the node listens on this machine only; set dicom.host = "0.0.0.0"'
            yield Finding("WARNING", subject, f"{source.host} cannot connect: {advice}")
        else:
            yield Finding("ok", subject, f"{source.ae_title} at {source.host}")


def _model(models: ModelStore, name: str) -> Finding:
    from aiace_node.editing.editor import Editor
    from aiace_node.models.segmenter import Segmenter

    try:
        model = models.get(name)
        loaded = Segmenter(model) if model.kind == "segmentation" else Editor(model)
    except InputError as error:
        return Finding("FAILED", f"model {name}", str(error))
    return Finding("ok", f"model {name}", f"version {model.version}, on {loaded.device_name}")


def _folder(subject: str, folder: Path) -> Finding:
    """The node makes a folder that is missing, so what counts is the nearest one that is there."""
    existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
    if not existing.is_dir():
        return Finding("FAILED", subject, f"{existing} is not a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        return Finding("FAILED", subject, f"this account may not write to {existing}")
    free_gb = shutil.disk_usage(existing).free / 1e9
    text = f"{folder}{'' if existing == folder else ' (not there yet)'}, {free_gb:.1f} GB free"
    return Finding("WARNING" if free_gb < _LOW_DISK_GB else "ok", subject, text)


def _database(url: str) -> Finding:
    engine = postgres.create_engine(url)
    try:
        with engine.connect() as connection:
            version = connection.exec_driver_sql("SHOW server_version").scalar()
    except DatabaseError as error:
        return Finding("FAILED", "database", " ".join(str(error.orig).split()))
    finally:
        engine.dispose()
    return Finding("ok", "database", f"{engine.url.database}, on PostgreSQL {version}")


def _certificate(subject: str, tls: Tls) -> Finding:
    try:
        expires_at = tls.expires_at()
    except OSError as error:
        return Finding("WARNING", subject, f"{tls.certificate}: {explain(error)}")
    is_soon = expires_at - datetime.now(UTC) < _RENEW_WITHIN
    text = f"{tls.certificate} expires on {expires_at:%Y-%m-%d}"
    return Finding("WARNING" if is_soon else "ok", subject, text)


def _destination(name: str, destination: Destination, settings: Settings) -> Finding:
    subject = f"destination {name}"
    if destination.folder and not os.path.isdir(destination.folder.parent):  # noqa: PTH112
        missing = destination.folder.parent
        return Finding("WARNING", subject, f"there is no folder {missing}; is its share mounted?")
    if destination.folder:
        return _folder(subject, destination.folder)
    if not destination.addresses():
        return Finding("WARNING", subject, f"the name {destination.host} has no address")
    result_class = SegmentationStorage if destination.format == "seg" else RTStructureSetStorage
    needed = [Verification, result_class, *[CTImageStorage] * destination.forward_ct]
    contexts = [(sop_class, syntax) for sop_class in needed for syntax in UNCOMPRESSED]
    own_ae_title, tls = settings.dicom.ae_title, settings.tls_with(destination)
    try:
        association = associate(destination, own_ae_title, contexts, tls, _ECHO_SECONDS)
    except SendError as error:
        return Finding("WARNING", subject, f"{error} The node calls as {own_ae_title}.")
    place = (
        f"{destination.ae_title} at {destination.host}:{destination.port}{' by TLS' * bool(tls)}"
    )
    taken = {context.abstract_syntax for context in association.accepted_contexts}
    try:
        if refused := [sop_class.name for sop_class in needed if sop_class not in taken]:
            return Finding("WARNING", subject, f"{place} does not take {', '.join(refused)}")
        if association.send_c_echo().get("Status") != 0:
            return Finding("WARNING", subject, f"{place} fails C-ECHO")
    finally:
        association.release()
    return Finding("ok", subject, f"{place} answers C-ECHO and takes what the node sends")
