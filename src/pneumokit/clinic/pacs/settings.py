"""How a node listens, who may call it, and where it sends."""

import re
import ssl
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Self

from pneumokit.clinic.addresses import as_address, is_loopback
from pneumokit.errors import UsageError

_TITLE = r"[ -\[\]-~]{1,16}"


@dataclass(frozen=True)
class Peer:
    """A DICOM node to send to."""

    title: str
    host: str
    port: int

    @classmethod
    def from_text(cls, text: str) -> Self:
        """From `TITLE@HOST:PORT`."""
        match = re.fullmatch(rf"({_TITLE})@\[?([^@\[\]]+?)\]?:(\d+)", text)
        if not match or not 0 < int(match[3]) < 2**16 or not match[1].strip():
            raise UsageError(
                f"--send-to takes TITLE@HOST:PORT, as ORTHANC@127.0.0.1:4242; not {text!r}."
            )
        return cls(match[1], match[2], int(match[3]))


@dataclass(frozen=True)
class Caller:
    """Addresses that may connect and, unless it is empty, the title that they must give."""

    title: str
    network: IPv4Network | IPv6Network

    @classmethod
    def from_text(cls, text: str) -> Self:
        """From `ADDRESS`, `NETWORK/BITS`, or either after `TITLE@`."""
        title, _, network = text.rpartition("@")
        try:
            return cls(title.strip(), ip_network(network, strict=False))
        except ValueError as error:
            raise UsageError(
                f"--allow takes an IP address or network, as PACS@10.0.0.5 or 10.0.0.0/24; not "
                f"{text!r}. A title alone is no proof of who calls."
            ) from error

    def matches(self, title: str, host: str) -> bool:
        """Whether this admits a caller."""
        address = as_address(host)
        return self.title in ("", title.strip()) and address is not None and address in self.network


@dataclass(frozen=True)
class Tls:
    """With an `authority`, callers must show a certificate from it, and so must the destination."""

    certificate: Path | None = None
    key: Path | None = None
    authority: Path | None = None

    def context(self, purpose: ssl.Purpose) -> ssl.SSLContext:
        """For listening (`CLIENT_AUTH`) or for sending (`SERVER_AUTH`)."""
        try:
            context = ssl.create_default_context(purpose, cafile=self.authority)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key)
        except OSError as error:
            raise UsageError(f"The TLS files cannot be used: {error}") from error
        if self.authority:
            context.verify_mode = ssl.CERT_REQUIRED
        return context


@dataclass(frozen=True)
class Settings:
    """`docs/pacs.md` explains each. `quiet_seconds` without a new slice end a CT study."""

    folder: Path
    title: str = "PNEUMOKIT"
    host: str = "127.0.0.1"
    port: int = 11112
    callers: tuple[Caller, ...] = ()
    destination: Peer | None = None
    tls: Tls = Tls()
    send_tls: bool = False
    quiet_seconds: float = 30
    keep_hours: float = 24

    def __post_init__(self) -> None:
        if not (re.fullmatch(_TITLE, self.title) and self.title.strip()):
            raise UsageError(f"--title is {self.title!r}; it must be 1 to 16 ASCII characters.")
        if not (is_loopback(self.host) or self.callers):
            raise UsageError(
                f"Other machines could reach {self.host}. Name those that may send, with --allow."
            )
        if not self.tls.certificate and (
            self.tls.key or (self.tls.authority and not self.send_tls)
        ):
            raise UsageError("Listening with TLS needs --tls-cert.")

    def admits(self, title: str, host: str) -> bool:
        """Whether a caller may connect."""
        return not self.callers or any(caller.matches(title, host) for caller in self.callers)
