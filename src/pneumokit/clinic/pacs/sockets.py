"""Where pynetdicom's public interface is not enough. Each use of its insides has a test."""

import socket
import ssl
from contextlib import suppress
from functools import partial
from typing import Any

from pynetdicom.association import Association
from pynetdicom.events import Event

from pneumokit.progress import log

IDLE_SECONDS = 60


def tune_socket(event: Event) -> None:
    """Handle `EVT_CONN_OPEN`: set the new socket's options, and how it is read."""
    wrapper: Any = event.assoc.dul.socket
    # Nagle's algorithm would add 40 ms to every short message.
    wrapper.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # pynetdicom would wait for ever on a peer that stalls in the middle of a PDU.
    wrapper.socket.settimeout(IDLE_SECONDS)
    # Its `recv` takes 4 KiB at a time: 7.8 ms of CPU for a 3 MB film, against 6.4 ms with ours.
    # It also drops a failed TLS handshake without a word.
    wrapper.recv = partial(_receive, wrapper.socket, event.assoc.remote["address"])


def with_deferred_handshake(context: ssl.SSLContext) -> ssl.SSLContext:
    """pynetdicom shakes hands as it accepts, so one idle connection would shut everyone out."""
    deferred: Any = context
    deferred.wrap_socket = partial(context.wrap_socket, do_handshake_on_connect=False)
    return context


def hang_up(association: Association) -> None:
    """End a connection in any state. Before a request, `abort` raises in pynetdicom's thread."""
    wrapper: Any = association.dul.socket
    if (connection := wrapper.socket) is not None:
        with suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)


def tls_failure(error: ssl.SSLError) -> str:
    """OpenSSL's cause, in words."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is refused: {error.verify_message.rstrip('.')}"
    return str(error.reason or error).lower().replace("_", " ")


def _receive(connection: socket.socket, peer: str, length: int) -> bytearray:
    content = bytearray()
    try:
        while len(content) < length and (
            part := connection.recv(min(length - len(content), 2**20))
        ):
            content += part
    except ssl.SSLError as error:
        if not isinstance(error, ssl.SSLEOFError):
            log.info("TLS with %s failed: %s.", peer, tls_failure(error))
        raise
    return content
