"""The node's settings file."""

import ipaddress
import re
import socket
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)

from aiace_node.geometry.sides import side_of
from aiace_node.tls import MutualTls, Tls
from aiace_node.toml_file import ONE_OR_MORE, LocalPath, SettingsError, Table, load_toml, suggest

RESTART_KEYS = (
    "data_dir",
    "database_url",
    "workers.segment_on_node",
    "dicom.host",
    "dicom.port",
    "http.host",
    "http.port",
    "http.tls",
    "http.behind_tls_proxy",
)
"""Read only at the start. A change to any other key takes effect while the node runs."""

WEBHOOK_TEXTS = {
    "held": "A series or its result is held; see the worklist.",
    "kept": "A result is kept back until somebody releases it; see the worklist.",
    "failed": "A job or a delivery has failed; see the worklist.",
    "superseded": "A structure set that was sent must no longer be used; see the worklist.",
    "drift": "The corrections to an organ have drifted; see the QA report.",
    "delayed": "A destination is not taking deliveries; they are still being tried.",
    "refused": "Images were refused; see `aiace-node jobs events`.",
    "reminder": "Series have been waiting for somebody for over a day; see the worklist.",
    "worker_lost": "A worker fell silent during a job; see `aiace-node jobs workers`.",
    "low_disk": "The disk is nearly full.",
    "settings_refused": "A change to the settings was refused; run `aiace-node check`.",
    "restart_needed": "A change to the settings takes effect only after a restart.",
}
"""The events that can be posted. Their own messages may name a patient; these cannot."""


def _check_ae_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title):
        raise ValueError(f"{title!r} is not an AE title: 1 to 16 ASCII characters, no backslash")
    return title


def _check_host(host: str) -> str:
    is_name = re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", host, re.ASCII)
    if is_name and re.search("[A-Za-z]", host):
        return host
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        raise ValueError(f"{host!r} is neither an IP address nor a host name") from None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _check_database_url(url: object) -> object:
    """The message never quotes it. A second @ would put part of the password in the host's name."""
    login, server = r"([^@\s/:]+(:[^@\s]*)?@)?", r"([\w.-]*|\[[\w:]+\])(:\d+)?"
    shape = rf"postgres(ql)?://{login}{server}/[^@\s?/]+(\?[^@\s]*)?"
    if not (isinstance(url, str) and re.fullmatch(shape, url.strip())):
        raise ValueError(
            'should be "postgresql://USER:PASSWORD@HOST:PORT/DATABASE";'
            " in the password, write @ as %40, % as %25 and a space as %20"
        )
    return url.strip()


AeTitle = Annotated[str, AfterValidator(_check_ae_title)]
Host = Annotated[str, AfterValidator(_check_host)]
Port = Annotated[int, Field(ge=1, le=65535, strict=True)]
Duration = Annotated[float, Field(gt=0, strict=True)]


class Dicom(Table):
    ae_title: AeTitle = "AIACE"
    host: Host = "127.0.0.1"
    port: Port = 11112
    quiet_seconds: Duration = 10
    tls: MutualTls | None = None


class Http(Table):
    host: Host = "127.0.0.1"
    port: Port = 8080
    editor_model: str = "aiace"
    tls: Tls | None = None
    behind_tls_proxy: bool = False

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}"

    @model_validator(mode="after")
    def _is_not_plain_on_a_network(self) -> Self:
        if not (self.tls or self.behind_tls_proxy or is_loopback(self.host)):
            raise ValueError(
                f"on {self.host}, tokens and images would cross the network unencrypted;"
                " add [http.tls], or set behind_tls_proxy = true if a proxy ends TLS"
            )
        return self


class Peer(Table):
    """Another system, reached either over DICOM or through a folder."""

    ae_title: AeTitle | None = None
    host: Host | None = None
    folder: LocalPath | None = None
    tls: bool | None = None
    """By default, whether the node has [dicom.tls]."""
    certificate_name: Annotated[str, Field(min_length=1)] | None = None
    """The name that its certificate must bear. When we call it, the default is `host`."""

    def addresses(self) -> set[str]:
        """The IP addresses that `host` has just now."""
        try:
            found = socket.getaddrinfo(self.host, None) if self.host else []
        except socket.gaierror:
            return set()
        return {str(entry[4][0]) for entry in found}

    def is_caller(self, ae_title: str, address: str) -> bool:
        """Whether an association from this calling AE title and IP address is this peer's."""
        # A dual-stack listener reports IPv4 callers as ::ffff:a.b.c.d.
        address = address.removeprefix("::ffff:")
        return ae_title.strip() == self.ae_title and address in self.addresses()

    def _require_folder_or(self, *keys: str) -> Self:
        missing = [key for key in keys if getattr(self, key) is None]
        choice = f"give either folder, or {', '.join(keys[:-1])} and {keys[-1]}"
        if self.folder is None and missing:
            raise ValueError(f"{missing[0]} is missing; {choice}")
        if self.folder is not None and len(missing) < len(keys):
            raise ValueError(f"{choice}, not both")
        return self


class Source(Peer):
    quiet_seconds: Duration | None = None

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        return self._require_folder_or("ae_title", "host")


class Destination(Peer):
    port: Port | None = None
    forward_ct: bool = False
    """Send the CT, unchanged, ahead of the structure set."""
    format: Literal["rtstruct", "seg"] = "rtstruct"
    holes: Literal["keyhole", "nested"] = "keyhole"
    retry_hours: Duration = 120
    """How long a delivery is retried; the default outlasts a weekend with two holidays."""

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        return self._require_folder_or("ae_title", "host", "port")


class Qa(Table):
    unchanged_mm: Annotated[float, Field(gt=0, le=10, strict=True)] = 0.6
    """An outline that moved no farther than this was resampled, not edited."""
    meaningful_mm: Annotated[float, Field(gt=0, strict=True)] = 2.0
    tolerance_mm: Annotated[float, Field(gt=0, strict=True)] = 2.0
    """For surface Dice."""
    min_cases: Annotated[int, Field(ge=3, strict=True)] = 10
    aliases: dict[str, Annotated[tuple[str, ...], ONE_OR_MORE]] = Field(default_factory=dict)
    """For each organ, the other names that it goes by."""

    @field_validator("aliases")
    @classmethod
    def _are_unambiguous(cls, aliases: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        organ_of: dict[str, str] = {}
        for organ, names in aliases.items():
            if {"left", "right"} <= {side_of(name) for name in (organ, *names)}:
                raise ValueError(f"{organ} has names for both the left and the right side")
            for name in (organ, *names):
                if (first := organ_of.setdefault(name.casefold(), organ)) != organ:
                    raise ValueError(f"{name} is listed under both {first} and {organ}")
        return aliases


Days = Annotated[float, Field(ge=1, le=36500, strict=True)]


class Housekeeping(Table):
    images_days: Days = 30
    unmatched_days: Days = 14
    """Also for dose reports and other objects that are of no use here."""
    records_days: Days = 365
    """After its images have gone: a series' geometry, results and history."""
    keep_reviewed_cts: bool = False
    """Keep the CT of every QA case, to train on."""
    reserve_gb: Annotated[float, Field(ge=0, strict=True)] = 2


class Webhook(Table):
    url: str = Field(repr=False)
    authorization: str = Field("", repr=False)
    events: Annotated[tuple[str, ...], ONE_OR_MORE] = tuple(WEBHOOK_TEXTS)
    details: bool = False
    """Add the series' UID and the event's own message, which may name a patient."""

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        parts = urlsplit(url)
        if not (re.fullmatch(r"https?://[!-~]+", url) and parts.hostname and parts.port != 0):
            raise ValueError("should be an http:// or https:// address, in ASCII without spaces")
        if parts.username is not None:
            raise ValueError("must not hold a user name; set authorization instead")
        return url

    @field_validator("authorization")
    @classmethod
    def _fits_a_header(cls, value: str) -> str:
        if not re.fullmatch(r"[ -~]*", value):
            raise ValueError("should be one line of ASCII")
        return value

    @field_validator("events")
    @classmethod
    def _are_known(cls, events: tuple[str, ...]) -> tuple[str, ...]:
        for kind in set(events) - set(WEBHOOK_TEXTS):
            raise ValueError(f"there is no event {kind!r}; {suggest(kind, WEBHOOK_TEXTS)}")
        return events

    @model_validator(mode="after")
    def _details_are_encrypted(self) -> Self:
        parts = urlsplit(self.url)
        if self.details and parts.scheme == "http" and not is_loopback(parts.hostname or ""):
            raise ValueError("details may name a patient, so they need an https:// url")
        return self


class Workers(Table):
    segment_on_node: bool = True
    """False leaves all segmentation to `aiace-node worker`."""
    takeover_seconds: Annotated[float, Field(ge=1, strict=True)] = 60
    """A worker that has been silent this long loses its job to another."""
    job_minutes: Duration = 60
    """A job that runs longer has hung, and its worker restarts."""


class Settings(Table):
    data_dir: LocalPath = Path("data")
    rules_dir: LocalPath = Path("routing_rules")
    models_dir: LocalPath | None = None
    database_url: Annotated[SecretStr, BeforeValidator(_check_database_url)] | None = None
    """None is SQLite, in `data_dir`."""
    workers: Workers = Workers()
    dicom: Dicom = Dicom()
    http: Http = Http()
    qa: Qa = Qa()
    housekeeping: Housekeeping = Housekeeping()
    webhook: Webhook | None = None
    sources: dict[str, Source] = Field(default_factory=dict)
    destinations: dict[str, Destination] = Field(default_factory=dict)

    def quiet_seconds(self, source: str) -> float:
        """The quiet time for series from the source of this name."""
        own = self.sources[source].quiet_seconds if source in self.sources else None
        return own or self.dicom.quiet_seconds

    def tls_with(self, peer: Peer) -> MutualTls | None:
        """None for a peer that is spoken to in plain DICOM."""
        return None if peer.tls is False or peer.folder else self.dicom.tls

    @model_validator(mode="after")
    def _tls_is_in_force_where_asked(self) -> Self:
        peers: dict[str, Peer] = {f"sources.{n}": peer for n, peer in self.sources.items()}
        peers |= {f"destinations.{n}": peer for n, peer in self.destinations.items()}
        for name, peer in peers.items():
            if (peer.tls or peer.certificate_name) and not self.tls_with(peer):
                key = "tls" if peer.tls else "certificate_name"
                raise ValueError(f"{name}.{key}: needs [dicom.tls], and a host that uses it")
        return self

    @model_validator(mode="after")
    def _models_dir_exists(self) -> Self:
        """Otherwise a bundled model would silently stand in for a department's of the same name."""
        if self.models_dir and not self.models_dir.is_dir():
            raise ValueError(f"models_dir: there is no folder {self.models_dir}")
        return self

    @model_validator(mode="after")
    def _somebody_can_segment(self) -> Self:
        if not (self.workers.segment_on_node or self.database_url):
            raise ValueError("workers.segment_on_node: other workers need database_url")
        return self

    @model_validator(mode="after")
    def _ports_differ(self) -> Self:
        if self.http.port == self.dicom.port and self.http.host == self.dicom.host:
            raise ValueError(f"http.port: {self.http.port} is already dicom.port")
        return self

    @model_validator(mode="after")
    def _sources_differ(self) -> Self:
        seen: dict[tuple[object, ...], str] = {}
        for name, source in self.sources.items():
            first = seen.setdefault((source.ae_title, source.host, source.folder), name)
            if first != name:
                raise ValueError(f"sources.{name}: has the same address as sources.{first}")
        return self

    @model_validator(mode="after")
    def _watched_folders_stand_apart(self) -> Self:
        """Files are taken out of a watched folder, so it must hold nothing that is to be kept."""
        watched = {f"sources.{n}.folder": s.folder for n, s in self.sources.items() if s.folder}
        others = {f"destinations.{n}.folder": d.folder for n, d in self.destinations.items()}
        others |= {key: getattr(self, key) for key in ("data_dir", "rules_dir", "models_dir")}
        for key, folder in watched.items():
            for other_key, other in (others | watched).items():
                if other and other_key != key and other.is_relative_to(folder):
                    raise ValueError(
                        f"{key}: the node empties this folder, and {other_key} lies within it;"
                        " give it a folder of its own"
                    )
        return self


def load_settings(path: Path) -> Settings:
    if not path.exists():
        advice = "name yours with --config FILE, or make one with `aiace-node init DIR`"
        raise SettingsError(f"{path}: there is no such settings file; {advice}")
    return load_toml(path, Settings)
