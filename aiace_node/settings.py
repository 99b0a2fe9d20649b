"""The node's settings file."""

import ipaddress
import re
import socket
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from aiace_node.geometry.sides import side_of
from aiace_node.tls import MutualTls, Tls
from aiace_node.toml_file import ONE_OR_MORE, LocalPath, Table, load_toml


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


class Settings(Table):
    data_dir: LocalPath = Path("data")
    rules_dir: LocalPath = Path("routing_rules")
    models_dir: LocalPath | None = None
    dicom: Dicom = Dicom()
    http: Http = Http()
    qa: Qa = Qa()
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
    return load_toml(path, Settings)
