"""Certificates in the settings, and the TLS contexts made from them."""

import ssl
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from aiace_node.errors import InputError
from aiace_node.toml_file import Table, from_the_files_folder

# Forward secrecy and authenticated encryption only, as BCP 195 asks. TLS 1.3 has no others.
_TLS_1_2_CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20"


LinkedPath = Annotated[Path, AfterValidator(from_the_files_folder)]
"""Its links are followed at each use, since some tools renew a certificate by turning one."""


class TlsError(InputError, ValueError):
    """A certificate or key that cannot be used."""


class Tls(Table):
    """The node's own certificate. The files are read again when they change."""

    certificate: LinkedPath
    key: LinkedPath

    def server_context(self) -> ssl.SSLContext:
        return _current(ssl.PROTOCOL_TLS_SERVER, self.certificate, self.key, None)

    def renewing_context(self) -> ssl.SSLContext:
        """For a server that takes one context for life: each handshake gets the current files."""

        def swap(connection: Any, *_: object) -> None:
            with suppress(TlsError):  # Halfway through a renewal, the old pair still serves.
                connection.context = self.server_context()

        context = self.server_context()
        context.sni_callback = swap
        return context

    def expires_at(self) -> datetime:
        """Raises `ssl.SSLError` for a certificate that is not valid now."""
        # `ssl` decodes only a peer's certificate, so the node shakes hands with itself.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        _trust(context, self.certificate)
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = context.wrap_bio(down, up)
        server = Tls.server_context(self).wrap_bio(up, down, server_side=True)
        for end in (client, server):
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
        client.do_handshake()
        fields: Any = client.getpeercert()
        return datetime.fromtimestamp(ssl.cert_time_to_seconds(fields["notAfter"]), UTC)

    @model_validator(mode="after")
    def _can_be_loaded(self) -> Self:
        self.server_context()
        return self


class MutualTls(Tls):
    """Both ends show a certificate, as DICOM's secure profiles have it."""

    trusted: LinkedPath
    """Certificate authorities, or the peers' own certificates, one after another."""

    def server_context(self) -> ssl.SSLContext:
        return _current(ssl.PROTOCOL_TLS_SERVER, self.certificate, self.key, self.trusted)

    def client_context(self) -> ssl.SSLContext:
        return _current(ssl.PROTOCOL_TLS_CLIENT, self.certificate, self.key, self.trusted)


def peer_names(connection: ssl.SSLSocket) -> set[str]:
    """The DNS names and addresses in the peer's certificate, or else its common name."""
    fields: Any = connection.getpeercert()
    names = [name for _, name in fields.get("subjectAltName", ())]
    common = [value for part in fields["subject"] for key, value in part if key == "commonName"]
    return {name.casefold() for name in names or common}


def explain(error: OSError) -> str:
    """Why a handshake failed, without OpenSSL's file names and line numbers."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the certificate is not accepted: {error.verify_message.rstrip('.')}"
    if isinstance(error, ssl.SSLError) and error.reason:
        return error.reason.replace("_", " ").lower()
    return "no answer in time" if isinstance(error, TimeoutError) else "the connection was closed"


def _current(protocol: int, certificate: Path, key: Path, trusted: Path | None) -> ssl.SSLContext:
    try:
        files = [path.stat() for path in (certificate, key, trusted) if path]
        stamps = tuple(stamp for file in files for stamp in (file.st_ino, file.st_ctime_ns))
        return _load(protocol, certificate, key, trusted, stamps)
    except OSError as error:
        raise TlsError(f"{error.filename} cannot be read: {error.strerror}") from None


@lru_cache(8)
def _load(
    protocol: int, certificate: Path, key: Path, trusted: Path | None, _stamps: tuple[int, ...]
) -> ssl.SSLContext:
    for path in filter(None, (certificate, key, trusted)):
        path.open().close()  # OpenSSL would not say which file it may not read.
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(_TLS_1_2_CIPHERS)
    try:
        # Without a password, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        raise TlsError(
            f"{certificate} and {key} are not a PEM certificate and its key without a passphrase"
        ) from None
    if trusted:
        _trust(context, trusted)
        if protocol == ssl.PROTOCOL_TLS_SERVER:
            context.num_tickets = 0  # A reader that polls would take a ticket for a message.
    return context


def _trust(context: ssl.SSLContext, trusted: Path) -> None:
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(trusted)
    except ssl.SSLError:
        raise TlsError(f"{trusted} holds no PEM certificate") from None
